// The ablations of RapidMoE, as KL from the exact model through decode's arithmetic.
#pragma once

#include "moec/Calibrate/Judge.h"

namespace moec {

/// One run of the model on the judged passages.
struct Outcome {
  struct Layer {
    /// Of the active neurons, those that were critical. NaN if the phase had no rows.
    double prefillShare, decodeShare;
    /// For each weight: of the base, and what the CPU reads if it is critical.
    double baseBits, criticalBits;
  };

  std::vector<Layer> layers;
  double kl = 0;

  double meanShare(moert::Phase phase) const;
  double baseBits() const;
  /// In decode, for each weight of an active expert.
  double cpuBits() const;
};

struct Ablations {
  struct Variant {
    std::string name;
    Arbitration arbitration;
    Outcome outcome;
  };
  /// Calibrated on so many tokens of one part of the text.
  struct Recalibrated : Variant {
    size_t tokens;
    /// The mean of |β / β of the whole text - 1|.
    double betaChange;
  };

  unsigned top = 0;
  size_t scoredTokens = 0;
  /// Figure 13.
  std::vector<Variant> skipping;
  /// Table 11. The last has all three modulators, and its layers are Figure 14.
  std::vector<Variant> modulators;
  /// Table 7.
  std::vector<Recalibrated> sensitivity;
  /// Whole experts and neurons by turns, at equal bytes.
  std::vector<Variant> units;
};

struct ModelWithWeights {
  const ModelIR &model;
  MappedWeights weights;
};

/// `experts` is of the paper's strategy. Without `neurons`, there are no `units`.
Ablations measureAblations(const ModelWithWeights &experts, const ModelWithWeights &exact,
                           const std::optional<ModelWithWeights> &neurons, TokenText text);

} // namespace moec
