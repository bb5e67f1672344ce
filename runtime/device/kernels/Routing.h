// Chooses a token's experts, and those of them that are critical.
#pragma once

#include "runtime/device/kernels/Floats.h"
#include "runtime/device/kernels/Tasks.h"
#include "runtime/plan/Arbitrate.h"
#include "runtime/plan/Gating.h"

namespace moert::MOE_GPU {

/// A warp takes a row.
struct RouteKernel : TaskKernel {
  static constexpr unsigned kThreads = kWarpThreads;

  struct Shared {
    float scores[kMaxExperts], groupScores[kMaxGroups];
    Route routes[kMaxTop];
  };

  static MOE_DEVICE void run(const Launch &launch, size_t row, unsigned, Shared &shared) {
    const ParamsT &params = launch.params;
    const unsigned experts = params.experts, top = params.top;
    const float *logits = rowOf<float>(launch, 0, row, experts);
    for (unsigned expert = member(); expert < experts; expert += kWarpThreads)
      shared.scores[expert] = params.sigmoid
                                  ? sigmoid(logits[expert]) + launch.operand<float>(2)[expert]
                                  : logits[expert];
    syncWarp();
    if (params.groups > 1) {
      if (member() < params.groups)
        shared.groupScores[member()] = groupScore(params, shared.scores, member());
      syncWarp();
      if (member() < params.groups)
        limitGroup(params, shared.groupScores, member(), shared.scores);
      syncWarp();
    }

    // A key is the score's rank, then the inverted index. No two are equal, even among NaNs, so the
    // largest below the last choice is always an expert.
    std::uint64_t chosen = ~std::uint64_t{0};

    for (unsigned route = 0; route < top; ++route) {
      std::uint64_t best = 0;
      for (unsigned expert = member(); expert < experts; expert += kWarpThreads) {
        const std::uint64_t key = std::uint64_t{rankOf(shared.scores[expert])} << 32 | ~expert;
        if ((route == 0 || key < chosen) && key > best)
          best = key;
      }
      const std::uint32_t rank = warpMax(static_cast<std::uint32_t>(best >> 32));
      const std::uint32_t inverted =
          warpMax(static_cast<std::uint32_t>(best >> 32 == rank ? best : 0));
      chosen = std::uint64_t{rank} << 32 | inverted;

      if (member() == 0)
        shared.routes[route].expert = static_cast<std::int32_t>(~inverted);
    }
    syncWarp();

    float shares = 0;
    if (params.unnormalised && !params.sigmoid)
      for (unsigned expert = member(); expert < experts; expert += kWarpThreads)
        shares += expf(logits[expert] - logits[shared.routes[0].expert]);
    shares = warpSum(shares);
    syncWarp();
    if (member() == 0)
      setGates(params, logits, shares, shared.routes);
    syncWarp();
    for (unsigned route = member(); route < top; route += kWarpThreads)
      rowOf<Route>(launch, 1, row, top)[route] = shared.routes[route];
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
