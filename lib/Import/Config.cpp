// Reads typed values from config.json, and knows which keys leave the logits alone.
#include "lib/Import/Config.h"

#include "runtime/system/Error.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace moec {
namespace {

using Json = nlohmann::json;

/// The spellings of transformers 4 and 5.
constexpr const char *kRopeGroups[] = {"rope_scaling", "rope_parameters"};

/// Keys for bookkeeping, training or sampling.
bool isHarmless(std::string_view key) {
  constexpr std::string_view kNames[] = {
      "architectures", "auto_map",    "do_sample",       "gradient_checkpointing",
      "id2label",      "label2id",    "max_length",      "model_type",
      "name_or_path",  "num_beams",   "return_dict",     "pretraining_tp",
      "temperature",   "top_k",       "top_p",           "repetition_penalty",
      "use_cache",     "init_method", "tokenizer_class", "initializer_range"};
  constexpr std::string_view kPrefixes[] = {"_", "output_", "unsloth_"};
  constexpr std::string_view kSuffixes[] = {"dtype",    "_version",   "_token_id",
                                            "_dropout", "_loss_coef", "_implementation"};
  return std::ranges::count(kNames, key) > 0 ||
         std::ranges::any_of(kPrefixes, [&](auto prefix) { return key.starts_with(prefix); }) ||
         std::ranges::any_of(kSuffixes, [&](auto suffix) { return key.ends_with(suffix); });
}

bool isSwitchedOff(const Json &value) { return value == false || value == 0 || value.empty(); }

bool isWithin(const Json &value, std::int64_t low) {
  return value.is_number_integer() && value >= low && value <= INT32_MAX;
}

} // namespace

Config::Config(const Checkpoint &checkpoint) : path(checkpoint.folder() / "config.json") {
  addKeys(checkpoint.config(), "");
}

void Config::addKeys(const Json &object, const std::string &prefix) {
  const Json *text = nullptr;
  for (const auto &[key, value] : object.items())
    if (key == "text_config" && value.is_object())
      text = &value;
    else if (std::ranges::count(kRopeGroups, key) > 0 && value.is_object())
      addKeys(value, key + ".");
    else if (!value.is_null())
      values[prefix + key] = &value;
  if (text)
    addKeys(*text, prefix);
}

const Json *Config::read(const std::string &key) {
  understood.insert(key);
  return has(key) ? values.at(key) : nullptr;
}

void Config::refuse(const std::string &key, std::string_view why) const {
  constexpr size_t kShownCharacters = 80;
  throw moert::Error(
      "{}: {} is {}, {}", path, key,
      has(key) ? values.at(key)->dump(-1, ' ', true).substr(0, kShownCharacters) : "missing", why);
}

std::string Config::architecture() const {
  const Json *name = has("model_type") ? values.at("model_type") : nullptr;
  if (has("architectures"))
    if (const Json &list = *values.at("architectures"); list.is_array() && !list.empty())
      name = &list.front();
  if (!name || !name->is_string())
    refuse("architectures", "but must name the model's class");
  return *name;
}

std::uint32_t Config::count(const std::string &key, std::optional<std::uint32_t> otherwise) {
  const Json *value = read(key);
  if (!value && otherwise)
    return *otherwise;
  if (!value || !isWithin(*value, 1))
    refuse(key, "but must be a positive whole number");
  return *value;
}

double Config::number(const std::string &key, double otherwise) {
  const Json *value = read(key);
  if (value && !value->is_number())
    refuse(key, "but must be a number");
  return value ? value->get<double>() : otherwise;
}

bool Config::flag(const std::string &key, bool otherwise) {
  const Json *value = read(key);
  if (value && !value->is_boolean())
    refuse(key, "but must be true or false");
  return value ? value->get<bool>() : otherwise;
}

std::vector<std::int32_t> Config::tokens(const std::string &key) {
  std::vector<std::int32_t> ids;
  if (const Json *value = read(key))
    // Iterating over a number gives that number.
    for (const Json &id : *value) {
      if (!isWithin(id, 0))
        refuse(key, "but must be a token id or a list of them");
      ids.push_back(id);
    }
  return ids;
}

void Config::require(const std::string &key, std::string_view supported) {
  if (const Json *value = read(key); value && *value != supported)
    refuse(key, fmt::format("but only \"{}\" is supported", supported));
}

double Config::ropeTheta(double otherwise) {
  const auto requireWholeHeads = [&](const std::string &key) {
    if (number(key, 1) != 1)
      refuse(key, "but only 1 is supported");
  };
  requireWholeHeads("partial_rotary_factor");
  double theta = number("rope_theta", otherwise);
  for (const std::string group : kRopeGroups) {
    require(group + ".rope_type", "default");
    require(group + ".type", "default");
    requireWholeHeads(group + ".partial_rotary_factor");
    theta = number(group + ".rope_theta", theta);
  }
  return theta;
}

void Config::requireAllUnderstood() const {
  for (const auto &[key, value] : values)
    if (!understood.contains(key) && !isHarmless(key) && !isSwitchedOff(*value))
      refuse(key, "which is not supported for this architecture; remove the key if it does not "
                  "change what the model computes");
}

} // namespace moec
