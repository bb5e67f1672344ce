// The GGUF format: typed metadata, a list of tensors, then their bytes.
#pragma once

#include "Stored.h"

#include <nlohmann/json.hpp>

namespace moec {

struct GgufFile {
  /// The first part, which has the metadata.
  std::filesystem::path path;
  /// Its strings need not be UTF-8.
  nlohmann::json metadata;
  /// With the outermost dimension first, the reverse of the file's order. Any type may be here.
  StoredTensors tensors;

  /// Null if there is no such key.
  const nlohmann::json &operator[](const std::string &key) const;
};

/// Reads all parts, given any one. Throws unless each is well formed and agrees with its header.
GgufFile readGguf(const std::filesystem::path &path);

} // namespace moec
