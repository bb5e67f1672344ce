// The rotation that evens out a row before it is rounded, and the int8 row that results.
//
// A row is padded with zeros to `rotatedWidth`, multiplied by fixed random signs, and put through
// an orthonormal Walsh-Hadamard transform (natural order) in blocks of `rotationBlock`.
#pragma once

#include "runtime/formats/Portable.h"

namespace moert {

inline constexpr size_t kMinRotationBlock = 128;
inline constexpr size_t kMaxRotationBlock = 1024;

MOE_INLINE constexpr size_t rotatedWidth(size_t width) { return roundUp(width, kMinRotationBlock); }

/// The largest power of two that divides the padded width, up to the limit.
MOE_INLINE constexpr size_t rotationBlock(size_t width) {
  const size_t padded = rotatedWidth(width) | kMaxRotationBlock;
  return padded & (~padded + 1);
}

MOE_INLINE constexpr float rotationSign(size_t index) {
  std::uint32_t hash = (index % kMaxRotationBlock + 1) * 0x9E3779B1U;
  hash = (hash ^ hash >> 15) * 0x85EBCA6BU;
  hash = (hash ^ hash >> 13) * 0xC2B2AE35U;
  return hash >> 31 ? -1.0F : 1.0F;
}

inline constexpr float kInt8Peak = 127;

/// Follows a row's int8 values, which are value * (127 / largest magnitude), ties to even.
struct alignas(kLineBytes) Int8Trailer {
  float step;       ///< Largest magnitude / 127; 0 for a row of zeros.
  std::int32_t sum; ///< Of the int8 values.
  float energy;     ///< Sum of squares before rounding.
};

MOE_INLINE constexpr size_t rotatedRowBytes(size_t width) {
  return rotatedWidth(width) + sizeof(Int8Trailer);
}

} // namespace moert
