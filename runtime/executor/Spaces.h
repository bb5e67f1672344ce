// The memory of a running plan, and the address of each of its buffers.
#pragma once

#include "runtime/executor/Executor.h"
#include "runtime/system/Pages.h"

namespace moert {

class Spaces {
public:
  /// With no device, the GPU's spaces are in host memory too. Throws if the plan does not fit.
  Spaces(const PlanT &plan, const WeightSource &weights, Device *device);

  std::byte *address(size_t buffer) const { return addresses[buffer]; }
  Batch *batch() const { return input; }

  std::vector<BoundSubgraph> bind(const ProgramT &program, Phase phase) const;

private:
  std::byte *allocate(Space space, Bytes size, Device *device);

  std::vector<Pages> hostMemory;
  std::vector<Memory> deviceMemory;
  std::vector<std::byte *> addresses;
  Batch *input;
};

} // namespace moert
