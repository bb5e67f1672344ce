// A byte-level BPE tokenizer, read from tokenizer.json.
#pragma once

#include "runtime/tokenizer/Token.h"

#include <filesystem>
#include <limits>
#include <memory>
#include <string_view>
#include <vector>

namespace moert {

/// Gives the ids that the `tokenizers` library gives. Threads may share one.
class Tokenizer {
public:
  /// Throws if the file has a step or a setting that is not understood.
  explicit Tokenizer(const std::filesystem::path &file);

  /// The text's first `limit` tokens. Throws if it is not UTF-8.
  std::vector<Token> encode(std::string_view text,
                            size_t limit = std::numeric_limits<size_t>::max()) const;

  /// Not always whole characters: see StreamDecoder. Empty for an id that only pads a vocabulary.
  std::string_view bytesOf(Token token) const;

private:
  struct Pipeline;
  std::shared_ptr<const Pipeline> pipeline;
};

} // namespace moert
