// Reads typed values from config.json, and knows which keys leave the logits alone.
#include "lib/Import/Config.h"

#include "lib/Checkpoint/Json.h"
#include "runtime/system/Error.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>

namespace moec {
namespace {

using Json = nlohmann::json;

/// The spellings of transformers 4 and 5.
constexpr const char *kRopeGroups[] = {"rope_scaling", "rope_parameters"};

/// Keys for bookkeeping, training or sampling, which are too usual to be worth a note.
bool isRoutine(std::string_view key) {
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

/// Whether a key can change the maths although the family's model class does not read it.
bool mattersToEveryFamily(std::string_view key) {
  // transformers reads these in the code that all its models share: loading, masks and caches.
  constexpr std::string_view kNames[] = {"attention_chunk_size", "compression_config",
                                         "layer_types", "per_layer_config", "transformers_weights"};
  // These features have many spellings, and weights that were trained with one need it.
  constexpr std::string_view kWords[] = {"_quant", "_rope_", "_rotary_", "_shared_", "_window_"};
  const std::string words = fmt::format("_{}_", key);
  return std::ranges::count(kNames, key) > 0 ||
         std::ranges::any_of(kWords, [&](auto word) { return words.find(word) != words.npos; });
}

bool isWithin(const Json &value, std::int64_t low) {
  return value.is_number_integer() && value >= low && value <= INT32_MAX;
}

} // namespace

Config::Config(const Checkpoint &checkpoint)
    : Config(checkpoint.configFile(), checkpoint.config()) {}

Config::Config(const std::filesystem::path &file, const Json &object) : path(file) {
  addKeys(object, "");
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
  throw moert::Error("{}: {} is {}, {}", path, key, has(key) ? shown(*values.at(key)) : "missing",
                     why);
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

std::vector<std::int32_t> Config::endTokens() {
  const std::string key = "eos_token_id";
  const auto file = std::filesystem::path(path).replace_filename("generation_config.json");
  // A GGUF may share its folder with the files of another model.
  if (!path.ends_with("config.json") || !std::filesystem::exists(file))
    return tokens(key);
  const Json object = readObject(file);
  Config generation(file, object);
  return generation.has(key) ? generation.tokens(key) : tokens(key);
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

void Config::requireOff(const std::string &key) {
  if (const Json *value = read(key); value && !isSwitchedOff(*value))
    refuse(key, "which is not supported for this architecture; remove the key if it does not "
                "change what the model computes");
}

void Config::checkUnread() {
  if (!flag("is_causal", true))
    refuse("is_causal", "but only true is supported");
  std::vector<std::string_view> ignored;
  for (const auto &[key, value] : values) {
    if (understood.contains(key) || isRoutine(key) || isSwitchedOff(*value))
      continue;
    if (mattersToEveryFamily(key))
      requireOff(key);
    ignored.push_back(key);
  }
  if (!ignored.empty())
    fmt::print(stderr, "config keys that this architecture ignores: {}\n",
               fmt::join(ignored, ", "));
}

} // namespace moec
