// The parts of a model that move between lanes as a whole: embedding, attention, experts, head.
#pragma once

#include "moec/Dialect/Moe.h"

namespace moec {

struct Part {
  /// For people: "attention 3".
  std::string name;
  std::vector<moe::KernelOp> ops;
};

/// Cuts a flat model, by its data flow alone, where only one value passes. Each op is in one part,
/// after those that it depends on.
std::vector<Part> partsOf(moe::ModelOp model);

} // namespace moec
