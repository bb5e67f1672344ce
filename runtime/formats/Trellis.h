// Trellis codes, which choose among twice as many levels as their bits could name, and so leave
// about a quarter less squared error on a Gaussian than the best scalar code. Codes.h says what a
// code is.
//
// The index of a level is 4v + 2p + u. Only v and u are stored: the 32 weights of four bytes form a
// path, whose step t has p = u[t - 1] xor u[t + 1], with zeros beyond the ends. This is
// Ungerboeck's code of four states; at this length, more states gain under 3%.
#pragma once

#include "runtime/formats/Uniform.h"

namespace moert {

inline constexpr int kPathSteps = 32;
/// Levels whose indices agree in p and u.
inline constexpr int kSubsets = 4;

/// The step of code `code` of the pack in byte `byte` of a word, and so its bit in the first plane.
MOE_INLINE constexpr int pathStep(int byte, int code) { return 8 * byte + code % 2 * 4 + code / 2; }

/// What all trellis codes share: the first plane, which holds u.
struct Path {
  static constexpr bool kIsTrellis = true;

  static MOE_INLINE std::uint8_t packPath(const std::uint8_t *indices) {
    int plane = 0;
    for (int code = 0; code < kCodesPerPack; ++code)
      plane |= (indices[code] & 1) << pathStep(0, code);
    return plane;
  }

  /// 2p + u in pairs of bits: of the even steps, and of the odd.
  template <class Ops, class Word>
  static MOE_INLINE void unpackPath(const Ops &ops, const Word &u, Word *subsets) {
    subsets[0] = ops.flip(0xAA, ops.shiftLeft(u, 2), u);
    subsets[1] = ops.flip(0xAA, ops.shiftLeft(u, 1), ops.shiftRight(u, 1));
  }
};

/// 1 to 3 bits. The levels were fitted on a Gaussian together with those of Residual.h, and share
/// the range up to 127 with them.
template <int B>
struct Trellis : Path {
  static constexpr int kBits = B;
  static constexpr int kLevels = 2 << B;
  static constexpr int kTwiceCentre = B == 1 ? 42 : B == 2 ? 75 : 96;
  /// Error feedback widens what is rounded, so the levels spread further than a row alone needs.
  static constexpr float kLevelsPerRms = B == 1 ? 16.0F : B == 2 ? 18.7F : 18.1F;

  static MOE_INLINE constexpr std::uint8_t level(int index) {
    constexpr std::uint8_t kTables[][16] = {
        {0, 15, 27, 42},
        {0, 17, 25, 34, 41, 50, 58, 75},
        {0, 14, 23, 29, 34, 38, 42, 46, 50, 54, 58, 62, 67, 73, 82, 96}};
    return kTables[B - 1][index];
  }

  /// A step's v lies in the other half of the nibble than its subset will. At 3 bits the even steps
  /// have one plane and the odd another; at 2 bits they share one.
  static MOE_INLINE void pack(const std::uint8_t *indices, std::uint8_t *planes) {
    planes[0] = packPath(indices);
    for (int p = 1; p < B; ++p)
      planes[p] = 0;
    if constexpr (B > 1)
      for (int code = 0; code < kCodesPerPack; ++code) {
        const int bit = pathStep(0, code) ^ 2;
        const int odd = B == 3 ? bit % 2 : 0;
        planes[1 + odd] |= indices[code] / kSubsets << (bit - odd);
      }
  }

  template <class Ops, class Word>
  static MOE_INLINE void unpack(const Ops &ops, const Word *planes, Word *levels) {
    Word subsets[2];
    unpackPath(ops, planes[0], subsets);
    unpackSteps<0>(ops, subsets[0], planes[B > 1 ? 1 : 0], levels);
    unpackSteps<1>(ops, subsets[1], planes[B - 1], levels);
  }

private:
  /// The levels by a nibble that has the subset in its low or its high half, and v in the other.
  template <int kSubsetShift, int kOdd>
  struct Table {
    static MOE_INLINE constexpr std::uint8_t level(int nibble) {
      const int v = nibble >> (2 - kSubsetShift) >> kOdd & (kLevels / kSubsets - 1);
      return Trellis::level(v * kSubsets + (nibble >> kSubsetShift) % kSubsets);
    }
  };

  template <int kOdd, class Ops, class Word>
  static MOE_INLINE void unpackSteps(const Ops &ops, const Word &subsets, const Word &v,
                                     Word *levels) {
    constexpr int kShared = B == 2 ? kOdd : 0;
    levels += 2 * kOdd;
    ops.template lookUp<Table<0, kShared>>(ops.select(0x33, subsets, v), levels[0], levels[1]);
    ops.template lookUp<Table<2, kShared>>(ops.select(0x33, v, subsets), levels[4], levels[5]);
  }
};

} // namespace moert
