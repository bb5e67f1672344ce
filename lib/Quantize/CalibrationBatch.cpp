// The shipped calibration text, and the choice of windows from a text.
#include "moec/Quantize/CalibrationBatch.h"

#include <algorithm>

namespace moec {
namespace {

constexpr size_t kWindowTokens = 512;

constexpr std::pair<std::string_view, std::string_view> kTexts[] = {
#include "CalibrationText.inc"
};

} // namespace

std::string_view defaultCalibrationText() { return kTexts[0].second; }

std::vector<moert::BatchRow> calibrationBatch(TokenText text, std::uint32_t context) {
  const size_t window = std::min<size_t>(kWindowTokens, context);
  const size_t windows =
      std::min(moert::divideUp(text.size(), window), kMaxCalibrationTokens / window);
  std::vector<moert::BatchRow> rows;
  for (std::uint32_t sequence = 0; sequence < windows; ++sequence) {
    const size_t start = sequence * std::max(window, text.size() / windows);
    for (std::uint32_t position = 0; position < window && start + position < text.size();
         ++position)
      rows.push_back({text.at(start, window, position), position, sequence,
                      static_cast<std::uint32_t>(rows.size())});
  }
  return rows;
}

} // namespace moec
