// Finding added tokens by their first byte.
#include "runtime/tokenizer/AddedTokens.h"

#include <algorithm>

namespace moert {

void AddedTokens::add(std::string text, Token token) {
  std::vector<Entry> &entries = byFirstByte[static_cast<std::uint8_t>(text.front())];
  const auto shorter = std::ranges::find_if(
      entries, [&](const Entry &entry) { return entry.text.size() < text.size(); });
  entries.insert(shorter, {std::move(text), token});
}

bool AddedTokens::split(std::string_view text, std::vector<Token> &tokens,
                        const PieceSink &sink) const {
  for (size_t at = 0; at < text.size();) {
    const std::vector<Entry> &entries = byFirstByte[static_cast<std::uint8_t>(text[at])];
    const auto match = std::ranges::find_if(
        entries, [&](const Entry &entry) { return text.substr(at).starts_with(entry.text); });
    if (match == entries.end()) {
      ++at;
      continue;
    }
    if (at > 0 && !sink(text.substr(0, at)))
      return false;
    tokens.push_back(match->token);
    text.remove_prefix(at + match->text.size());
    at = 0;
  }
  return text.empty() || sink(text);
}

} // namespace moert
