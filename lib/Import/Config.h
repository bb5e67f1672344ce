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
  /// Unlike a count, it may be 0.
  std::uint32_t whole(const std::string &key, std::uint32_t otherwise);
  double number(const std::string &key, double otherwise);
  bool flag(const std::string &key, bool otherwise);
  /// Those of generation_config.json if it has any: a fine-tune may name its own only there.
  std::vector<std::int32_t> endTokens();
  /// Whole numbers; none if the key is absent.
  std::vector<std::int32_t> indices(const std::string &key);

  using Options = std::initializer_list<std::string_view>;
  bool is(const std::string &key, std::string_view value) const;
  /// The value, which must be one of `options`. If the key is absent, the first of them.
  std::string_view choice(const std::string &key, Options options);
  /// The first `count` of a list of such values; none if the key is absent.
  std::vector<std::string_view> choices(const std::string &key, Options options, size_t count);
  /// Throws if the key is there with another value.
  void require(const std::string &key, std::string_view supported);
  /// Throws unless the key is absent, false, zero or empty.
  void requireOff(const std::string &key);

  void requireOn(const std::string &key);
  /// Throws if the key is there with another value.
  void requireCount(const std::string &key, std::uint32_t supported);
  /// Takes these keys to change nothing that the family computes on text.
  void ignore(std::initializer_list<std::string> keys) { understood.insert(keys); }

  /// The full key of a setting of rotary embeddings, wherever the config has it. If no group has
  /// it, one that transformers `alsoReadsAtTop` is looked for there.
  std::string ropeKey(const std::string &name, bool alsoReadsAtTop = false);

  [[noreturn]] void refuse(const std::string &key, std::string_view why) const;

  /// An importer first reads every key that its model class in transformers computes with. Of the
  /// rest, this throws for one that can change any model's maths, and lists the others.
  void checkUnread();

private:
  Config(const std::filesystem::path &file, const nlohmann::json &object);
  /// One token id or a list of them.
  std::vector<std::int32_t> tokens(const std::string &key);
  void addKeys(const nlohmann::json &object, const std::string &prefix);
  const nlohmann::json *read(const std::string &key);

  std::string path;
  /// Those of `text_config` take the place of the outer ones; rope's are "rope_scaling.factor".
  std::map<std::string, const nlohmann::json *> values;
  std::set<std::string> understood;
};

} // namespace moec
