// Finds steps that touch the same bytes while nothing orders them.
#pragma once

#include "runtime/device/Device.h"
#include "runtime/plan/Signature.h"

namespace moert::sim {

/// The bytes of one operand of one step, at the program's largest batch.
struct Touch {
  size_t subgraph, stage;
  const Launch *launch;
  Operand operand;
  std::uintptr_t begin, end;
};

std::vector<Touch> touchesOf(std::span<const BoundSubgraph> subgraphs);

/// For people: "Add's y in subgraph layer0".
std::string describe(const Touch &touch, std::span<const BoundSubgraph> subgraphs);

/// Throws unless, of any two touches that overlap and do not both read, one happens before the
/// other. That covers every order that the lanes could take, not only the one that is run.
void checkRaces(std::span<const BoundSubgraph> subgraphs);

} // namespace moert::sim
