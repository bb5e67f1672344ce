// Causal attention with an online softmax, which needs no memory that grows with the context.
//
// A block takes one head of one token. Its warps take turns at tiles of 32 positions, each keeping
// its own softmax, and are merged at the end.
#pragma once

#include "runtime/device/kernels/Int8.h"
#include "runtime/device/kernels/Tasks.h"
#include "runtime/plan/Positions.h"

namespace moert::MOE_GPU {

/// A warp rounds the key or the value of one head.
struct Int8AppendKernel : TaskKernel {
  static MOE_INLINE size_t parts(const ParamsT &params) {
    return divideUp(2 * size_t{params.kvHeads}, kWarps);
  }

  static MOE_DEVICE void run(const Launch &launch, size_t row, unsigned part, Shared &) {
    const CacheLayout layout = launch.cache();
    const unsigned kvHead = (part * kWarps + warpIndex()) / 2, isValue = warpIndex() % 2;
    if (kvHead >= layout.kvHeads || isValue >= layout.kinds())
      return;
    const float *x = rowOf<float>(launch, isValue, row * layout.kvHeads + kvHead, layout.headSize);
    float peak = 0;
    for (unsigned i = member(); i < layout.headSize; i += kWarpThreads)
      peak = fmaxf(peak, fabsf(x[i]));
    const Int8Rounding rounding(warpMax(peak));

    const BatchRow token = launch.batch->rows()[row];
    std::int8_t *head =
        launch.operand<std::int8_t>(layout.kinds()) + layout.head(token.sequence, kvHead);
    for (unsigned i = member(); i < layout.headSize; i += kWarpThreads)
      head[isValue ? layout.value(token.position, i) : layout.key(token.position, i)] =
          static_cast<std::int8_t>(rounding.round(x[i]));
    if (member() == 0)
      reinterpret_cast<float *>(head + layout.steps(isValue))[token.position] = rounding.step;
  }
};

template <class T>
struct AttentionKernel : TaskKernel {
  /// Decoding one token has only a block a head, so the blocks are large.
  static constexpr unsigned kTileWarps = 16;
  static constexpr unsigned kThreads = kTileWarps * kWarpThreads;
  static constexpr unsigned kTilePositions = kWarpThreads;
  /// A warp reads 32 dimensions of values at once, and keeps four such groups in registers. A
  /// larger head is several parts, each of which works out the scores.
  static constexpr unsigned kGroups = 4, kPartDimensions = kGroups * kWarpThreads;

  struct Shared {
    float shares[kTileWarps][kTilePositions];
    float peaks[kTileWarps], totals[kTileWarps];
    float sums[kTileWarps][kPartDimensions];
  };

  static MOE_INLINE size_t parts(const ParamsT &params) {
    return params.heads *
           divideUp(params.latent > 0 ? params.latent : params.headSize, kPartDimensions);
  }

