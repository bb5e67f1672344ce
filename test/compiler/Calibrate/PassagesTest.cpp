// Which tokens of a text are scored, and that the shipped ones are held out.
#include "moec/Calibrate/Passages.h"

#include "moec/Quantize/CalibrationBatch.h"

#include <gmock/gmock.h>

#include <numeric>

namespace moec {
namespace {

TEST(Passages, PromptsComeFirstAndTheRestAreOutputs) {
  std::vector<std::uint32_t> text(100);
  std::iota(text.begin(), text.end(), 0);
  const Passages passages(text, {2, 3, 1}, 512);
  std::vector<std::uint32_t> all, outputs;
  for (const moert::BatchRow &row : passages.rows) {
    all.push_back(row.token);
    EXPECT_EQ(row.token, 50 * row.sequence + row.position);
  }
  for (size_t i = 0; i < passages.scored; ++i)
    outputs.push_back(all[passages.rows[i].pick]);
  EXPECT_THAT(all, testing::ElementsAre(0, 50, 1, 2, 51, 52));
  EXPECT_THAT(outputs, testing::ElementsAre(1, 2, 51, 52));
}

TEST(Passages, OneTokenIsEnough) {
  const std::uint32_t text[] = {7};
  EXPECT_EQ(Passages(text, kJudgedPassages, 512).scored, 1);
}

TEST(Passages, TheShippedTextsShareNoSentence) {
  constexpr size_t kPhraseBytes = 40;
  const std::string_view text = defaultHeldOutText();
  for (size_t first = 0; first + kPhraseBytes <= text.size(); first += kPhraseBytes / 2)
    EXPECT_EQ(defaultCalibrationText().find(text.substr(first, kPhraseBytes)), text.npos) << first;
}

} // namespace
} // namespace moec
