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

/// 1 to 3 bits, with levels trained on a Gaussian. Their scales leave errors of about the same
/// number of levels, so that one residual suits them all.
template <int B>
struct Trellis : Path {
  static constexpr int kBits = B;
  static constexpr int kLevels = 2 << B;
  static constexpr int kTwiceCentre = B == 1 ? 18 : B == 2 ? 50 : 82;
  /// Error feedback widens what is rounded, so the levels spread further than a row alone needs.
  static constexpr float kLevelsPerRms = B == 1 ? 7.0F : B == 2 ? 12.9F : 16.0F;

  static MOE_INLINE constexpr std::uint8_t level(int index) {
    constexpr std::uint8_t kTables[][16] = {
        {0, 7, 11, 18},
        {0, 11, 17, 22, 28, 33, 39, 50},
        {0, 11, 18, 23, 28, 32, 36, 39, 43, 46, 50, 54, 59, 64, 71, 82}};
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

/// 5 or 6 bits, too many for a table, so the levels are evenly spaced. v is a Uniform code.
template <int B>
struct UniformTrellis : Path {
  static constexpr int kBits = B;
  static constexpr int kLevels = 2 << B;
  static constexpr int kTwiceCentre = kLevels - 1;
  static constexpr float kLevelsPerRms = B == 5 ? 10.4F : 18.7F;

  static MOE_INLINE constexpr std::uint8_t level(int index) { return index; }

  static MOE_INLINE void pack(const std::uint8_t *indices, std::uint8_t *planes) {
    std::uint8_t v[kCodesPerPack];
    for (int code = 0; code < kCodesPerPack; ++code)
      v[code] = indices[code] / kSubsets;
    planes[0] = packPath(indices);
    Uniform<B - 1>::pack(v, planes + 1);
  }

  template <class Ops, class Word>
  static MOE_INLINE void unpack(const Ops &ops, const Word *planes, Word *levels) {
    Word subsets[2];
    unpackPath(ops, planes[0], subsets);
    Uniform<B - 1>::unpack(ops, planes + 1, levels);
    MOE_UNROLLED
    for (int code = 0; code < kCodesPerPack; ++code) {
      const int step = pathStep(0, code);
      levels[code] = ops.select(0x03, ops.shiftRight(subsets[step % 2], step / 2 * 2),
                                ops.shiftLeft(levels[code], 2));
    }
  }
};

} // namespace moert
