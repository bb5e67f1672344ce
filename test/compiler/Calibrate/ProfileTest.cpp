// Thresholds and shares, on scores whose distribution is known.
#include "moec/Calibrate/Profile.h"

#include <gtest/gtest.h>

#include <cmath>

namespace moec {
namespace {

Histogram evenlyUpTo(float largest) {
  constexpr int kScores = 100000;
  Histogram histogram;
  for (int i = 1; i <= kScores; ++i)
    histogram.add(largest * static_cast<float>(i) / kScores);
  return histogram;
}

TEST(Profile, ALayerFourTimesAsSensitiveHasAQuarterOfTheThreshold) {
  const Profile profile({{4, {evenlyUpTo(1)}}, {1, {evenlyUpTo(1)}}});
  // The shares are 1 - Θ / 2 and 1 - 2 Θ.
  const float theta = profile.thetaForShare(0.5);
  EXPECT_NEAR(theta, 0.4, 1e-3);
  const Arbitration arbitration = profile.at(theta / 2, 2);
  EXPECT_FLOAT_EQ(arbitration.layers[0].beta, 0.5);
  EXPECT_FLOAT_EQ(arbitration.layers[1].beta, 2);
  EXPECT_NEAR(arbitration.layers[0].decodeShare, 0.8, 1e-3);
  EXPECT_NEAR(arbitration.layers[1].decodeShare, 0.2, 1e-3);
  EXPECT_NEAR(arbitration.layers[1].prefillShare, 0.6, 1e-3);
  // The scores up to t are t^2 of their sum.
  EXPECT_NEAR(profile.loss(theta), (4 * 0.2 * 0.2 + 0.8 * 0.8) / 5, 5e-3);
  EXPECT_NEAR(profile.thetaForLoss(profile.loss(theta)), theta, 1e-4);
}

TEST(Profile, ForWholeExpertsThatLayerHasHalfOfTheThreshold) {
  const Arbitration like{.layers = {{.top = 8}, {.top = 8}}, .rule = moert::Rule::Average};
  const Profile profile({{4, {evenlyUpTo(1)}, {evenlyUpTo(2)}}, {1, {evenlyUpTo(1)}}}, like);
  const Arbitration arbitration = profile.at(std::sqrt(0.125F), 1);
  EXPECT_EQ(arbitration.rule, moert::Rule::Average);
  EXPECT_NEAR(arbitration.layers[0].decodeShare, 0.75, 1e-3);
  EXPECT_NEAR(arbitration.layers[1].decodeShare, 0.5, 1e-3);
  EXPECT_NEAR(arbitration.layers[0].prefillShare, 0.875, 1e-3);
  EXPECT_NEAR(profile.withoutBetas().at(0.1, 1).layers[1].decodeShare, 0.9, 1e-3);
}

TEST(Profile, AllAndNoneHoldOnAnyText) {
  const Profile profile({{1, {evenlyUpTo(1)}}});
  EXPECT_EQ(profile.thetaForShare(1), 0);
  EXPECT_EQ(profile.thetaForLoss(0), 0);
  EXPECT_EQ(profile.thetaForShare(0), INFINITY);
  EXPECT_EQ(profile.thetaForLoss(1), INFINITY);
}

TEST(Profile, PassagesHaveSharesOfTheirOwn) {
  const Profile profile({{1, {evenlyUpTo(1), evenlyUpTo(2)}}});
  EXPECT_NEAR(profile.at(0.5, 1, 0).meanDecodeShare(), 0.5, 1e-3);
  EXPECT_NEAR(profile.at(0.5, 1, 1).meanDecodeShare(), 0.75, 1e-3);
  EXPECT_NEAR(profile.at(0.5, 1).meanDecodeShare(), 0.625, 1e-3);
}

TEST(Profile, ALayerOfZerosLeavesTheOthersAlone) {
  const Arbitration arbitration =
      Profile({{NAN, {evenlyUpTo(0)}}, {3, {evenlyUpTo(1)}}}).at(0.5, 1);
  EXPECT_EQ(arbitration.layers[0].decodeShare, 0);
  EXPECT_FLOAT_EQ(arbitration.layers[1].beta, 1);
}

} // namespace
} // namespace moec
