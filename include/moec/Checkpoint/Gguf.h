// What a family says to be read from a GGUF, and a GGUF's own tokenizer.
#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>

namespace moec {

/// A `#` stands for a number. An empty name in transformers says that the thing is not needed.
struct Renaming {
  std::string_view gguf, transformers;
};

/// The tables add to those that all architectures share, and come before them.
struct GgufArchitecture {
  /// As `general.architecture` has it, and as config.json would. No `name` means no GGUF.
  std::string_view name, modelType;
  /// Without the architecture's name in front.
  std::span<const Renaming> keys{};
  std::span<const Renaming> tensors{};
  /// Whether the converter has put the two rows of q and k that rotate together side by side.
  bool pairsRotaryRows = false;
  /// A key of the config that is true, since llama.cpp computes so without being told.
  std::string_view impliedFlag{};
};

using GgufArchitectures = std::span<const GgufArchitecture *const>;

/// A model that is one file, not a folder, is taken for a GGUF unless it is named as a config.
inline bool isGguf(const std::filesystem::path &model) {
  return std::filesystem::exists(model) && !std::filesystem::is_directory(model) &&
         model.extension() != ".json";
}

/// By name, the contents of tokenizer.json, tokenizer_config.json and any chat_template.jinja.
/// Throws for a kind of tokenizer that is not known.
std::map<std::string, std::string> ggufTokenizerFiles(const std::filesystem::path &path);

} // namespace moec
