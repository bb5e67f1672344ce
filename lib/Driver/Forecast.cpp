// Memory from the sizes of calibration's buffers, and time from the count of parameters.
#include "Forecast.h"

#include "moec/Calibrate/BatchPlan.h"
#include "moec/Calibrate/Passages.h"
#include "moec/Quantize/Calibration.h"
#include "moec/Quantize/CalibrationBatch.h"
#include "moec/Quantize/WeightUses.h"
#include "runtime/system/Error.h"

namespace moec {
namespace {

using moert::Bytes;

/// Granite 1B-A400M takes two cores about 93 s to run, which goes with its active parameters, and
/// 21 s to round, which goes with all of them.
constexpr double kCoreSecondsPerActive = 430e-9, kCoreSecondsPerParameter = 32e-9;
/// The program, the model's IR and the tokenizer.
constexpr Bytes kProgramBytes = 300'000'000;
/// A KL is measured with two sets of logits kept, and two in the arena.
constexpr Bytes kLogitSets = 4;

std::string formatDuration(double seconds) {
  constexpr double kMinute = 60, kHour = 3600;
  if (seconds < 2 * kMinute)
    return fmt::format("{:.0f} s", std::max(seconds, 1.0));
  return seconds < 2 * kHour ? fmt::format("{:.0f} minutes", seconds / kMinute)
                             : fmt::format("{:.1f} hours", seconds / kHour);
}

} // namespace

Forecast::Forecast(const ModelIR &unsplit, const Planned &planned, size_t calibrationTokens)
    : threads(tbb::this_task_arena::max_concurrency()), rounders(threads) {
  const std::vector<std::uint32_t> tokens(
      std::max(calibrationTokens, kJudgedPassages.totalTokens()));
  const std::vector<moert::BatchRow> batch = calibrationBatch(tokens, defaultContext(unsplit));
  const RoundingMemory rounding(planForBatch(unsplit, batch, batch.size()));
  const Bytes logits = kJudgedPassages.count *
                       (kJudgedPassages.tokens - kJudgedPassages.promptTokens) *
                       planned.plan.vocabulary * sizeof(float);
  const auto needOn = [&](unsigned count) {
    return kProgramBytes +
           std::max(rounding.on(count) + logits, rounding.activations + kLogitSets * logits);
  };
  const Bytes usable = moert::usableMemory();
  while (rounders > 1 && needOn(rounders) > std::max(usable, needOn(1)))
    --rounders;
  memory = needOn(rounders);

  const ParameterCounts counts(planned.weights, planned.plan);
  const unsigned cores = moert::usableThreads();
  seconds =
      static_cast<double>(counts.active) * kCoreSecondsPerActive / std::min(threads, cores) +
      static_cast<double>(counts.total) * kCoreSecondsPerParameter / std::min(rounders, cores);
}

void Forecast::checkMemory(const std::string &model) const {
  if (const Bytes usable = moert::usableMemory(); memory > usable)
    throw moert::Error("{}: calibrating it takes about {} of memory, but this process may use {}; "
                       "raise that limit, or compile it on a larger machine and plan it again here",
                       model, moert::formatBytes(memory), moert::formatBytes(usable));
}

std::string Forecast::describe() const {
  return fmt::format("converting the checkpoint is predicted (not measured) to take {} on {} "
                     "threads{}, and {} of memory",
                     formatDuration(seconds), threads,
                     rounders < threads ? fmt::format(", of which {} have room to round", rounders)
                                        : "",
                     moert::formatBytes(memory));
}

} // namespace moec
