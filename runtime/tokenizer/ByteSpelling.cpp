// The table of letters for bytes, in both directions.
#include "runtime/tokenizer/ByteSpelling.h"

#include "runtime/tokenizer/Utf8.h"

#include <array>

namespace moert {
namespace {

constexpr auto kLetterOfByte = [] {
  std::array<char32_t, 256> letters{};
  char32_t next = 256;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    letters[byte] = printable ? byte : next++;
  }
  return letters;
}();

constexpr auto kByteOfLetter = [] {
  std::array<std::optional<char>, 256 + 68> bytes;
  for (size_t byte = 0; byte < 256; ++byte)
    bytes[kLetterOfByte[byte]] = static_cast<char>(byte);
  return bytes;
}();

} // namespace

std::string spell(std::string_view bytes) {
  std::string spelling;
  for (const char byte : bytes)
    appendCharacter(spelling, kLetterOfByte[static_cast<std::uint8_t>(byte)]);
  return spelling;
}

std::optional<std::string> unspell(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const Character letter = firstCharacter(spelling);
    const std::optional<char> byte =
        letter.codePoint < kByteOfLetter.size() ? kByteOfLetter[letter.codePoint] : std::nullopt;
    if (!byte)
      return std::nullopt;
    bytes += *byte;
    spelling.remove_prefix(letter.length);
  }
  return bytes;
}

} // namespace moert
