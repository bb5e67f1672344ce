// Reading the steps of tokenizer.json, and refusing those that are not understood.
#pragma once

#include "runtime/system/Error.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <filesystem>
#include <vector>

namespace moert {

/// A step of the pipeline as a flat list: null is empty, and a Sequence has steps under `listKey`.
inline std::vector<nlohmann::json> flatSteps(const nlohmann::json &step, const char *listKey) {
  if (step.is_null())
    return {};
  if (step.at("type") != "Sequence")
    return std::vector<nlohmann::json>(1, step);
  std::vector<nlohmann::json> steps;
  for (const nlohmann::json &inner : step.at(listKey))
    std::ranges::move(flatSteps(inner, listKey), std::back_inserter(steps));
  return steps;
}

inline Error unsupported(std::string_view what, const nlohmann::json &value) {
  return Error("{} {} is not supported; docs/tokenizers.md lists what is", what, value.dump());
}

/// Throws if a setting that would change the tokens is there and switched on.
inline void requireUnset(const nlohmann::json &step, const char *key) {
  const nlohmann::json unset{nullptr, false, 0, ""};
  const nlohmann::json value = step.value(key, nlohmann::json());
  if (std::find(unset.begin(), unset.end(), value) == unset.end())
    throw unsupported(fmt::format("the setting \"{}\":", key), value);
}

/// Parses the text of `file` for `use`, and names the file in any error.
template <class Use>
void withJson(const std::filesystem::path &file, const std::string &text, const Use &use) {
  try {
    use(nlohmann::json::parse(text));
  } catch (const nlohmann::json::parse_error &error) {
    throw Error("{}: is truncated or damaged near byte {}; copy or download it again",
                file.string(), error.byte);
  } catch (const nlohmann::json::exception &error) {
    throw Error("{}: is no tokenizer ({}); copy or download it again", file.string(), error.what());
  } catch (const Error &error) {
    throw Error("{}: {}", file.string(), error.what());
  }
}

} // namespace moert
