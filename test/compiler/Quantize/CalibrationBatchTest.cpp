// Choosing the tokens to calibrate on.
#include "moec/Quantize/CalibrationBatch.h"

#include <gmock/gmock.h>

#include <numeric>

namespace moec {
namespace {

using testing::FieldsAre;

std::vector<moert::BatchRow> batchOf(size_t count, std::uint32_t context) {
  std::vector<std::uint32_t> tokens(count);
  std::iota(tokens.begin(), tokens.end(), 0);
  return calibrationBatch(tokens, context);
}

TEST(CalibrationBatch, AShortTextIsUsedWholeInSequencesThatFitTheModel) {
  const auto batch = batchOf(250, 100);
  ASSERT_EQ(batch.size(), 250U);
  EXPECT_THAT(batch[100], FieldsAre(100, 0, 1, 100));
  EXPECT_THAT(batch[249], FieldsAre(249, 49, 2, 249));
}

TEST(CalibrationBatch, EachSequenceBeginsWithTheStartTokens) {
  const std::uint32_t text[] = {1, 2, 3, 4, 5, 6}, start[] = {9};
  std::vector<std::uint32_t> tokens;
  for (const moert::BatchRow &row : calibrationBatch({text, start}, 3))
    tokens.push_back(row.token);
  EXPECT_THAT(tokens, testing::ElementsAre(9, 2, 3, 9, 5, 6));
}

TEST(CalibrationBatch, ALongTextIsSampledFromStartToEnd) {
  const auto batch = batchOf(160000, 4096);
  ASSERT_EQ(batch.size(), 8192U);
  EXPECT_THAT(batch[512], FieldsAre(10000, 0, 1, 512));
  EXPECT_THAT(batch.back(), FieldsAre(150511, 511, 15, 8191));
}

} // namespace
} // namespace moec
