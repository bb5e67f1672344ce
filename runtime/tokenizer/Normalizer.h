// Rewrites text before it is cut into words.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <functional>
#include <string>
#include <vector>

namespace moert {

class Normalizer {
public:
  /// From "normalizer": any number of NFC, Prepend and Replace steps.
  explicit Normalizer(const nlohmann::json &description);

  /// `text` is valid UTF-8.
  std::string normalize(std::string_view text) const;

private:
  std::vector<std::function<std::string(std::string_view)>> steps;
};

} // namespace moert
