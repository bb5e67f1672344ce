// Whole rounded weights, as the runtime's kernels read them, against the float weights.
#include "Gaussian.h"
#include "moec/Quantize/Dense.h"
#include "moec/Quantize/Experts.h"
#include "moec/Quantize/Hessian.h"
#include "moec/Quantize/RunKernel.h"
#include "moec/Quantize/Scores.h"

#include <gtest/gtest.h>
#include <tbb/task_arena.h>

namespace moec {
namespace {

using namespace moert;

constexpr size_t kTokens = 600, kWidth = 200, kNeurons = 75, kExperts = 4, kTop = 2;

Tensor tensorOf(const Matrix &matrix) {
  return {"weight",
          "file",
          Element::F32,
          {matrix.rows(), matrix.cols()},
          [&matrix](size_t first, std::span<float> floats) {
            std::copy_n(matrix.data() + first, floats.size(), floats.data());
          }};
}

MatrixView rowsOf(const Pages &result, size_t width) {
  return MatrixView(reinterpret_cast<const float *>(result.data()), kTokens, width);
}

float relativeError(const Matrix &got, const Matrix &expected) {
  return (got - expected).norm() / expected.norm();
}

TEST(RoundedMatrix, MultipliesAsTheMatrixDoesToWithinItsBits) {
  constexpr size_t kOutputs = 131;
  const Matrix x = gaussian(kTokens, kWidth, 1);
  Matrix matrix = gaussian(kOutputs, kWidth, 2);
  matrix.row(70).setZero();
  const Matrix expected = x.lazyProduct(matrix.transpose());
  ParamsT params;
  params.width = kWidth;
  params.outputs = kOutputs;
  params.threshold = 1e9; // Refines every output.
  const Pages q = runKernel(Kernel::Rotate, params, kTokens, {x.data()});

  for (const auto &[bits, limit] :
       {std::pair{2, 0.32}, {3, 0.17}, {4, 0.12}, {5, 0.06}, {6, 0.035}, {7, 0.022}}) {
    params.bits = bits;
    const RoundedMatrix rounded =
        roundMatrix(tensorOf(matrix), bits, bits == 3, rotatedFeedbackFor(viewOf(x)));
    const Pages y =
        runKernel(Kernel::PackedLinear, params, kTokens, {q.data(), rounded.packed.data()});
    EXPECT_LT(relativeError(rowsOf(y, kOutputs), expected), limit);
    EXPECT_TRUE(rowsOf(y, kOutputs).col(70).isZero(0));
    if (bits == 3) {
      const Pages refined = runKernel(Kernel::RefineLogits, params, kTokens,
                                      {q.data(), y.data(), rounded.residual.data()});
      EXPECT_LT(relativeError(rowsOf(refined, kOutputs), expected), 0.03);
    }
  }
}

class SplitLayer : public testing::Test {
protected:
  /// Inputs, routes among the first `routed` experts, and what the float weights make of them.
  struct Tokens {
    Matrix x, h = Matrix(kTokens * kTop, kNeurons), y = Matrix::Zero(kTokens, kWidth);
    std::vector<Route> routes{};
  };

  SplitLayer() {
    params.width = kWidth;
    params.experts = kExperts;
    params.top = kTop;
    params.neurons = kNeurons;
    params.bits = 3;
    params.residualBits = 4;
  }

  Tokens tokens(size_t routed, unsigned seed) const {
    Tokens made{gaussian(kTokens, kWidth, seed)};
    for (size_t slot = 0; slot < kTokens * kTop; ++slot) {
      const size_t token = slot / kTop, expert = (token + slot % kTop) % routed;
      made.routes.push_back({static_cast<int>(expert), slot % kTop ? 0.3F : 0.7F});
      for (size_t neuron = 0; neuron < kNeurons; ++neuron) {
        const double a = made.x.row(token).dot(gateUp.row(2 * expert * kNeurons + neuron));
        const double u = made.x.row(token).dot(gateUp.row((2 * expert + 1) * kNeurons + neuron));
        made.h(slot, neuron) = static_cast<float>(a / (1 + std::exp(-a)) * u);
      }
      for (size_t output = 0; output < kWidth; ++output)
        made.y(token, output) +=
            made.routes[slot].gate * made.h.row(slot).dot(down.row(expert * kWidth + output));
    }
    return made;
  }

  ObservedExperts observed(const Tokens &seen) const {
    return {gateUpTensor, downTensor,     kExperts,    kTop,
            kNeurons,     viewOf(seen.x), seen.routes, viewOf(seen.h)};
  }

  SplitWeights split(const Tokens &seen, size_t pinned = 0, double criticalShare = 0) const {
    SplitWeights whole;
    splitExperts(observed(seen), {3, 4, 0, pinned, criticalShare},
                 [&](SplitWeights piece) { whole = std::move(piece); });
    return whole;
  }

