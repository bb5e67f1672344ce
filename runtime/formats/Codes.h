// The scalar codes: which levels a weight can take, and how eight codes share their bytes.
//
// A weight is scale * (level - kTwiceCentre / 2). Levels are at most 127, a base's plus its
// residual's too, so they are valid as signed and as unsigned bytes, and two products with an int8
// never saturate an int16.
//
// Eight codes of B bits take B bytes, one in each of B planes. `pack` and `unpack` never move a bit
// out of its byte, so they work on words of any width. `unpack` needs of its `Ops`:
//   Word                       a word of bytes
//   shiftRight<N>(word)        the top N bits of each byte become anything
//   keep(mask, word)           word & mask, in each byte
//   select(mask, yes, no)      bits of `yes` where the mask has ones, else of `no`
//   lookUp(word, low, high)    level(nibble % 2^B) of each byte's low and high nibble
#pragma once

#include "runtime/formats/Portable.h"

namespace moert {

inline constexpr int kCodesPerPack = 8;

/// Lloyd-Max levels for a Gaussian.
struct Base3 {
  static constexpr int kBits = 3;
  static constexpr int kTwiceCentre = 82;
  /// A row's scale is its root mean square divided by this. Error feedback widens what is rounded,
  /// so the levels spread a little further than the row alone would need.
  static constexpr float kLevelsPerRms = 18.2F;

  static MOE_INLINE constexpr std::uint8_t level(int code) {
    constexpr std::uint8_t kLevels[] = {0, 15, 27, 36, 46, 55, 67, 82};
    return kLevels[code];
  }

  /// Codes 0 to 5 lie in nibbles; the nibbles' top bits spell codes 6 and 7.
  static MOE_INLINE void pack(const std::uint8_t *codes, std::uint8_t *planes) {
    const int spread = codes[6] | codes[7] << 4;
    for (size_t p = 0; p < kBits; ++p)
      planes[p] = codes[2 * p] | codes[2 * p + 1] << 4 | (spread >> p & 0x11) << 3;
  }

  template <class Ops, class Word>
  static MOE_INLINE void unpack(const Ops &ops, const Word *planes, Word *levels) {
    ops.lookUp(planes[0], levels[0], levels[1]);
    ops.lookUp(planes[1], levels[2], levels[3]);
    ops.lookUp(planes[2], levels[4], levels[5]);
    const Word upper = ops.select(0x22, ops.template shiftRight<2>(planes[1]),
                                  ops.template shiftRight<1>(planes[2]));
    ops.lookUp(ops.select(0x11, ops.template shiftRight<3>(planes[0]), upper), levels[6],
               levels[7]);
  }
};

/// What Base3 left over, in the base's own scale, so that their levels add. It is stored in plain
/// nibbles (see Residual.h) and read with `lookUp` alone.
struct Residual4 {
  static constexpr int kBits = 4;
  static constexpr int kTwiceCentre = 45;

  static MOE_INLINE constexpr std::uint8_t level(int code) {
    constexpr std::uint8_t kLevels[] = {0,  8,  13, 16, 18, 20, 21, 22,
                                        23, 24, 25, 27, 29, 32, 37, 45};
    return kLevels[code];
  }
};

/// Evenly spaced levels, for matrices that every token reads whole.
struct Uniform6 {
  static constexpr int kBits = 6;
  static constexpr int kTwiceCentre = 63;
  static constexpr float kLevelsPerRms = 9.4F;

  static MOE_INLINE constexpr std::uint8_t level(int code) { return code; }

  /// Codes 0 to 5 lie in the low bits; the top bits of three planes spell code 6, and code 7.
  static MOE_INLINE void pack(const std::uint8_t *codes, std::uint8_t *planes) {
    for (int p = 0; p < kBits; ++p)
      planes[p] = codes[p] | (codes[6 + p / 3] >> 2 * (p % 3) & 3) << 6;
  }

  template <class Ops, class Word>
  static MOE_INLINE void unpack(const Ops &ops, const Word *planes, Word *levels) {
    for (int p = 0; p < kBits; ++p)
      levels[p] = ops.keep(0x3F, planes[p]);
    for (size_t i = 0; i < 2; ++i) {
      const Word *three = planes + 3 * i;
      const Word upper = ops.select(0x0C, ops.template shiftRight<4>(three[1]),
                                    ops.template shiftRight<2>(three[2]));
      levels[6 + i] = ops.keep(0x3F, ops.select(0x03, ops.template shiftRight<6>(three[0]), upper));
    }
  }
};

/// Twice the dot product of centred levels with int8 inputs, from that of the raw levels.
MOE_INLINE constexpr std::int32_t twiceCentred(std::int32_t dot, std::int32_t inputSum,
                                               int twiceCentre) {
  return 2 * dot - twiceCentre * inputSum;
}

} // namespace moert
