// Rounds activations to int8, reads rotated rows, and turns integer dot products back into floats.
#pragma once

#include "runtime/device/kernels/Floats.h"
#include "runtime/device/kernels/Tasks.h"
#include "runtime/formats/Codes.h"
#include "runtime/formats/Rotation.h"

namespace moert::MOE_GPU {

/// The rounding of a row whose largest magnitude is `peak`.
struct Int8Rounding {
  /// Below this, 127 / peak would overflow.
  static constexpr float kLeastPeak = 1e-36F;

  float factor, step;

  MOE_DEVICE explicit Int8Rounding(float peak)
      : factor(peak >= kLeastPeak ? kInt8Peak / peak : 0), step(peak / kInt8Peak) {}

  /// Of a row of whole quads, found by a warp.
  static MOE_DEVICE Int8Rounding of(const float *row, unsigned width) {
    float peak = 0;
    MOE_UNROLL(4)
    for (unsigned i = member() * kQuad; i < width; i += kWarpThreads * kQuad)
      peak = fmaxf(peak, peakOf(loadQuad(row + i)));
    return Int8Rounding(warpMax(peak));
  }

  static MOE_DEVICE float peakOf(const Quad<float> &quad) {
    return fmaxf(fmaxf(fabsf(quad.at[0]), fabsf(quad.at[1])),
                 fmaxf(fabsf(quad.at[2]), fabsf(quad.at[3])));
  }

  MOE_DEVICE int round(float value) const { return roundToInt(value * factor); }

  /// Four bytes in a word; their values are added to `sum`.
  MOE_DEVICE std::uint32_t pack(const Quad<float> &quad, int &sum) const {
    std::uint32_t word = 0;
    for (unsigned i = 0; i < kQuad; ++i) {
      const int integer = round(quad.at[i]);
      word |= (integer & 0xFFU) << 8 * i;
      sum += integer;
    }
    return word;
  }
};

/// The product of centred levels with an int8 row, from `dot`, that of the raw levels.
template <class Code>
MOE_DEVICE float centredProduct(int dot, int inputSum, float step) {
  return static_cast<float>(twiceCentred(dot, inputSum, Code::kTwiceCentre)) * (0.5F * step);
}

/// Eight int8 inputs.
struct alignas(8) InputOctet {
  std::uint32_t low, high;
};

/// A row of a q operand.
struct RotatedRow {
  std::byte *values;
  unsigned width;

  MOE_DEVICE RotatedRow(const Launch &launch, size_t operand, size_t row)
      : values(rowOf<std::byte>(launch, operand, row, rotatedRowBytes(launch.params.width))),
        width(rotatedWidth(launch.params.width)) {}

  MOE_DEVICE const InputOctet *octets() const { return reinterpret_cast<InputOctet *>(values); }
  MOE_DEVICE Int8Trailer &trailer() const {
    return *reinterpret_cast<Int8Trailer *>(values + width);
  }
  template <class Code>
  MOE_DEVICE float product(int dot) const {
    return centredProduct<Code>(dot, trailer().sum, trailer().step);
  }
};

/// The `Ops` of Codes.h on 32-bit words.
struct WordOps {
  using Word = std::uint32_t;

  MOE_DEVICE Word shiftLeft(Word word, int bits) const { return word << bits; }
  MOE_DEVICE Word shiftRight(Word word, int bits) const { return word >> bits; }
  MOE_DEVICE Word keep(std::uint8_t mask, Word word) const { return word & mask * 0x01010101U; }
  MOE_DEVICE Word select(std::uint8_t mask, Word yes, Word no) const {
    return keep(mask, yes) | keep(~mask, no);
  }
  MOE_DEVICE Word flip(std::uint8_t mask, Word by, Word word) const {
    return word ^ keep(mask, by);
  }
  template <class Table>
  MOE_DEVICE void lookUp(Word word, Word &low, Word &high) const {
    const Word first = levelsOf<Table>(word), second = levelsOf<Table>(word >> 16);
    low = permuteBytes(first, second, 0x6420);
    high = permuteBytes(first, second, 0x7531);
  }
  /// These tables are too long for permutations, but short enough for one line of L1.
  template <class Table>
  MOE_DEVICE Word translate(Word word) const {
    alignas(2 * kLineBytes) static constexpr LevelBytes<Table> kTable;
    Word levels = 0;
    MOE_UNROLLED
    for (int shift = 0; shift < 32; shift += 8)
      levels |= Word{kTable.at[word >> shift & 0xFF]} << shift;
    return levels;
  }

private:
  template <class Table, int kFirst>
  static constexpr Word kFour = Table::level(kFirst) | Table::level(kFirst + 1) << 8 |
                                Table::level(kFirst + 2) << 16 | Table::level(kFirst + 3) << 24;

  /// Of the low four nibbles. A permutation reads three bits of each, so it is a table of eight.
  template <class Table>
  static MOE_DEVICE Word levelsOf(Word nibbles) {
    return permuteBytes(permuteBytes(kFour<Table, 0>, kFour<Table, 4>, nibbles),
                        permuteBytes(kFour<Table, 8>, kFour<Table, 12>, nibbles),
                        0x3210 | (nibbles & 0x8888) >> 1);
  }
};

} // namespace moert::MOE_GPU
