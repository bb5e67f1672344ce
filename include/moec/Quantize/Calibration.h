// Running the unsplit model on a text, and rounding each weight as its inputs go by.
#pragma once

#include "moec/Quantize/WeightsFile.h"
#include "runtime/plan/Launch.h"

namespace moec {

struct Calibration {
  /// The unsplit model for the CPU, unfused, with a prefill that takes `batch` whole.
  moert::PlanT plan;
  /// That plan's weights.
  std::vector<Weight> weights;
  std::vector<moert::BatchRow> batch;
  /// The share of the experts' rows that is expected to be critical.
  double criticalShare;
};

/// Writes the rounded ones of the split model's `weights`. Uses the threads of the caller's TBB
/// arena; the result does not depend on their number.
void roundWeights(Calibration calibration, const Checkpoint &checkpoint,
                  std::span<const Weight> weights, WeightsFile &file);

} // namespace moec
