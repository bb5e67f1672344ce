// The code of each width: which levels a weight can take, and how eight weights share their bytes.
//
// A weight is scale * (level(index) - kTwiceCentre / 2), and a row's scale is its root mean square
// divided by kLevelsPerRms. Levels are at most 127, a base's plus its residual's too, so they are
// valid as signed and as unsigned bytes, and two products with an int8 never saturate an int16.
//
// `pack` puts eight indices into B bytes, one in each of B planes. `unpack` turns planes into
// levels a 32-bit word at a time, or a vector of such words. It needs of its `Ops`:
//   shiftLeft, shiftRight(word, n)   within 32 bits
//   keep(mask, word)                 word & mask; masks repeat in each byte
//   select(mask, yes, no)            bits of `yes` where the mask has ones, else of `no`
//   flip(mask, by, word)             word xor (by & mask)
//   lookUp<Table>(word, low, high)   Table::level of each byte's low and high nibble
#pragma once

#include "runtime/formats/Trellis.h"

namespace moert {

/// A code of up to kMaxBaseBits can be a base, and have a residual.
inline constexpr int kMaxBaseBits = 3, kMaxBits = 7;

template <int kBits>
MOE_INLINE constexpr auto codeOf() {
  if constexpr (kBits <= kMaxBaseBits)
    return Trellis<kBits>{};
  else if constexpr (kBits == 5 || kBits == 6)
    return UniformTrellis<kBits>{};
  else
    return Uniform<kBits>{};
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

/// Twice the dot product of centred levels with int8 inputs, from that of the raw levels.
MOE_INLINE constexpr std::int32_t twiceCentred(std::int32_t dot, std::int32_t inputSum,
                                               int twiceCentre) {
  return 2 * dot - twiceCentre * inputSum;
}

} // namespace moert
