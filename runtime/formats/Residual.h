// The layout of residual rows, which are gathered one at a time. A row is one nibble a weight.
#pragma once

#include "runtime/formats/Panels.h"

namespace moert {

MOE_INLINE constexpr size_t residualRowBytes(size_t width) { return rotatedWidth(width) / 2; }

/// A row that is dotted with the input (gate, up, head). Each four bytes hold eight weights, the
/// first four in the low nibbles. This is the nibble of a weight: byte n / 2, high if n is odd.
MOE_INLINE constexpr size_t dottedNibble(size_t index) {
  return index / 8 * 8 + index % 4 * 2 + index / 4 % 2;
}

/// A line of a summed row covers two panels of outputs, the first in its low nibbles.
inline constexpr size_t kSummedLineOutputs = 2 * kPanelOutputs;

/// A row that is scaled and summed (down). Output 16g + 4j + i of a panel is in byte 16j + 4g + i,
/// so that interleaving four rows within 128-bit lanes gives the lines of a panel.
MOE_INLINE constexpr size_t summedNibble(size_t index) {
  const size_t byte = index / 4 % 4 * 16 + index / 16 % 4 * 4 + index % 4;
  return index / kSummedLineOutputs * kSummedLineOutputs + 2 * byte + index / kPanelOutputs % 2;
}

/// Writes one row in the order `nibble`, one of the two above; `code(index)` gives each code.
template <class Order, class Source>
void packResidualRow(size_t width, const Order &nibble, const Source &code, std::uint8_t *row) {
  for (size_t byte = 0; byte < residualRowBytes(width); ++byte)
    row[byte] = 0;
  for (size_t index = 0; index < rotatedWidth(width); ++index)
    row[nibble(index) / 2] |= code(index) << nibble(index) % 2 * 4;
}

/// The residual of a PackedMatrix: the same scales again, then a dotted row for each output.
struct ResidualMatrix {
  size_t outputs, rowBytes;

  MOE_INLINE constexpr ResidualMatrix(size_t outputs, size_t width)
      : outputs(outputs), rowBytes(residualRowBytes(width)) {}

  MOE_INLINE constexpr size_t rowOffset(size_t output) const {
    return roundUp(outputs, kPanelOutputs) * sizeof(float) + output * rowBytes;
  }
  MOE_INLINE constexpr size_t bytes() const { return rowOffset(outputs); }
};

} // namespace moert
