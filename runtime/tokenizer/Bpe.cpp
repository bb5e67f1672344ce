// Reading a byte-level vocabulary, and merging with a heap over a linked list.
#include "runtime/tokenizer/Bpe.h"

#include "runtime/tokenizer/Steps.h"
#include "runtime/tokenizer/Utf8.h"

#include <limits>
#include <queue>

namespace moert {
namespace {

/// Vocabularies spell a printable byte as that code point, and the 68 others as U+0100 onwards.
constexpr auto kByteOfLetter = [] {
  std::array<std::optional<char>, 256 + 68> bytes;
  size_t next = 256;
  for (size_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    bytes[printable ? byte : next++] = static_cast<char>(byte);
  }
  return bytes;
}();

/// None if it has other letters, as an added token that is listed in the vocabulary may.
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

/// A merge is written as ["a", "b"], or in older files as "a b".
std::pair<std::string_view, std::string_view> sidesOf(const nlohmann::json &merge) {
  if (!merge.is_string())
    return {merge.at(0).get_ref<const std::string &>(), merge.at(1).get_ref<const std::string &>()};
  const std::string_view both = merge.get_ref<const std::string &>();
  const size_t space = both.find(' ');
  if (space == std::string_view::npos)
    throw unsupported("the merge", merge);
  return {both.substr(0, space), both.substr(space + 1)};
}

std::uint64_t pairKey(Token left, Token right) { return std::uint64_t{left} << 32 | right; }

constexpr size_t kNoSymbol = std::numeric_limits<size_t>::max();

/// One that has been merged into its left neighbour has no next.
struct Symbol {
  Token token;
  size_t previous, next;
};

} // namespace

Bpe::Bpe(const nlohmann::json &description)
    : ignoreMerges(description.value("ignore_merges", false)) {
  if (description.value("type", "BPE") != "BPE")
    throw unsupported("the model", description.at("type"));
  for (const char *key :
       {"dropout", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback"})
    requireUnset(description, key);
  readVocabulary(description.at("vocab"));
  readMerges(description.at("merges"));
  if (std::ranges::count(tokenByByte, std::optional<Token>()) > 0)
    requireUnset(description, "unk_token");
}

void Bpe::readVocabulary(const nlohmann::json &vocabulary) {
  bytesByToken.reserve(vocabulary.size());
  tokenByBytes.reserve(vocabulary.size());
  for (const auto &[spelling, id] : vocabulary.get_ref<const nlohmann::json::object_t &>()) {
    std::optional<std::string> bytes = unspell(spelling);
    if (!bytes)
      continue;
    const auto [entry, isNew] = bytesByToken.emplace(id.get<Token>(), std::move(*bytes));
    if (!isNew)
      throw Error("lists token {} twice; download it again", entry->first);
    tokenByBytes.emplace(entry->second, entry->first);
  }
  for (size_t byte = 0; byte < tokenByByte.size(); ++byte)
    tokenByByte[byte] = find(std::string(1, static_cast<char>(byte)));
}

void Bpe::readMerges(const nlohmann::json &list) {
  merges.reserve(list.size());
  std::uint32_t rank = 0;
  for (const nlohmann::json &merge : list) {
    const auto [leftSpelling, rightSpelling] = sidesOf(merge);
    const std::optional<std::string> left = unspell(leftSpelling);
    const std::optional<std::string> right = unspell(rightSpelling);
    if (!left || !right)
      throw unsupported("the merge", merge);
    const auto tokenOf = [&](std::string_view bytes) {
      if (const std::optional<Token> token = find(bytes))
        return *token;
      throw Error("the merge {} is not of tokens in the vocabulary; download it again",
                  merge.dump());
    };
    merges[pairKey(tokenOf(*left), tokenOf(*right))] = {rank++, tokenOf(*left + *right)};
  }
}

std::optional<Token> Bpe::find(std::string_view bytes) const {
  const auto entry = tokenByBytes.find(bytes);
  return entry == tokenByBytes.end() ? std::nullopt : std::optional(entry->second);
}

const Bpe::Merge *Bpe::findMerge(Token left, Token right) const {
  const auto entry = merges.find(pairKey(left, right));
  return entry == merges.end() ? nullptr : &entry->second;
}

std::string_view Bpe::bytesOf(Token token) const {
  const auto entry = bytesByToken.find(token);
  return entry == bytesByToken.end() ? std::string_view() : entry->second;
}

void Bpe::encode(std::string_view word, std::vector<Token> &tokens) const {
  if (const std::optional<Token> whole = ignoreMerges ? find(word) : std::nullopt) {
    tokens.push_back(*whole);
    return;
  }

  std::vector<Symbol> symbols;
  symbols.reserve(word.size());
  // The `tokenizers` library drops a byte that has no token, and so must this.
  for (const char byte : word)
    if (const std::optional<Token> token = tokenByByte[static_cast<std::uint8_t>(byte)])
      symbols.push_back(
          {*token, symbols.empty() ? kNoSymbol : symbols.size() - 1, symbols.size() + 1});
  if (symbols.empty())
    return;
  symbols.back().next = kNoSymbol;

  const auto mergeAt = [&](size_t left) -> const Merge * {
    if (left == kNoSymbol || symbols[left].next == kNoSymbol)
      return nullptr;
    return findMerge(symbols[left].token, symbols[symbols[left].next].token);
  };
  using RankAndPlace = std::pair<std::uint32_t, size_t>;
  std::priority_queue<RankAndPlace, std::vector<RankAndPlace>, std::greater<>> queue;
  const auto offer = [&](size_t left) {
    if (const Merge *merge = mergeAt(left))
      queue.emplace(merge->rank, left);
  };
  for (size_t i = 0; i < symbols.size(); ++i)
    offer(i);

  while (!queue.empty()) {
    const auto [rank, place] = queue.top();
    queue.pop();
    const Merge *merge = mergeAt(place);
    if (!merge || merge->rank != rank)
      continue; // One of the two has been merged since.
    Symbol &symbol = symbols[place];
    symbol.token = merge->result;
    symbol.next = std::exchange(symbols[symbol.next].next, kNoSymbol);
    if (symbol.next != kNoSymbol)
      symbols[symbol.next].previous = place;
    offer(symbol.previous);
    offer(place);
  }
  for (size_t i = 0; i != kNoSymbol; i = symbols[i].next)
    tokens.push_back(symbols[i].token);
}

} // namespace moert
