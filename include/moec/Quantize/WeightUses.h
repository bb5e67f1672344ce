// The shapes of a model's weights, as the steps that read them have them.
#pragma once

#include "moec/IR/ModelIR.h"

namespace moec {

/// By the name of each weight, the first step that reads it.
std::map<std::string, const moert::StepT *> firstUses(const moert::PlanT &plan);

/// Of the checkpoint, however it was rounded. A tied matrix counts once.
struct ParameterCounts {
  /// `weights` are those of the model that `plan` was made from.
  ParameterCounts(std::span<const Weight> weights, const moert::PlanT &plan);

  /// Such as "46.7B parameters, 12.9B of them active".
  std::string describe() const;

  /// The active ones are all but those of the experts that a token is not routed to.
  std::uint64_t total = 0, active = 0;
};

} // namespace moec
