// The layout of one layer's KV cache: [sequence][KV head][keys, values, steps], in elements.
//
// Only an int8 cache has steps. It rounds each key and each value as Int8Trailer says, and keeps
// the steps as floats [key, value][position].
//
// A latent cache has only keys, and their first dimensions serve as the values.
#pragma once

#include "runtime/formats/Portable.h"

namespace moert {

/// Keys are transposed in blocks of this many positions, so that scores need no horizontal sums.
inline constexpr size_t kKeyBlock = 16;

/// A float16 cache clamps to this, to stay finite.
inline constexpr float kHalfPeak = 65504;

struct CacheLayout {
  size_t kvHeads, headSize, context, valueSize, valueStride;
  bool hasSteps, isLatent;

  /// `latent` is the size of a value within its key, or 0.
  MOE_INLINE constexpr CacheLayout(size_t kvHeads, size_t headSize, size_t context, bool hasSteps,
                                   size_t latent = 0)
      : kvHeads(kvHeads), headSize(headSize), context(roundUp(context, 4 * kKeyBlock)),
        valueSize(latent > 0 ? latent : headSize),
        valueStride(latent > 0 ? 0 : roundUp(headSize, kKeyBlock)), hasSteps(hasSteps),
        isLatent(latent > 0) {}

  /// What is stored for a position: a key and a value, or only a key.
  MOE_INLINE constexpr size_t kinds() const { return isLatent ? 1 : 2; }

  /// A sequence of `sequences` gives the cache's size.
  MOE_INLINE constexpr size_t head(size_t sequence, size_t kvHead = 0) const {
    return (sequence * kvHeads + kvHead) * steps(hasSteps ? kinds() : 0);
  }
  /// From the start of a head.
  MOE_INLINE constexpr size_t key(size_t position, size_t dimension = 0) const {
    return (position / kKeyBlock * headSize + dimension) * kKeyBlock + position % kKeyBlock;
  }
  /// From the start of a head.
  MOE_INLINE constexpr size_t value(size_t position, size_t dimension = 0) const {
    return context * headSize + position * valueStride + dimension;
  }
  /// From the start of a head: the keys' steps for 0, and the values' for 1.
  MOE_INLINE constexpr size_t steps(size_t which) const {
    return value(context) + which * context * sizeof(float);
  }
};

} // namespace moert
