// Cuts text into the words within which tokens are merged.
#pragma once

#include "runtime/tokenizer/Pattern.h"
#include "runtime/tokenizer/Replacement.h"

#include <optional>
#include <span>

namespace moert {

class PreTokenizer {
public:
  /// From "pre_tokenizer": any number of Split, Digits and Metaspace steps, then perhaps ByteLevel.
  explicit PreTokenizer(const nlohmann::json &description);

  /// `first` says that no other text or token comes before. False if the sink stopped it.
  bool split(std::string_view text, bool first, const PieceSink &sink) const {
    return split(steps, text, first, sink);
  }

  /// Whether the vocabulary is of bytes, and not of characters.
  bool isByteLevel() const { return byteLevel; }

private:
  /// Does these in order.
  struct Step {
    std::optional<Replacement> replacement = std::nullopt;
    /// Put before a piece that does not start with it.
    std::string prefix = {};
    bool prefixOnlyFirst = false;
    std::optional<Pattern> pattern = std::nullopt;
    Pattern::Kept kept = Pattern::Kept::All;
  };

  static Step readStep(const nlohmann::json &step);
  static Step readMetaspace(const nlohmann::json &step);
  static bool split(std::span<const Step> steps, std::string_view text, bool first,
                    const PieceSink &sink);

  std::vector<Step> steps;
  bool byteLevel = false;
};

} // namespace moert
