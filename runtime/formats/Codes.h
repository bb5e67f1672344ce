// The code of each width: which levels a weight can take, and how eight weights share their bytes.
//
// A weight is scale * (level(index) - kTwiceCentre / 2), and a row's scale is its root mean square
// divided by kLevelsPerRms. Levels are unsigned bytes, and so are the sums of a base's and its
// residual's.

//
// `pack` puts eight indices into B bytes, one in each of B planes. `unpack` turns planes into
// levels a 32-bit word at a time, or a vector of such words. It needs of its `Ops`:
//   shiftLeft, shiftRight(word, n)   within 32 bits
//   keep(mask, word)                 word & mask; masks repeat in each byte
//   select(mask, yes, no)            bits of `yes` where the mask has ones, else of `no`
//   flip(mask, by, word)             word xor (by & mask)
//   lookUp<Table>(word, low, high)   Table::level of each byte's low and high nibble
//   translate<Table>(word)           Table::level of each byte, which is below Table::kLevels. The
//                                    table is symmetric about a Table::kTwiceCentre of 127 or 255
//
// docs/formats.md has the error of each code, and says how its levels were fitted.
#pragma once

#include "runtime/formats/Companded.h"

namespace moert {

/// A code of up to kMaxBaseBits can be a base, and have a residual.
inline constexpr int kMaxBaseBits = 4, kMaxBits = 8;

template <int kBits>
MOE_INLINE constexpr auto codeOf() {
  if constexpr (kBits <= 3)
    return Trellis<kBits>{};
  else if constexpr (kBits <= 6)
    return CompandedTrellis<kBits>{};
  else if constexpr (kBits == 7)
    return CompandedScalar{};
  else
    return Uniform{};
}

template <int kBits>
using Code = decltype(codeOf<kBits>());

/// Calls `use` with a value of the code of `bits`, which is from 1 to kMost.
template <int kMost = kMaxBits, class Use>
constexpr decltype(auto) withCode(unsigned bits, const Use &use) {
  if constexpr (kMost > 1)
    if (bits < kMost)
      return withCode<kMost - 1>(bits, use);
  return use(Code<kMost>{});
}

constexpr int twiceCentreOf(unsigned bits) {
  return withCode(bits, [](auto code) { return code.kTwiceCentre; });
}
constexpr float levelsPerRmsOf(unsigned bits) {
  return withCode(bits, [](auto code) { return code.kLevelsPerRms; });
}

/// The mean squared error that the code of a width leaves of a unit Gaussian.
constexpr float gaussianErrorOf(unsigned bits) {
  constexpr float kErrors[kMaxBits] = {0.328F,   0.0916F,  0.0251F,  6.58e-3F,
                                       1.72e-3F, 4.35e-4F, 1.73e-4F, 8.8e-5F};
  return kErrors[bits - 1];
}

template <class Code>
inline constexpr int kTopLevel = Code::level(Code::kLevels - 1);
constexpr int topLevelOf(unsigned bits) {
  return withCode(bits, []<class Code>(Code) { return kTopLevel<Code>; });
}

/// Table::level of each index below kSize, starting again after kPeriod.
template <class Table, size_t kSize = Table::kLevels, size_t kPeriod = Table::kLevels>
struct alignas(kLineBytes) LevelBytes {
  std::uint8_t at[kSize]{};

  MOE_INLINE constexpr LevelBytes() {
    for (size_t i = 0; i < kSize; ++i)
      at[i] = Table::level(static_cast<int>(i % kPeriod));
  }
};

/// Twice the dot product of centred levels with int8 inputs, from that of the raw levels. In this
/// order nothing overflows up to 2^16 inputs.
MOE_INLINE constexpr std::int32_t twiceCentred(std::int32_t dot, std::int32_t inputSum,
                                               int twiceCentre) {
  return dot - (twiceCentre * inputSum - dot);
}

} // namespace moert
