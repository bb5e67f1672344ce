// Indices packed as plain numbers, and the code of 8 bits, whose indices are its levels.
// Codes.h says what a code is.
#pragma once

#include "runtime/formats/Portable.h"

namespace moert {

inline constexpr int kCodesPerPack = 8;

/// The first B indices lie in the low bits of the planes. The planes' spare top bits, read as one
/// string, spell the others.
template <int B>
struct PlainIndices {

  static MOE_INLINE void pack(const std::uint8_t *indices, std::uint8_t *planes) {
    std::uint32_t spelled = 0;
    for (int i = B; i < kCodesPerPack; ++i)
      spelled |= indices[i] << (i - B) * B;
    for (int p = 0; p < B; ++p)
      planes[p] = indices[p] | spelled >> p * kSpare << B;
  }

  template <class Ops, class Word>
  static MOE_INLINE void unpack(const Ops &ops, const Word *planes, Word *indices) {
    MOE_UNROLLED
    for (int p = 0; p < B; ++p)
      indices[p] = ops.keep(kMask, planes[p]);
    MOE_UNROLLED
    for (int i = 0; i < kSpare; ++i) {
      Word &index = indices[B + i];
      MOE_UNROLLED
      for (int p = 0; p < B; ++p) {
        const int at = p * kSpare - i * B; // Where in this index the plane's spare bits start.
        if (at <= -kSpare || at >= B)
          continue;
        const Word piece = ops.shiftRight(planes[p], B - at);
        index = at <= 0 ? piece : ops.select((1 << at) - 1, index, piece);
      }
      index = ops.keep(kMask, index);
    }
  }

private:
  static constexpr int kSpare = 8 - B, kMask = (1 << B) - 1;
};

struct Uniform : PlainIndices<8> {
  static constexpr int kBits = 8;
  static constexpr bool kIsTrellis = false;
  static constexpr int kLevels = 256;
  static constexpr int kTwiceCentre = kLevels - 1;
  static constexpr float kLevelsPerRms = 32.3F;

  static MOE_INLINE constexpr std::uint8_t level(int index) { return index; }
};

} // namespace moert
