// Turns the bytes of successive tokens into valid UTF-8, though a character may span tokens.
#pragma once

#include <string>
#include <string_view>

namespace moert {

class StreamDecoder {
public:
  /// The characters that these bytes complete, with U+FFFD for those that are invalid. The result
  /// lasts until the next call.
  std::string_view push(std::string_view bytes);

  /// Ends the stream: U+FFFD if it stops within a character, else nothing.
  std::string_view finish();

private:
  std::string held;
  std::string ready;
};

} // namespace moert
