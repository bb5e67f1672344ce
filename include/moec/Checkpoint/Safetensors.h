// The safetensors format: a 64-bit length, a JSON header of that length, then the tensors' bytes.
#pragma once

#include "moec/Checkpoint/Tensor.h"

namespace moec {

/// Throws unless each tensor has a supported type and a shape that fills its byte range.
std::vector<Tensor> readSafetensors(const std::filesystem::path &path);

} // namespace moec
