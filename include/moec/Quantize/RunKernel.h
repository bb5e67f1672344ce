// Running one of the runtime's kernels outside any plan.
#pragma once

#include "runtime/cpu/Cpu.h"
#include "runtime/system/Pages.h"

namespace moec {

/// Has as many threads as the caller's TBB arena.
class KernelRunner {
public:
  KernelRunner();

  /// With all the operands that runtime/plan/Signature.h lists.
  void run(moert::Kernel kernel, const moert::ParamsT &params, std::uint32_t tokens,
           const std::vector<const void *> &operands);

private:
  moert::Cpu cpu;
};

/// `inputs` are the kernel's first operands. Returns its first result.
moert::Pages runKernel(moert::Kernel kernel, const moert::ParamsT &params, std::uint32_t tokens,
                       std::initializer_list<const void *> inputs);

} // namespace moec
