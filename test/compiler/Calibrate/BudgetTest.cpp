// The widths that a budget buys, against the rule that a bit quarters a squared error.
#include "moec/Calibrate/Budget.h"

#include <gmock/gmock.h>

namespace moec {
namespace {

constexpr double kLimit = 0.02, kWeights = 4e8;

unsigned bitsFor(double limit, double weights, double klPerError) {
  return Budget(limit, kWeights).bitsOf(MatrixKind{"", {}, weights, klPerError});
}

TEST(Budget, FourTimesTheSensitivityOrAQuarterOfTheSizeBuysOneBit) {
  const unsigned bits = bitsFor(kLimit, 2e7, 0.1);
  ASSERT_EQ(bits, 4U);
  EXPECT_EQ(bitsFor(kLimit, 2e7, 0.4), bits + 1);
  EXPECT_GT(bitsFor(kLimit / 4, 2e7, 0.1), bits);
  EXPECT_EQ(bitsFor(kLimit, 5e6, 0.1), bits + 1);
}

TEST(Budget, KeepsToTheWidthsThatThereAre) {
  EXPECT_EQ(bitsFor(kLimit, 2e7, 0), 3U);
  EXPECT_EQ(bitsFor(0, 2e7, 1), 8U);
}

TEST(Budget, ACacheThatRoundingHarmsStaysInHalvesUnlessItIsLarge) {
  const Budget budget(kLimit, kWeights);
  EXPECT_EQ(budget.bitsOf(CacheCost{25000, kLimit / 100}, 512), 8U);
  EXPECT_EQ(budget.bitsOf(CacheCost{25000, kLimit / 2}, 512), 16U);
  EXPECT_EQ(budget.bitsOf(CacheCost{25000, kLimit / 2}, 65536), 8U);
}

TEST(Budget, TheHeadPaysForTheRowsThatItRefines) {
  const HeadChoice choices[] = {{1, 16, 5e7, 1e-4, 0.5},
                                {2, 8, 5e7, 1e-2, 0.01},
                                {2, 12, 5e7, 2e-4, 0.05},
                                {3, 12, 5e7, 1e-4, 0.05}};
  const HeadChoice chosen = Budget(kLimit, kWeights).cheapest(choices);
  EXPECT_EQ(chosen.bits, 2U);
  EXPECT_EQ(chosen.margin, 12);
}

TEST(Bands, AreJoinedBetweenTheirMiddles) {
  const double bands[] = {4, 1, 7};
  EXPECT_THAT(interpolateBands(bands, 3), testing::ElementsAre(4, 1, 7));
  EXPECT_THAT(
      interpolateBands(bands, 9),
      testing::Pointwise(testing::DoubleNear(1e-9), {4.0, 4.0, 3.0, 2.0, 1.0, 3.0, 5.0, 7.0, 7.0}));
}

} // namespace
} // namespace moec
