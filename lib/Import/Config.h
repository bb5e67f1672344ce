// A checkpoint's config.json, as transformers 4 or 5 writes it. It notes which keys were read, so
// that one which changes the maths is never passed over.
#pragma once

#include "moec/Checkpoint/Checkpoint.h"

#include <optional>
#include <set>
#include <string_view>

namespace moec {

/// A key that is null counts as absent. Each reader throws, with the file and the key, if the value
/// is of the wrong kind, or absent where there is no `otherwise`.
class Config {
public:
  explicit Config(const Checkpoint &checkpoint);

  const std::string &file() const { return path; }

  /// The first of `architectures`, or else `model_type`.
  std::string architecture() const;

  bool has(const std::string &key) const { return values.contains(key); }
  std::uint32_t count(const std::string &key, std::optional<std::uint32_t> otherwise = {});
  double number(const std::string &key, double otherwise);
  bool flag(const std::string &key, bool otherwise);
  /// Those of generation_config.json if it has any: a fine-tune may name its own only there.
  std::vector<std::int32_t> endTokens();
  /// Throws if the key is there with another value.
  void require(const std::string &key, std::string_view supported);
  /// Throws unless the key is absent, false, zero or empty.
  void requireOff(const std::string &key);

  /// Of plain rotary embeddings over whole heads; throws for any other kind.
  double ropeTheta(double otherwise);

  /// An importer first reads every key that its model class in transformers computes with. Of the
  /// rest, this throws for one that can change any model's maths, and lists the others.
  void checkUnread();

private:
  Config(const std::filesystem::path &file, const nlohmann::json &object);
  /// One token id or a list of them.
  std::vector<std::int32_t> tokens(const std::string &key);
  void addKeys(const nlohmann::json &object, const std::string &prefix);
  const nlohmann::json *read(const std::string &key);
  [[noreturn]] void refuse(const std::string &key, std::string_view why) const;

  std::string path;
  /// Those of `text_config` take the place of the outer ones; rope's are "rope_scaling.factor".
  std::map<std::string, const nlohmann::json *> values;
  std::set<std::string> understood;
};

} // namespace moec
