// Chooses a token's experts, and those of them that are critical.
#pragma once

#include "runtime/device/kernels/Tasks.h"
#include "runtime/plan/Arbitrate.h"

namespace moert::MOE_GPU {

/// A warp takes a row.
struct RouteKernel : TaskKernel {
  static constexpr unsigned kThreads = kWarpThreads;

  static MOE_DEVICE void run(const Launch &launch, size_t row, unsigned, Shared &) {
    const unsigned experts = launch.params.experts, top = launch.params.top;
    const float *logits = rowOf<float>(launch, 0, row, experts);
    Route *routes = rowOf<Route>(launch, 1, row, top);

    // A key is the logit's rank, then the inverted index. No two are equal, even among NaNs, so the
    // largest below the last choice is always an expert.
    std::uint64_t chosen = ~std::uint64_t{0};
    float peak = 0, total = 0;
    for (unsigned route = 0; route < top; ++route) {
      std::uint64_t best = 0;
      for (unsigned expert = member(); expert < experts; expert += kWarpThreads) {
        const std::uint64_t key = std::uint64_t{rankOf(logits[expert])} << 32 | ~expert;
        if ((route == 0 || key < chosen) && key > best)
          best = key;
      }
      const std::uint32_t rank = warpMax(static_cast<std::uint32_t>(best >> 32));
      const std::uint32_t inverted =
          warpMax(static_cast<std::uint32_t>(best >> 32 == rank ? best : 0));
      chosen = std::uint64_t{rank} << 32 | inverted;

      if (route == 0)
        peak = valueOfRank(rank);
      const float share = expf(valueOfRank(rank) - peak);
      total += share;
      if (route % kWarpThreads == member())
        routes[route] = {static_cast<std::int32_t>(~inverted), share};
    }
    for (unsigned route = member(); route < top; route += kWarpThreads)
      routes[route].gate /= total;
  }
};

/// A thread takes one rank of a tile of rows, so that a batch's mean is summed once a tile.
struct ArbitrateKernel : TaskKernel {
  static constexpr unsigned kThreads = kWarpThreads, kTileRows = 16;

  static MOE_DEVICE void run(const Launch &launch, size_t firstRow, unsigned, Shared &) {
    for (unsigned rank = member(); rank < launch.params.top; rank += kWarpThreads)
      arbitrateRank(launch, rank, firstRow, least(firstRow + kTileRows, launch.rowCount()));
  }
};

} // namespace moert::MOE_GPU
