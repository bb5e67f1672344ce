// A regular expression of tokenizer.json, which cuts text into pieces.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

struct pcre2_real_code_8;

namespace moert {

/// Takes a piece of text that is not empty, and returns whether it wants more.
using PieceSink = std::function<bool(std::string_view)>;

class Pattern {
public:
  /// `source` is in Oniguruma's dialect, as the `tokenizers` library reads it.
  explicit Pattern(std::string_view source);

  /// Passes on the matches in valid UTF-8 and the text between them. False if the sink stopped it.
  bool isolate(std::string_view text, const PieceSink &sink) const;

private:
  std::shared_ptr<pcre2_real_code_8> code;
};

} // namespace moert
