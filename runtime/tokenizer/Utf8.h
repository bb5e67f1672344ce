// Reads and writes a character of UTF-8, telling one that is cut short from one that is invalid.
#pragma once

#include <utf8proc.h>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace moert {

struct Character {
  enum class State : std::uint8_t { Whole, Partial, Invalid };

  State state;
  /// If it is invalid, the bytes that one U+FFFD stands for: Unicode's "maximal subpart".
  size_t length;
  char32_t codePoint = 0;
};

/// `bytes` is not empty.
inline Character firstCharacter(std::string_view bytes) {
  using State = Character::State;
  const auto lead = static_cast<std::uint8_t>(bytes[0]);
  if (lead < 0x80)
    return {State::Whole, 1, lead};
  if (lead < 0xC2 || lead > 0xF4)
    return {State::Invalid, 1};

  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and values above U+10FFFF.
  std::uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  std::uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  char32_t codePoint = lead & (0x7F >> length);
  for (size_t i = 1; i < length; ++i, low = 0x80, high = 0xBF) {
    if (i == bytes.size())
      return {State::Partial, i};
    const auto byte = static_cast<std::uint8_t>(bytes[i]);
    if (byte < low || byte > high)
      return {State::Invalid, i};
    codePoint = codePoint << 6 | (byte & 0x3F);
  }
  return {State::Whole, length, codePoint};
}

/// `text` is valid and not empty.
inline Character lastCharacter(std::string_view text) {
  size_t start = text.size() - 1;
  while ((text[start] & 0xC0) == 0x80)
    --start;
  return firstCharacter(text.substr(start));
}

inline void appendCharacter(std::string &text, char32_t codePoint) {
  std::array<std::uint8_t, 4> bytes{};
  const auto length = utf8proc_encode_char(codePoint, bytes.data());
  text.append(reinterpret_cast<const char *>(bytes.data()), length);
}

} // namespace moert
