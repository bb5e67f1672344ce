// The safetensors format: a 64-bit length, a JSON header of that length, then the tensors' bytes.
#pragma once

#include "moec/Checkpoint/Checkpoint.h"

namespace moec {

/// The tensors in `bytes`, the contents of `file`. They point into `bytes`, at any alignment.
/// Throws unless each has a supported type and a shape that fills its byte range.
std::vector<Tensor> parseSafetensors(std::span<const std::byte> bytes,
                                     const std::filesystem::path &file);

} // namespace moec
