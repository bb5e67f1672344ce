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

/// What rounding holds at its peak, beside the program itself.
struct RoundingMemory {
  /// `plan` is as Calibration has it.
  explicit RoundingMemory(moert::PlanT plan);

  moert::Bytes on(unsigned threads) const {
    return activations + std::max(matrix, layer + std::min(threads, experts) * expert);
  }

  /// For the largest dense matrix; for a layer of experts, and for each that a thread is rounding.
  moert::Bytes activations = 0, matrix = 0, layer = 0, expert = 0;
  unsigned experts = 0;
};

/// Writes the rounded ones of the split model's `weights` that the file lacks, and saves it after
/// each layer. Uses the threads of the caller's TBB arena; the result does not depend on their
/// number.
void roundWeights(Calibration calibration, const Checkpoint &checkpoint,
                  std::span<const Weight> weights, WeightsFile &file);

} // namespace moec
