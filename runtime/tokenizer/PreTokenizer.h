// Cuts text into the words within which tokens are merged.
#pragma once

#include "runtime/tokenizer/Pattern.h"

#include <nlohmann/json_fwd.hpp>

#include <optional>
#include <span>
#include <vector>

namespace moert {

class PreTokenizer {
public:
  /// From "pre_tokenizer": any number of Split and Digits steps, then ByteLevel.
  explicit PreTokenizer(const nlohmann::json &description);

  /// False if the sink stopped it.
  bool split(std::string_view text, const PieceSink &sink) const {
    return split(steps, text, sink);
  }

private:
  struct Step {
    std::optional<Pattern> pattern;
    bool prefixSpace = false;
  };

  static Step readStep(const nlohmann::json &step, bool last);
  static bool split(std::span<const Step> steps, std::string_view text, const PieceSink &sink);

  std::vector<Step> steps;
};

} // namespace moert