  static MOE_DEVICE void run(const Launch &launch, size_t row, unsigned part, Shared &shared) {
    const ParamsT &params = launch.params;
    const unsigned head = part % params.heads, first = part / params.heads * kPartDimensions;
    const CacheLayout layout = launch.cache();
    const unsigned dimensions = least(layout.valueSize - first, kPartDimensions);
    const BatchRow token = launch.batch->rows()[row];
    const unsigned start = windowStart(params, token.position), firstTile = start / kTilePositions;
    const T *cache =
        launch.operand<T>(1) + layout.head(token.sequence, head / (params.heads / params.kvHeads));
    const float *q = rowOf<float>(launch, 0, row * params.heads + head, params.headSize);

    float *shares = shared.shares[warpIndex()];
    float peak = -INFINITY, total = 0, sums[kGroups][kQuad] = {};
    for (unsigned tile = (firstTile + warpIndex()) * kTilePositions; tile <= token.position;
         tile += kTileWarps * kTilePositions) {
      // Later positions hold anything, NaN included.
      const auto step = [&](size_t which) {
        if constexpr (std::is_same_v<T, std::int8_t>)
          return reinterpret_cast<const float *>(
              cache + layout.steps(which))[least(tile + placeInTile(), token.position)];
        else
          return 1.0F;
      };
      const float product = params.scale * step(0) * keyProduct(layout, cache, q, tile);
      const unsigned own = tile + placeInTile();
      const float score = own >= start && own <= token.position ? product : -INFINITY;
      const float newPeak = fmaxf(peak, warpMax(score));
      const float decay = expf(peak - newPeak), share = expf(score - newPeak);
      peak = newPeak;
      total = multiplyAdd(total, decay, share);
      shares[placeInTile()] = share * step(layout.kinds() - 1);
      syncWarp();

      MOE_UNROLL(kGroups)
      for (unsigned group = 0; group < kGroups; ++group) {
        const unsigned dimension = group * kWarpThreads + column() * kQuad;
        if (dimension >= dimensions)
          continue;
        for (float &sum : sums[group])
          sum *= decay;
        if (layout.isLatent) {
          addLatents(layout, cache, shares, tile, token.position, first + dimension, sums[group]);
          continue;
        }
        MOE_UNROLL(kTilePositions / kSlices)
        for (unsigned turn = 0; turn < kTilePositions / kSlices; ++turn) {
          const unsigned place = turn * kSlices + slice();
          const size_t position = least(tile + place, token.position);
          const Quad<float> v = loadQuad(cache + layout.value(position, first + dimension));
          for (unsigned i = 0; i < kQuad; ++i)
            sums[group][i] = multiplyAdd(shares[place], v.at[i], sums[group][i]);
        }
      }
      syncWarp();
    }

    const unsigned busyWarps = least(token.position / kTilePositions - firstTile + 1, kTileWarps);
    if (warpIndex() < busyWarps) {
      total = warpSum(total);
      if (member() == 0) {
        shared.peaks[warpIndex()] = peak;
        shared.totals[warpIndex()] = total;
      }
      MOE_UNROLL(kGroups)
      for (unsigned group = 0; group < kGroups; ++group)
        if (group * kWarpThreads < dimensions)
          shared.sums[warpIndex()][group * kWarpThreads + placeInTile()] = sumSlices(sums[group]);
    }
    syncBlock();
    if (threadIndex() < dimensions)
      rowOf<float>(launch, 2, row * params.heads + head, layout.valueSize)[first + threadIndex()] =
          merge(shared, busyWarps, threadIndex(),
                params.sinks ? launch.operand<float>(3)[head] : -INFINITY);
  }

private:
  /// Which of 32 sums a member is left with, when each column had a quad of them.
  static MOE_DEVICE unsigned placeInTile() { return column() * kQuad + slice(); }

  /// q . k of this member's place in the tile.
  static MOE_DEVICE float keyProduct(const CacheLayout &layout, const T *cache, const float *q,
                                     unsigned tile) {
    float sums[kQuad] = {};
    MOE_UNROLL(8)
    for (unsigned dimension = slice(); dimension < layout.headSize; dimension += kSlices) {
      const Quad<float> keys = loadQuad(cache + layout.key(tile + column() * kQuad, dimension));
      for (unsigned i = 0; i < kQuad; ++i)
        sums[i] = multiplyAdd(q[dimension], keys.at[i], sums[i]);
    }
    return sumSlices(sums);
  }

  /// A latent cache's values lie as keys do, so a quad is four positions of one dimension.
  static MOE_DEVICE void addLatents(const CacheLayout &layout, const T *cache, const float *shares,
                                    unsigned tile, unsigned last, unsigned dimension,
                                    float (&sums)[kQuad]) {
    for (unsigned place = slice() * kQuad; place < kTilePositions; place += kSlices * kQuad)
      for (unsigned i = 0; i < kQuad; ++i) {
        const Quad<float> values =
            loadQuad(cache + layout.key(tile + place, least(dimension + i, layout.valueSize - 1)));
        for (unsigned j = 0; j < kQuad; ++j)
          if (tile + place + j <= last)
            sums[i] = multiplyAdd(shares[place + j], values.at[j], sums[i]);
      }
  }

  static MOE_DEVICE float merge(const Shared &shared, unsigned warps, unsigned dimension,
                                float sink) {
    float peak = sink, sum = 0;
    for (unsigned warp = 0; warp < warps; ++warp)
      peak = fmaxf(peak, shared.peaks[warp]);
    float total = expf(sink - peak);
    for (unsigned warp = 0; warp < warps; ++warp) {
      const float decay = expf(shared.peaks[warp] - peak);
      total = multiplyAdd(decay, shared.totals[warp], total);
      sum = multiplyAdd(decay, shared.sums[warp][dimension], sum);
    }
    return sum / total;
  }
};

} // namespace moert::MOE_GPU
