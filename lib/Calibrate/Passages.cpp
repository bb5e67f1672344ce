// The shipped held-out text, and the order of a batch of passages.
#include "moec/Calibrate/Passages.h"

#include <algorithm>

namespace moec {
namespace {

constexpr std::pair<std::string_view, std::string_view> kTexts[] = {
#include "HeldOutText.inc"
};

} // namespace

std::string_view defaultHeldOutText() { return kTexts[0].second; }

Passages::Passages(TokenText text, PassageShape shape, std::uint32_t context) {
  const size_t tokens = std::min({shape.tokens, text.size(), size_t{context}});
  const size_t prompt = std::min(shape.promptTokens, tokens / 2);
  count = std::min(shape.count, text.size() / tokens);
  scored = count * (tokens - prompt);
  for (const auto &[first, end] : {std::pair{size_t{0}, prompt}, {prompt, tokens}})
    for (std::uint32_t passage = 0; passage < count; ++passage)
      for (std::uint32_t position = first; position < end; ++position)
        rows.push_back(
            {text.at(passage * (text.size() / count), tokens, position), position, passage, 0});
  for (size_t output = 0; output < scored; ++output)
    rows[output].pick = rows.size() - scored + output;
}

} // namespace moec
