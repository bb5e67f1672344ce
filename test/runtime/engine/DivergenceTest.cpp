// KL, perplexity and agreement, against a hand calculation.
#include "runtime/engine/Divergence.h"

#include <gtest/gtest.h>

namespace moert {
namespace {

/// Logits of these probabilities, which no shift changes.
std::vector<float> logitsOf(std::vector<float> probabilities, float shift) {
  for (float &value : probabilities)
    value = std::log(value) + shift;
  return probabilities;
}

TEST(Divergence, IsOfTheModelFromTheReference) {
  Divergence divergence;
  divergence.add(logitsOf({0.75F, 0.25F}, 3), logitsOf({0.125F, 0.875F}, -2), 0);
  divergence.add(logitsOf({0.5F, 0.5F}, 0), logitsOf({0.5F, 0.5F}, 100), 1);

  const double first = 0.75 * std::log(6.0) + 0.25 * std::log(2.0 / 7);
  EXPECT_EQ(divergence.positions(), 2);
  EXPECT_NEAR(divergence.kl(), first / 2, 1e-6);
  EXPECT_NEAR(divergence.klStandardError(), first / 2, 1e-6);
  EXPECT_NEAR(divergence.perplexity(), std::sqrt(8.0 * 2), 1e-5);
  EXPECT_NEAR(divergence.referencePerplexity(), std::sqrt(2 / 0.75), 1e-5);
  EXPECT_EQ(divergence.sameTop1(), 0.5);
}

} // namespace
} // namespace moert
