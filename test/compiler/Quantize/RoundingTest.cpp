// Rounding a panel on each SIMD target, and the Hessians that steer it.
#include "Gaussian.h"
#include "moec/Quantize/Hessian.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

namespace moec {
namespace {

using namespace moert;

constexpr size_t kInputs = 264;

/// [input][output], in levels.
template <class Code>
Matrix gaussianWeights(size_t inputs = kInputs) {
  return gaussian(inputs, kPanelOutputs, 1) * Code::kLevelsPerRms;
}

template <class Code>
float centredLevel(int code) {
  return static_cast<float>(Code::level(code)) - Code::kTwiceCentre / 2.0F;
}

/// The weights less the levels of their codes, which is also what the panel must keep.
template <class Code>
Matrix roundingErrors(const Matrix &weights, const Feedback *feedback = nullptr) {
  Panel panel(weights.rows());
  std::copy_n(weights.data(), weights.size(), panel[0]);
  const Panel::Codes codes = panel.round(Levels::of<Code>(), feedback);
  Matrix errors = weights;
  for (size_t input = 0; input < panel.inputs(); ++input)
    for (size_t output = 0; output < kPanelOutputs; ++output)
      errors(input, output) -= centredLevel<Code>(codes(output, input));
  EXPECT_TRUE(std::equal(errors.data(), errors.data() + errors.size(), panel[0]));
  return errors;
}

template <class Code>
void expectNearest() {
  const Matrix weights = gaussian(kInputs, kPanelOutputs, 2) * Code::kTwiceCentre / 3;
  const Matrix errors = roundingErrors<Code>(weights);
  for (Eigen::Index i = 0; i < weights.size(); ++i)
    for (int code = 0; code < Code::kLevels; ++code)
      ASSERT_LE(std::abs(errors.data()[i]),
                std::abs(weights.data()[i] - centredLevel<Code>(code)) + 1e-4);
}

/// The mean square of errors e as these inputs x see them, x e.
double seenError(const Matrix &inputs, const Matrix &errors) {
  // Eigen 5 reads out of bounds if it reduces a lazy product of row-major matrices.
  const Matrix seen = inputs.lazyProduct(errors);
  return seen.squaredNorm() / static_cast<double>(inputs.rows());
}

/// Each input is mostly the one before it.
Matrix correlatedInputs(size_t rows, unsigned seed) {
  Matrix inputs = gaussian(rows, kInputs, seed);
  for (size_t input = 1; input < kInputs; ++input)
    inputs.col(input) = 0.9F * inputs.col(input - 1) + std::sqrt(0.19F) * inputs.col(input);
  return inputs;
}

class Rounding : public testing::TestWithParam<std::int64_t> {
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

INSTANTIATE_TEST_SUITE_P(, Rounding, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto &info) { return hwy::TargetName(info.param); });

TEST_P(Rounding, WithoutFeedbackTakesTheNearestLevel) {
  expectNearest<Code<4>>();
  expectNearest<Residual<4>>();
  expectNearest<Code<7>>();
}

TEST_P(Rounding, ATrellisBeatsTheBestScalarCodeOnAGaussian) {
  // Lloyd-Max up to 3 bits, and the best uniform code above.
  constexpr double kBest[] = {0.3634, 0.1175, 0.03454, 0.01154, 0.003495, 0.00104, 0.000304};
  for (unsigned bits = 1; bits <= kMaxBits; ++bits)
    withCode(bits, [&]<class Code>(Code) {
      const Matrix weights = gaussianWeights<Code>(2048), left = roundingErrors<Code>(weights);
      const double ratio = left.squaredNorm() / weights.squaredNorm() / kBest[bits - 1];
      EXPECT_LT(ratio, !Code::kIsTrellis ? 1.1 : bits == 2 || bits == 3 ? 0.8 : 0.9) << bits;
      // No code can beat the rate-distortion bound.
      EXPECT_GT(ratio * kBest[bits - 1], std::pow(0.25, bits)) << bits;
      // Two stages on integer levels lose most of a bit.
      if (bits <= kMaxBaseBits) {
        EXPECT_LT(roundingErrors<Residual<4>>(left).squaredNorm() / weights.squaredNorm(),
                  1.1 * kBest[bits + 2])
            << bits;
      }
    });
}

TEST_P(Rounding, FeedbackLowersTheErrorOnInputsThatItHasNotSeen) {
  const Matrix seen = correlatedInputs(8192, 3), unseen = correlatedInputs(256, 4);
  const Feedback feedback = feedbackFor(hessianOf(viewOf(seen)), seen.rows());
  const Matrix weights = gaussianWeights<Code<7>>();
  // At best what is left is the part of an input that the one before does not explain: 0.19.
  const double ratio = seenError(unseen, roundingErrors<Code<7>>(weights, &feedback)) /
                       seenError(unseen, roundingErrors<Code<7>>(weights));
  EXPECT_GT(ratio, 0.17);
  EXPECT_LT(ratio, 0.3);
}

TEST_P(Rounding, AFewSamplesDoNoHarm) {
  const Matrix weights = gaussianWeights<Code<3>>();
  for (const size_t samples : {0, 1, 10, 100}) {
    const Matrix seen = gaussian(samples, kInputs, 5);
    const Feedback feedback = feedbackFor(hessianOf(viewOf(seen)), samples);
    EXPECT_LT(roundingErrors<Code<3>>(weights, &feedback).squaredNorm(),
              1.25 * roundingErrors<Code<3>>(weights).squaredNorm())
        << samples;
  }
}

TEST(Hessian, IsTheSumOfOuterProducts) {
  const Matrix inputs = gaussian(37, 555, 6), hessian = hessianOf(viewOf(inputs));
  for (Eigen::Index i = 0; i < inputs.cols(); ++i)
    for (Eigen::Index j = 0; j < inputs.cols(); ++j)
      ASSERT_NEAR(hessian(i, j), inputs.col(i).cast<double>().dot(inputs.col(j).cast<double>()),
                  1e-4);
}

TEST(Hessian, RefusesInputsThatOverflow) {
  const Matrix inputs = gaussian(8, 16, 7) * 1e30F;
  EXPECT_THROW(rotatedFeedbackFor(viewOf(inputs)), std::runtime_error);
}

} // namespace
} // namespace moec
