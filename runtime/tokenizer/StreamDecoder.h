// Turns the bytes of successive tokens into valid UTF-8, though a character may span tokens.
#pragma once

#include <string>
#include <string_view>

namespace moert {

class StreamDecoder {
public:
  /// Drops up to this many spaces from the start: Tokenizer::strippedSpaces() for a whole text, and
  /// none for the continuation of one.
  explicit StreamDecoder(size_t strippedSpaces = 0) : spacesToStrip(strippedSpaces) {}

  /// The characters that these bytes complete, with U+FFFD for those that are invalid. The result
  /// lasts until the next call.
  std::string_view push(std::string_view bytes);

  /// Ends the stream: U+FFFD if it stops within a character, else nothing.
  std::string_view finish();

private:
  size_t spacesToStrip;
  std::string held;
  std::string ready;
};

} // namespace moert
