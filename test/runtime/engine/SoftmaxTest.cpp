// The softmax on every SIMD target of this machine, against an fp64 loop.
#include "runtime/engine/Softmax.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <random>

namespace moert {
namespace {

TEST(Softmax, MatchesAPlainLoopOnEveryTarget) {
  std::mt19937 random(4);
  std::normal_distribution<float> normal(-100, 8);
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    for (const size_t size : {1, 15, 17, 1003}) {
      std::vector<float> logits(size);
      std::ranges::generate(logits, [&] { return normal(random); });
      const float largest = std::ranges::max(logits);
      EXPECT_EQ(largestLogit(logits), largest);

      std::vector<float> weights(size + 1, -1);
      const double sum = exponentiate(logits, largest, 0.5F, std::span(weights).first(size));
      double expectedSum = 0;
      for (size_t i = 0; i < size; ++i) {
        const double expected = std::exp(0.5 * (double{logits[i]} - largest));
        EXPECT_NEAR(weights[i], expected, 1e-5 * expected);
        expectedSum += expected;
      }
      EXPECT_NEAR(sum, expectedSum, 1e-6 * expectedSum);
      EXPECT_EQ(weights.back(), -1);
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

} // namespace
} // namespace moert
