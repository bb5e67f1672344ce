// Checking a whole tensor's values.
#pragma once

#include "moec/Checkpoint/Tensor.h"

namespace moec {

/// Throws, naming the file and the tensor, at a NaN or an infinity.
void checkFinite(const Tensor &tensor);

} // namespace moec
