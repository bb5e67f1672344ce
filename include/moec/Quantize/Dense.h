// Rounding a dense matrix into the layouts of runtime/formats.
#pragma once

#include "moec/Checkpoint/Checkpoint.h"
#include "moec/Quantize/Rounding.h"

namespace moec {

struct RoundedMatrix {
  /// A PackedMatrix, and its ResidualMatrix if that was asked for.
  moert::Pages packed, residual;
};

/// `matrix` is [outputs][width], or without a residual one of those for each head, and
/// `feedback` is for its rotated rows.
RoundedMatrix roundMatrix(const Tensor &matrix, unsigned bits, bool hasResidual,
                          const Feedback &feedback);

} // namespace moec
