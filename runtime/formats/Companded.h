// The codes of 4 to 7 bits, whose levels lie closer together where a Gaussian is dense. They have
// too many for a nibble, so each index is put together in a byte and translated. Codes.h says what
// a code is.
#pragma once

#include "runtime/formats/Trellis.h"

namespace moert {

/// The levels, fitted by a search over integers on a slightly widened Gaussian. Those of 6 and 7
/// bits need all of a byte: within 127, they could only be evenly spaced.
template <int B>
struct Companded {
  static constexpr int kBits = B;
  static constexpr int kLevels = B == 7 ? 1 << B : 2 << B;
  static constexpr int kTwiceCentre = B <= 5 ? 127 : 255;
  static constexpr float kLevelsPerRms = B == 4 ? 20.3F : B == 5 ? 16.2F : B == 6 ? 32.2F : 26.5F;

  static MOE_INLINE constexpr std::uint8_t level(int index) {
    // From the centre outwards; each is half a level further out than this says.
    constexpr std::uint8_t kDistances[][64] = {
        {0, 3, 5, 8, 10, 13, 15, 18, 21, 24, 27, 31, 36, 42, 50, 63},
        {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15,
         16, 17, 18, 20, 21, 23, 24, 26, 28, 30, 33, 36, 39, 43, 49, 58},
        {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15, 16, 17,  18,  19, 20, 21,
         22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39,  40,  42, 43, 45,
         46, 48, 50, 52, 54, 56, 58, 60, 63, 66, 69, 72, 76, 80, 84, 89, 95, 102, 112, 127},
        {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21,
         22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43,
         44, 46, 48, 50, 52, 54, 56, 58, 60, 62, 64, 67, 70, 73, 76, 80, 85, 91, 98, 109}};
    const int outwards = index - kLevels / 2;
    return outwards < 0 ? kTwiceCentre / 2 - kDistances[B - 4][-1 - outwards]
                        : kTwiceCentre / 2 + 1 + kDistances[B - 4][outwards];
  }
};

/// 4 to 6 bits. The planes after the path's hold v.
template <int B>
struct CompandedTrellis : Companded<B>, Path {
  static MOE_INLINE void pack(const std::uint8_t *indices, std::uint8_t *planes) {
    std::uint8_t v[kCodesPerPack];
    for (int code = 0; code < kCodesPerPack; ++code)
      v[code] = indices[code] / kSubsets;
    planes[0] = packPath(indices);
    PlainIndices<kVBits>::pack(v, planes + 1);
  }

  template <class Ops, class Word>
  static MOE_INLINE void unpack(const Ops &ops, const Word *planes, Word *levels) {
    Word subsets[2];
    unpackPath(ops, planes[0], subsets);
    PlainIndices<kVBits>::unpack(ops, planes + 1, levels);
    MOE_UNROLLED
    for (int code = 0; code < kCodesPerPack; ++code) {
      const int step = pathStep(0, code);
      const int up = kVBits - step / 2 * 2;
      const Word subset =
          up < 0 ? ops.shiftRight(subsets[step % 2], -up) : ops.shiftLeft(subsets[step % 2], up);
      levels[code] =
          ops.template translate<Table>(ops.flip((kSubsets - 1) << kVBits, subset, levels[code]));
    }
  }

private:
  static constexpr int kVBits = B - 1;

  /// The levels by a byte that has the subset above v, which then needs no shift.
  struct Table : Companded<B> {
    static MOE_INLINE constexpr std::uint8_t level(int byte) {
      return Companded<B>::level(byte % (1 << kVBits) * kSubsets + (byte >> kVBits));
    }
  };
};

/// 7 bits. A trellis would take all 256 bytes as its levels, evenly spaced, and leave more error.
struct CompandedScalar : Companded<7> {
  static constexpr bool kIsTrellis = false;

  static MOE_INLINE void pack(const std::uint8_t *indices, std::uint8_t *planes) {
    PlainIndices<kBits>::pack(indices, planes);
  }

  template <class Ops, class Word>
  static MOE_INLINE void unpack(const Ops &ops, const Word *planes, Word *levels) {
    PlainIndices<kBits>::unpack(ops, planes, levels);
    MOE_UNROLLED
    for (int code = 0; code < kCodesPerPack; ++code)
      levels[code] = ops.template translate<CompandedScalar>(levels[code]);
  }
};

} // namespace moert