  /// Without the pinned neurons.
  Matrix run(Kernel kernel, const SplitWeights &weights, const Tokens &input) const {
    const Pages q = runKernel(Kernel::Rotate, params, kTokens, {input.x.data()});
    const Pages y =
        runKernel(kernel, params, kTokens,
                  {q.data(), input.routes.data(), weights.scales.data(), weights.gateUp.data(),
                   weights.down.data(), weights.residual.data()});
    return rowsOf(runKernel(Kernel::Unrotate, params, kTokens, {y.data()}), kWidth);
  }

  Matrix gateUp = gaussian(kExperts * 2 * kNeurons, kWidth, 3) / std::sqrt(float{kWidth});
  Matrix down = gaussian(kExperts * kWidth, kNeurons, 4);
  Tensor gateUpTensor = tensorOf(gateUp), downTensor = tensorOf(down);
  ParamsT params;
};

// Three matrices in a row each add an error of about 0.02 at 3 + 4 bits, and so do int8 inputs.
constexpr float kRefinedError = 0.055F;

TEST_F(SplitLayer, IsAccurateEvenInExpertsThatCalibrationNeverRoutedTo) {
  const Tokens seen = tokens(2, 5), unseen = tokens(kExperts, 6);
  const SplitWeights weights = split(seen);
  EXPECT_LT(relativeError(run(Kernel::RefinedExperts, weights, unseen), unseen.y), kRefinedError);
}

TEST_F(SplitLayer, IsTheSameAnExpertAtATime) {
  const Tokens seen = tokens(kExperts, 5);
  const SplitWeights whole = split(seen, 9, 0.1);
  for (const auto part : {&SplitWeights::scales, &SplitWeights::gateUp, &SplitWeights::down,
                          &SplitWeights::residual, &SplitWeights::pinned}) {
    std::vector<std::byte> joined;
    size_t pieces = 0;
    const auto join = [&](const SplitWeights &piece) {
      std::ranges::copy((piece.*part).bytes(), std::back_inserter(joined));
      ++pieces;
    };
    tbb::task_arena(1).execute([&] { splitExperts(observed(seen), {3, 4, 0, 9, 0.1}, join, 1); });
    EXPECT_EQ(pieces, kExperts);
    EXPECT_TRUE(std::ranges::equal(joined, (whole.*part).bytes()));
  }
}

TEST_F(SplitLayer, ZerosStayFinite) {
  gateUp.middleRows(0, 2 * kNeurons + 5).setZero();
  down.col(9).setZero();
  down.bottomRows(kWidth).setZero();
  const Tokens seen = tokens(kExperts, 5);
  const SplitWeights weights = split(seen);
  EXPECT_LT(relativeError(run(Kernel::RefinedExperts, weights, seen), seen.y), kRefinedError);
}

TEST_F(SplitLayer, AHugeNeuronIsPinned) {
  gateUp.row((2 * 3 + 1) * kNeurons + 66) *= 1e4;
  const Tokens seen = tokens(kExperts, 5);
  const SplitWeights weights = split(seen, 2);
  ParamsT pinnedParams = params;
  pinnedParams.neurons = 2;
  const Pages pinned = runKernel(Kernel::PinnedGlu, pinnedParams, kTokens,
                                 {seen.x.data(), seen.routes.data(), weights.pinned.data()});
  // No more than the rounding of bfloat16.
  EXPECT_LT(
      relativeError(run(Kernel::RefinedExperts, weights, seen) + rowsOf(pinned, kWidth), seen.y),
      0.005);
}

TEST_F(SplitLayer, MoreCriticalNeuronsLowerTheError) {
  const Tokens seen = tokens(kExperts, 5), unseen = tokens(kExperts, 6);
  const SplitWeights weights = split(seen);
  const Pages q = runKernel(Kernel::Rotate, params, kTokens, {seen.x.data()});
  std::vector<float> scores;
  for (const auto &row : residualScores(params, kTokens, q.data(), seen.routes.data(),
                                        weights.scales.data(), weights.gateUp.data()))
    scores.insert(scores.end(), row.begin(), row.end());
  std::ranges::sort(scores, std::greater{});

  std::vector<float> errors;
  for (const float threshold : {INFINITY, scores[scores.size() / 5], 0.0F}) {
    params.threshold = threshold;
    errors.push_back(relativeError(run(Kernel::SplitExperts, weights, unseen), unseen.y));
  }
  EXPECT_LT(errors[0], 0.4);
  // A fifth of the neurons chosen at random would leave 0.9 of the error.
  EXPECT_LT(errors[1], 0.65 * errors[0]);
  EXPECT_LT(errors[2], kRefinedError);
}

} // namespace
} // namespace moec
