// Turns the spelling of a token into the bytes that it stands for.
#pragma once

#include "runtime/tokenizer/Replacement.h"

namespace moert {

class Decoder {
public:
  /// From "decoder". It is ByteLevel exactly if the pre-tokenizer is. Otherwise it has Replace
  /// steps, ByteFallback, Fuse and Strip in that order, so that it can work a token at a time.
  Decoder(const nlohmann::json &description, bool byteLevel);

  /// An added token is spelled as plain text even where the vocabulary is byte-level.
  std::string bytesOf(std::string_view spelling, bool added) const;

  size_t strippedSpaces() const { return spaces; }

private:
  bool byteLevel;
  std::vector<Replacement> replacements;
  bool byteFallback = false;
  size_t spaces = 0;
};

} // namespace moert
