// Byte-pair encoding: the vocabulary, and the merges that turn a word into its tokens.
#pragma once

#include "runtime/tokenizer/Token.h"

#include <boost/unordered/unordered_flat_map.hpp>
#include <nlohmann/json_fwd.hpp>

#include <array>
#include <bitset>
#include <optional>
#include <string>
#include <vector>

namespace moert {

class Bpe {
public:
  /// From "model". Merging starts from a word's bytes if `byteLevel`, else from its characters.
  Bpe(const nlohmann::json &description, bool byteLevel);

  /// Appends to `tokens`, in O(n log n).
  void encode(std::string_view word, std::vector<Token> &tokens) const;

private:
  struct Merge {
    std::uint32_t rank;
    Token result;
  };
  struct TextHash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::optional<std::string> textOf(std::string_view spelling) const;
  void readFallbacks(const nlohmann::json &description);
  void readMerges(const nlohmann::json &list);
  std::optional<Token> find(std::string_view text) const;
  const Merge *findMerge(Token left, Token right) const;
  /// Calls sink(token, its text in the vocabulary) for what the word is before any merge.
  template <class Sink>
  void forEachLetter(std::string_view word, const Sink &sink) const;
  void mergeFrom(size_t start, std::vector<Token> &tokens) const;

  bool byteLevel;
  /// Whether a word that is in the vocabulary is one token, whatever the merges would make of it.
  bool ignoreMerges;
  boost::unordered_flat_map<std::string, Token, TextHash, std::equal_to<>> tokenByText;
  /// The alphabet of a byte-level vocabulary, or another's fallback tokens.
  std::array<std::optional<Token>, 256> tokenByByte;
  /// For a character that has no other token, or with fuseUnknown for a run of them.
  std::optional<Token> unknown;
  std::string unknownText;
  bool fuseUnknown;
  boost::unordered_flat_map<std::uint64_t, Merge> merges;
  /// The pairs of bytes that some merge brings together. Between any others a word can be cut,
  /// which keeps merging local where the whole text is one word.
  std::bitset<256 * 256> seams;
};

} // namespace moert
