// Tokens, such as end markers, that are found in the text before it is cut into words.
#pragma once

#include "runtime/tokenizer/Pattern.h"
#include "runtime/tokenizer/Token.h"

#include <array>
#include <string>
#include <vector>

namespace moert {

class AddedTokens {
public:
  /// `text` is not empty.
  void add(std::string text, Token token);

  /// Appends the leftmost longest matches to `tokens`, and passes on the text between them. False
  /// if the sink stopped it.
  bool split(std::string_view text, std::vector<Token> &tokens, const PieceSink &sink) const;

private:
  struct Entry {
    std::string text;
    Token token;
  };

  /// The longest first.
  std::array<std::vector<Entry>, 256> byFirstByte;
};

} // namespace moert
