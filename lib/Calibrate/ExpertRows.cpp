// Launches the runtime's kernels on a range of another launch's operands.
#include "ExpertRows.h"

#include "moec/Quantize/RunKernel.h"
#include "moec/Quantize/Scores.h"
#include "runtime/plan/Arbitrate.h"
#include "runtime/plan/Signature.h"

#include <algorithm>

namespace moec {
namespace {

using namespace moert;

enum ExpertOperand : std::uint8_t {
  Input,
  Routes,
  Scales,
  GateUp,
  Down,
  Residual,
  Workspace,
  Result
};

} // namespace

ExpertRows::ExpertRows(const Launch &launch, size_t first, size_t count)
    : launch(launch), first(first), count(count), params(launch.params) {
  params.rows = Rows::Tokens;
}

std::byte *ExpertRows::operand(size_t index) const {
  const Operand described = signature(launch.kernel, params)[index];
  return launch.operands[index] + (described.rows ? first * described.bytes : 0);
}

Launch ExpertRows::arbitrateOn(const Batch &batch, Rule rule) const {
  Launch part{.kernel = launch.kernel, .params = params, .batch = &batch};
  part.params.rule = rule;
  for (size_t i = 0; i < signature(launch.kernel, params).size(); ++i)
    part.operands[i] = operand(i);
  return part;
}

void ExpertRows::run(float threshold, Rule rule, size_t batchRows) const {
  if (count == 0)
    return;
  if (launch.kernel == Kernel::Arbitrate) {
    const Batch batch{static_cast<std::uint32_t>(batchRows), 0};
    for (size_t row = first; row < first + count; row += batchRows) {
      Launch part = ExpertRows(launch, row, batchRows).arbitrateOn(batch, rule);
      part.params.threshold = threshold;
      for (unsigned rank = 0; rank < params.top; ++rank)
        arbitrateRank(part, rank, 0, batchRows);
    }
    return;
  }
  ParamsT arbitrated = params;
  arbitrated.threshold = threshold;
  // With every neuron critical the two differ only in rounding, and the second is much the faster.
  const Pages y =
      runKernel(threshold > 0 ? Kernel::SplitExperts : Kernel::RefinedExperts, arbitrated, count,
                {operand(Input), operand(Routes), operand(Scales), operand(GateUp), operand(Down),
                 operand(Residual)});
  std::ranges::copy(y.bytes(), operand(Result));
}

std::vector<std::vector<float>> ExpertRows::scores(Rule rule) const {
  if (launch.kernel == Kernel::Arbitrate) {
    const Batch batch{static_cast<std::uint32_t>(count), 0};
    const Launch part = arbitrateOn(batch, rule);
    std::vector<std::vector<float>> scores(count);
    for (size_t row = 0; row < count; ++row)
      for (unsigned rank = 0; rank < params.top; ++rank)
        scores[row].push_back(routeScore(part, row, rank));
    return scores;
  }
  return residualScores(params, count, operand(Input), operand(Routes), operand(Scales),
                        operand(GateUp));
}

} // namespace moec
