// The safetensors format: a 64-bit length, a JSON header of that length, then the tensors' bytes.
#pragma once

#include "Stored.h"

namespace moec {

/// Throws unless the header is well formed and agrees with the file. Any type may be in it.
std::vector<Stored> readSafetensors(const std::filesystem::path &path);

/// Those of a folder's single file, or of the shards that its index lists.
StoredTensors readShards(const std::filesystem::path &folder);

} // namespace moec
