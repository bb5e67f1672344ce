// Launches the runtime's kernels on a range of another launch's operands.
#include "ExpertRows.h"

#include "moec/Quantize/RunKernel.h"
#include "moec/Quantize/Scores.h"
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

void ExpertRows::run(float threshold) const {
  if (count == 0)
    return;
  ParamsT arbitrated = params;
  arbitrated.threshold = threshold;
  // With every neuron critical the two differ only in rounding, and the second is much the faster.
  const Pages y =
      runKernel(threshold > 0 ? Kernel::SplitExperts : Kernel::RefinedExperts, arbitrated, count,
                {operand(Input), operand(Routes), operand(Scales), operand(GateUp), operand(Down),
                 operand(Residual)});
  std::ranges::copy(y.bytes(), operand(Result));
}

std::vector<std::vector<float>> ExpertRows::scores() const {
  return neuronScores(params, count, operand(Input), operand(Routes), operand(Scales),
                      operand(GateUp));
}

} // namespace moec
