// The layout of one layer's KV cache: [sequence][KV head][keys, values], in elements.
#pragma once

#include "runtime/formats/Portable.h"

namespace moert {

/// Keys are transposed in blocks of this many positions, so that scores need no horizontal sums.
inline constexpr size_t kKeyBlock = 16;

/// A float16 cache clamps to this, to stay finite.
inline constexpr float kHalfPeak = 65504;

struct CacheLayout {
  size_t kvHeads, headSize, context, valueStride;

  MOE_INLINE constexpr CacheLayout(size_t kvHeads, size_t headSize, size_t context)
      : kvHeads(kvHeads), headSize(headSize), context(roundUp(context, 4 * kKeyBlock)),
        valueStride(roundUp(headSize, kKeyBlock)) {}

  /// A sequence of `sequences` gives the cache's size.
  MOE_INLINE constexpr size_t head(size_t sequence, size_t kvHead = 0) const {
    return (sequence * kvHeads + kvHead) * context * (headSize + valueStride);
  }
  /// From the start of a head.
  MOE_INLINE constexpr size_t key(size_t position, size_t dimension = 0) const {
    return (position / kKeyBlock * headSize + dimension) * kKeyBlock + position % kKeyBlock;
  }
  /// From the start of a head.
  MOE_INLINE constexpr size_t value(size_t position, size_t dimension = 0) const {
    return context * headSize + position * valueStride + dimension;
  }
};

} // namespace moert
