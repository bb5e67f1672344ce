// How each byte-level tokenizer cuts text into words, for which a GGUF holds only a name.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <filesystem>
#include <vector>

namespace moec {

struct PreTokenizer {
  /// As `tokenizer.ggml.pre` may give it.
  std::vector<std::string_view> names;
  /// Each cuts up the words of the one before.
  std::vector<std::string> patterns;
  /// Whether text is first brought to Unicode's NFC.
  bool composes = false;
  /// Whether a word that is in the vocabulary is taken with no merging.
  bool prefersWholeWords = false;
  /// Whether a text gets a start token if the file does not say.
  bool addsStart = false;
};

/// Throws, naming `file`, for an unknown name.
const PreTokenizer &preTokenizerNamed(const nlohmann::json &name,
                                      const std::filesystem::path &file);

} // namespace moec
