// Some rows of a trial's RefinedExperts step, which the other kernels of split experts can take
// too.
#pragma once

#include "runtime/plan/Launch.h"

#include <vector>

namespace moec {

class ExpertRows {
public:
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
  void run(float threshold) const;

  /// The score of each active neuron, for each row.
  std::vector<std::vector<float>> scores() const;

private:
  ExpertRows(const moert::Launch &launch, size_t first, size_t count);

  /// Where these rows start in an operand that has rows.
  std::byte *operand(size_t index) const;

  const moert::Launch &launch;
  size_t first, count;
  moert::ParamsT params;
};

} // namespace moec
