// The compiled-model folder.
#pragma once

#include "runtime/plan/Plan.h"
#include "runtime/system/Pages.h"

#include <filesystem>

namespace moert {

inline constexpr const char *kPlanFile = "plan.fb";
inline constexpr const char *kWeightsFile = "weights.bin";
inline constexpr const char *kTokenizerFile = "tokenizer.json";

/// Reads and checks a folder's plan.
PlanT readPlan(const std::filesystem::path &folder);

void writePlan(const std::filesystem::path &folder, const PlanT &plan);

/// Maps a folder's weights file, which must be as long as the plan says.
Pages mapWeights(const std::filesystem::path &folder, const PlanT &plan);

} // namespace moert
