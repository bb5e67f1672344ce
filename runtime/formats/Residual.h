// The codes of residuals, and the layout of their rows, which are gathered one at a time.
//
// A row is units of 128 weights, each of which reads as a line of 64 bytes with one index a nibble.
// At 4 bits a unit is that line. Narrower units are folded: 32 bytes hold the low two bits of each
// index, and at 3 bits 16 more hold the third.
#pragma once

#include "runtime/formats/Panels.h"

namespace moert {

inline constexpr int kMinResidualBits = 2, kMaxResidualBits = 4;
inline constexpr size_t kUnitWeights = 2 * kLineBytes;

/// Each table is the best on integers for what its base leaves of a Gaussian, with some error
/// feedback. The outer levels are far apart, for the weights that lay beyond the base's last level.
MOE_INLINE constexpr std::uint8_t residualLevel(int baseBits, int bits, int index) {
  constexpr std::uint8_t kTables[kMaxBaseBits][kMaxResidualBits - kMinResidualBits + 1][16] = {
      {{0, 10, 19, 29},
       {0, 8, 14, 19, 24, 29, 35, 43},
       {0, 8, 13, 17, 20, 23, 26, 29, 31, 34, 37, 40, 43, 47, 52, 60}},
      {{0, 6, 12, 18},
       {0, 5, 9, 12, 15, 18, 22, 27},
       {0, 9, 13, 16, 18, 20, 22, 24, 26, 28, 30, 32, 34, 37, 41, 50}},
      {{0, 3, 6, 9},
       {0, 3, 5, 7, 9, 11, 13, 16},
       {0, 8, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 23, 31}},
      {{0, 2, 4, 6},
       {0, 2, 3, 4, 5, 6, 7, 9},
       {0, 9, 15, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 28, 34, 43}}};
  return kTables[baseBits - 1][bits - kMinResidualBits][index];
}

/// What a base of kBaseBits left over, in the base's own scale, so that their levels add.
template <int kBaseBits, int B>
struct Residual {
  static constexpr int kBits = B;
  static constexpr bool kIsTrellis = false;
  static constexpr int kLevels = 1 << B;
  static constexpr int kTwiceCentre = residualLevel(kBaseBits, B, kLevels - 1);
  // Up to a base of 3 bits the sums stay within 127, which AVX2 multiplies faster.
  static_assert(kTopLevel<Code<kBaseBits>> + kTwiceCentre <= (kBaseBits <= 3 ? 127 : 255));

  /// Ignores the bits of a nibble above the index.
  static MOE_INLINE constexpr std::uint8_t level(int nibble) {
    return residualLevel(kBaseBits, B, nibble % kLevels);
  }
};

/// Calls `use` with a value of the residual of `bits` that goes with a base of `baseBits`.
template <class Use>
constexpr decltype(auto) withResidual(unsigned baseBits, unsigned bits, const Use &use) {
  return withCode<kMaxBaseBits>(baseBits, [&]<class Base>(Base) -> decltype(auto) {
    return bits == 2   ? use(Residual<Base::kBits, 2>{})
           : bits == 3 ? use(Residual<Base::kBits, 3>{})
                       : use(Residual<Base::kBits, 4>{});
  });
}

/// Some bits of the nibbles of a folded unit's line: where those of a byte are, and how far up.
struct Fold {
  size_t offset, period;
  int bits;

  MOE_INLINE constexpr size_t byteOf(size_t byte) const { return offset + byte % period; }
  MOE_INLINE constexpr int shiftOf(size_t byte) const {
    return static_cast<int>(byte / period) * bits;
  }

  static MOE_INLINE constexpr Fold low() { return {0, 32, 2}; }
  static MOE_INLINE constexpr Fold third() { return {32, 16, 1}; }
};

/// A word of a folded unit's line. `read(fold)` gives that fold's word, shifted down. For `ops`,
/// see Codes.h.
template <class Ops, class Read, class Word>
MOE_INLINE void unfold(int bits, const Ops &ops, const Read &read, Word &nibbles) {
  nibbles = read(Fold::low());
  if (bits == 3)
    nibbles = ops.select(0x33, nibbles, ops.shiftLeft(read(Fold::third()), 2));
}

MOE_INLINE constexpr size_t residualRowBytes(size_t width, int bits) {
  return rotatedWidth(width) * bits / 8;
}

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
void packResidualRow(size_t width, int bits, const Order &nibble, const Source &code,
                     std::uint8_t *row) {
  for (size_t byte = 0; byte < residualRowBytes(width, bits); ++byte)
    row[byte] = 0;
  for (size_t index = 0; index < rotatedWidth(width); ++index) {
    std::uint8_t *unit = row + index / kUnitWeights * residualRowBytes(kUnitWeights, bits);
    const size_t byte = nibble(index) / 2 % kLineBytes;
    const auto put = [&](Fold fold, int value) {
      unit[fold.byteOf(byte)] |= value << (nibble(index) % 2 * 4 + fold.shiftOf(byte));
    };
    if (bits == kMaxResidualBits) {
      put({0, kLineBytes, bits}, code(index));
      continue;
    }
    put(Fold::low(), code(index) % 4);
    if (bits == 3)
      put(Fold::third(), code(index) / 4);
  }
}

/// The residual of a PackedMatrix: the same scales again, then a dotted row of 4 bits for each
/// output.
struct ResidualMatrix {
  size_t outputs, rowBytes;

  MOE_INLINE constexpr ResidualMatrix(size_t outputs, size_t width)
      : outputs(outputs), rowBytes(residualRowBytes(width, kMaxResidualBits)) {}

  MOE_INLINE constexpr size_t rowOffset(size_t output) const {
    return roundUp(outputs, kPanelOutputs) * sizeof(float) + output * rowBytes;
  }
  MOE_INLINE constexpr size_t bytes() const { return rowOffset(outputs); }
};

} // namespace moert
