// The values of a checkpoint's tensors, whatever their type.
#pragma once

#include "moec/Checkpoint/Checkpoint.h"

namespace moec {

/// Fills `floats` from element `first` on.
void readFloats(const Tensor &tensor, size_t first, std::span<float> floats);

std::vector<float> readFloats(const Tensor &tensor);

/// Throws, naming the file and the tensor, at a NaN or an infinity.
void checkFinite(const Tensor &tensor);

} // namespace moec
