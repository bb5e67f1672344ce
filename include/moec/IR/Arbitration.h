// The numbers that decide which neurons are critical: those whose score is above Θ·β·γ, where β
// belongs to the layer, and γ is 1 in prefill and α in decode.
#pragma once

#include "runtime/plan/Plan.h"

#include <vector>

namespace moec {

struct Arbitration {
  struct Layer {
    float beta = 1;
    /// Of the active neurons, those that are expected to be critical if the phase arbitrates.
    float prefillShare = 1, decodeShare = 1;
  };

  /// 0 makes every neuron critical, and infinity none.
  float theta = 1;
  float alpha = 1;
  /// The split experts, in the order that they run.
  std::vector<Layer> layers{};

  float threshold(float beta, moert::Phase phase) const {
    return theta * beta * (phase == moert::Phase::Decode ? alpha : 1);
  }

  double meanDecodeShare() const {
    double sum = 0;
    for (const Layer &layer : layers)
      sum += layer.decodeShare;
    return layers.empty() ? 0 : sum / static_cast<double>(layers.size());
  }
};

/// For each layer of split experts, whether the plan's prefill chooses neurons or refines them all.
inline std::vector<bool> arbitratesInPrefill(const moert::PlanT &plan) {
  std::vector<bool> layers;
  for (const auto &subgraph : plan.prefill->subgraphs)
    for (const auto &stage : subgraph->stages)
      for (const auto &step : stage->steps)
        if (step->kernel == moert::Kernel::SplitRoute ||
            step->kernel == moert::Kernel::RefinedExperts)
          layers.push_back(step->kernel == moert::Kernel::SplitRoute);
  return layers;
}

} // namespace moec
