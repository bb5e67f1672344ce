// The KL that a preset allows a model: a multiple of what plain grouped rounding does to it.
#pragma once

#include "moec/Calibrate/Journal.h"
#include "moec/Calibrate/Presets.h"
#include "moec/Calibrate/Trial.h"

namespace moec {

/// Rounds each group of 64 weights of a row to the nearest of evenly spaced levels, from the
/// group's least to its greatest. `bits` a weight include 32 for those two, and need not be whole.
void roundInGroups(std::span<float> row, double bits);

/// Does so to the tensors that the rounded ones among `splitWeights` come from.
StreamedWeights::Change grouped(std::span<const Weight> splitWeights, double bits);

/// The checkpoint, as the quick part of calibration sees it.
struct Original {
  const Checkpoint &checkpoint;
  const ModelIR &unsplit;
  /// Those of any split of it.
  std::vector<Weight> splitWeights;
  TokenText heldOut;
};

struct Yardstick {
  /// Reports on standard error.
  Yardstick(const Original &original, const Preset &preset, Journal &journal);

  Passages passages;
  Logits exact;
  double limit;
};

} // namespace moec
