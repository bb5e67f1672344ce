// Evenly spaced levels of 4 to 7 bits. Codes.h says what a code is.
#pragma once

#include "runtime/formats/Portable.h"

namespace moert {

inline constexpr int kCodesPerPack = 8;

/// The first B codes lie in the low bits of the planes. The planes' spare top bits, read as one
/// string, spell the others.
template <int B>
struct Uniform {
  static constexpr int kBits = B;
  static constexpr bool kIsTrellis = false;
  static constexpr int kLevels = 1 << B;
  static constexpr int kTwiceCentre = kLevels - 1;
  static constexpr float kLevelsPerRms = B == 4 ? 2.9F : B == 5 ? 5.2F : B == 6 ? 9.4F : 17.2F;

  static MOE_INLINE constexpr std::uint8_t level(int index) { return index; }

  static MOE_INLINE void pack(const std::uint8_t *indices, std::uint8_t *planes) {
    std::uint32_t spelled = 0;
    for (int i = B; i < kCodesPerPack; ++i)
      spelled |= indices[i] << (i - B) * B;
    for (int p = 0; p < B; ++p)
      planes[p] = indices[p] | spelled >> p * kSpare << B;
  }

  template <class Ops, class Word>
  static MOE_INLINE void unpack(const Ops &ops, const Word *planes, Word *levels) {
    MOE_UNROLLED
    for (int p = 0; p < B; ++p)
      levels[p] = ops.keep(kLevels - 1, planes[p]);
    MOE_UNROLLED
    for (int i = 0; i < kSpare; ++i) {
      Word &level = levels[B + i];
      MOE_UNROLLED
      for (int p = 0; p < B; ++p) {
        const int at = p * kSpare - i * B; // Where in this code the plane's spare bits start.
        if (at <= -kSpare || at >= B)
          continue;
        const Word piece = ops.shiftRight(planes[p], B - at);
        level = at <= 0 ? piece : ops.select((1 << at) - 1, level, piece);
      }
      level = ops.keep(kLevels - 1, level);
    }
  }

private:
  static constexpr int kSpare = 8 - B;
};

} // namespace moert
