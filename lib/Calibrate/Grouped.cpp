// Rounds a matrix into floats, and has the runtime's plain kernels multiply by it.
#include "moec/Calibrate/Grouped.h"

#include "moec/Quantize/Matrix.h"
#include "moec/Quantize/RunKernel.h"
#include "moec/Quantize/WeightsFile.h"
#include "runtime/formats/SplitExperts.h"

#include <tbb/parallel_for.h>

#include <set>

namespace moec {
namespace {

using namespace moert;

constexpr size_t kGroupWeights = 64;
constexpr double kRangeBits = 32;

Matrix roundedRows(const Tensor &tensor, size_t first, size_t count, size_t width, double bits) {
  Matrix rows = readRows(tensor, first, count, width);
  tbb::parallel_for(size_t{0}, count,
                    [&](size_t row) { roundInGroups({&rows(row, 0), width}, bits); });
  return rows;
}

ParamsT inFloats(const Launch &launch) {
  ParamsT params = launch.params;
  params.rows = Rows::Tokens;
  params.element = Element::F32;
  return params;
}

void linear(const Launch &launch, const Tensor &matrix, double bits) {
  const ParamsT params = inFloats(launch);
  const Matrix rows = roundedRows(matrix, 0, params.outputs, params.width, bits);
  const Pages y =
      runKernel(Kernel::Linear, params, launch.rowCount(), {launch.operands[0], rows.data()});
  std::ranges::copy(y.bytes(), launch.operands[2]);
}

/// Each expert runs as a layer of its own, on the tokens that are routed to it.
void experts(const Launch &launch, const Tensor &gateUp, const Tensor &down, double bits) {
  ParamsT params = inFloats(launch);
  params.experts = params.top = 1;
  const size_t width = params.width, neurons = params.neurons, top = launch.params.top;
  const MatrixView x(launch.operand<float>(0), launch.rowCount(), params.width);
  Eigen::Map<Matrix> y(launch.operand<float>(5), x.rows(), x.cols());
  y.setZero();
  for (size_t expert = 0; expert < launch.params.experts; ++expert) {
    std::vector<size_t> tokens;
    std::vector<Route> routes;
    for (size_t slot = 0; slot < launch.rowCount() * top; ++slot)
      if (const Route route = launch.operand<Route>(1)[slot];
          std::cmp_equal(route.expert, expert)) {
        tokens.push_back(slot / top);
        routes.push_back({0, route.gate});
      }
    if (tokens.empty())
      continue;
    const Matrix inputs = x(tokens, Eigen::indexing::all);
    const Matrix first = roundedRows(gateUp, expert * 2 * neurons, 2 * neurons, width, bits);
    const Matrix second = roundedRows(down, expert * width, width, neurons, bits);
    const Pages outputs = runKernel(Kernel::Experts, params, tokens.size(),
                                    {inputs.data(), routes.data(), first.data(), second.data()});
    y(tokens, Eigen::indexing::all) +=
        MatrixView(reinterpret_cast<float *>(outputs.data()), inputs.rows(), inputs.cols());
  }
}

} // namespace

void roundInGroups(std::span<float> row, double bits) {
  const auto steps =
      static_cast<float>(std::round(std::exp2(bits - kRangeBits / kGroupWeights)) - 1);
  for (size_t first = 0; first < row.size(); first += kGroupWeights) {
    auto group = Eigen::ArrayXf::Map(&row[first], std::min(kGroupWeights, row.size() - first));
    const float least = group.minCoeff(), step = (group.maxCoeff() - least) / steps;
    if (step > 0)
      group = ((group - least) / step).rint() * step + least;
  }
}

Trial::StandIn grouped(const Trial &trial, const CheckpointBinding &binding,
                       std::span<const Weight> splitWeights, double bits) {
  std::set<std::string> rounded;
  for (const Weight &weight : splitWeights)
    if (isRounded(weight.form))
      rounded.insert(weight.tensors.front());
  return [&trial, &binding, rounded, bits](const StepT &step, const Launch &launch) {
    const auto tensor = [&](size_t operand) -> const Tensor & {
      return binding.tensorOf(trial.buffer(step.operands[operand]));
    };
    if (step.kernel == Kernel::Experts)
      experts(launch, tensor(2), tensor(3), bits);
    else if (step.kernel == Kernel::Linear && rounded.contains(tensor(1).name))
      linear(launch, tensor(1), bits);
    else
      return false;
    return true;
  };
}

} // namespace moec
