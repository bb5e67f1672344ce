// Plain rounding in groups, against a calculation by hand.
#include "moec/Calibrate/Yardstick.h"

#include <gmock/gmock.h>

namespace moec {
namespace {

TEST(RoundInGroups, EachGroupHasLevelsOfItsOwn) {
  // 2.5 bits leave 2 for the weight: the levels of the first group are -1, 0, 1 and 2.
  std::vector<float> row{-1, 2, 0.4, 0.6, 1.7}, expected{-1, 2, 0, 1, 2};
  row.resize(64);
  expected.resize(64);
  row.insert(row.end(), {10, 24, 40});
  expected.insert(expected.end(), {10, 20, 40});
  roundInGroups(row, 2.5);
  EXPECT_EQ(row, expected);
}

TEST(RoundInGroups, EqualWeightsStay) {
  std::vector<float> row(70, 0.3F);
  roundInGroups(row, 3.9);
  EXPECT_THAT(row, testing::Each(0.3F));
}

} // namespace
} // namespace moec
