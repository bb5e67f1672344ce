// Splitting one layer's experts into base, residual and pinned neurons.
#pragma once

#include "moec/Quantize/Matrix.h"
#include "runtime/formats/SplitExperts.h"

namespace moec {

/// A layer of experts, and what it computed on the calibration text.
struct ObservedExperts {
  /// [experts][gate, up][neurons][width] and [experts][width][neurons].
  const Tensor &gateUp, &down;
  size_t experts, top, neurons;
  /// [tokens][width].
  MatrixView x;
  /// [tokens][top].
  std::span<const moert::Route> routes;
  /// silu(a) * u, as [tokens * top][neurons].
  MatrixView h;

  size_t width() const { return x.cols(); }
};

/// In the layouts of runtime/formats/SplitExperts.h.
struct SplitWeights {
  moert::Pages scales, gateUp, down, residual, pinned;
  /// Only for whole experts, whose `residual` is the panels of gate and up.
  moert::Pages criticalScales, wideDown;
};

/// `wideBits` is 0 unless experts are to be critical as a whole.
SplitWeights splitExperts(const ObservedExperts &layer, unsigned bits, unsigned residualBits,
                          size_t pinnedCount, unsigned wideBits = 0);

} // namespace moec
