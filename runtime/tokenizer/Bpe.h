// Byte-pair encoding: the vocabulary, and the merges that turn a word's bytes into its tokens.
#pragma once

#include "runtime/tokenizer/Token.h"

#include <nlohmann/json_fwd.hpp>

#include <array>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

namespace moert {

class Bpe {
public:
  /// From "model".
  explicit Bpe(const nlohmann::json &description);
  Bpe(const Bpe &) = delete;
  Bpe &operator=(const Bpe &) = delete;

  /// Appends to `tokens`, in O(n log n).
  void encode(std::string_view word, std::vector<Token> &tokens) const;

  /// Empty for a token that is not in the vocabulary.
  std::string_view bytesOf(Token token) const;

private:
  struct Merge {
    std::uint32_t rank;
    Token result;
  };

  void readVocabulary(const nlohmann::json &vocabulary);
  void readMerges(const nlohmann::json &list);
  std::optional<Token> find(std::string_view bytes) const;
  const Merge *findMerge(Token left, Token right) const;

  std::unordered_map<Token, std::string> bytesByToken;
  /// Its keys point into bytesByToken.
  std::unordered_map<std::string_view, Token> tokenByBytes;
  std::array<std::optional<Token>, 256> tokenByByte;
  std::unordered_map<std::uint64_t, Merge> merges;
  /// Whether a word that is in the vocabulary is one token, whatever the merges would make of it.
  bool ignoreMerges;
};

} // namespace moert
