// How a plan says that its weights are random, so that no report passes it off as a real model.
#pragma once

#include "runtime/plan/Plan.h"

namespace moert {

/// Ends the name of the plan's model.
inline constexpr const char *kSyntheticMark = " (synthetic weights)";
inline constexpr const char *kSyntheticNote =
    "the weights are synthetic: only the speed and the memory of this model mean anything";

inline bool isSynthetic(const PlanT &plan) { return plan.model.ends_with(kSyntheticMark); }

} // namespace moert
