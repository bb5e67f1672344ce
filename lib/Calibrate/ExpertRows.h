// Some rows of the step at which a trial can arbitrate a layer: RefinedExperts, whose operands the
// other kernels of split experts can take too, or else Arbitrate.
#pragma once

#include "runtime/plan/Launch.h"

#include <vector>

namespace moec {

class ExpertRows {
public:
  static bool isAt(const moert::Launch &launch) {
    return launch.kernel == moert::Kernel::RefinedExperts ||
           launch.kernel == moert::Kernel::Arbitrate;
  }

  /// The step's last `count` rows, which in a trial are the scored ones.
  static ExpertRows last(const moert::Launch &launch, size_t count) {
    return {launch, launch.rowCount() - count, count};
  }
  static ExpertRows allButLast(const moert::Launch &launch, size_t count) {
    return {launch, 0, launch.rowCount() - count};
  }
  /// One of equal parts.
  ExpertRows part(size_t index, size_t parts) const {
    return {launch, first + index * count / parts, count / parts};
  }

  /// Writes their part of the step's result, as decode would compute it at this threshold.
  /// Whole experts are judged by `rule`, in batches of so many rows.
  void run(float threshold, moert::Rule rule = moert::Rule::Token, size_t batchRows = 1) const;

  /// The score of each active neuron or whole expert, for each row of one batch.
  std::vector<std::vector<float>> scores(moert::Rule rule = moert::Rule::Token) const;

private:
  ExpertRows(const moert::Launch &launch, size_t first, size_t count);

  /// Where these rows start in an operand that has rows.
  std::byte *operand(size_t index) const;

  /// Arbitrate on these rows, which are as many as `batch` has.
  moert::Launch arbitrateOn(const moert::Batch &batch, moert::Rule rule) const;

  const moert::Launch &launch;
  size_t first, count;
  moert::ParamsT params;
};

} // namespace moec
