// A regular expression of tokenizer.json, which cuts text into pieces.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

struct pcre2_real_code_8;

namespace moert {

/// Takes a piece of text that is not empty, and returns whether it wants more.
using PieceSink = std::function<bool(std::string_view)>;

class Pattern {
public:
  enum class Kept : std::uint8_t { All, Matches, Gaps };

  /// `source` is in Oniguruma's dialect, as the `tokenizers` library reads it.
  explicit Pattern(std::string_view source);

  /// Cuts valid UTF-8 into matches and the gaps between them. False if the sink stopped it.
  bool split(std::string_view text, Kept kept, const PieceSink &sink) const;

private:
  std::shared_ptr<pcre2_real_code_8> code;
};

} // namespace moert
