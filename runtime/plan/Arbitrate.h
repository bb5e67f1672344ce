// The Arbitrate kernel, which is the same code on the CPU, on a GPU and in calibration.
#pragma once

#include "runtime/plan/Launch.h"

namespace moert {

/// What a route is judged by: it is critical if this reaches the threshold. `rank` counts from 0.
MOE_INLINE float routeScore(const Launch &launch, size_t row, unsigned rank) {
  const Route *routes = launch.operand<Route>(0) + rank;
  const size_t top = launch.params.top;
  if (launch.params.rule == Rule::Token)
    return routes[row * top].gate;
  if (launch.params.rule == Rule::Rank)
    return 1 / static_cast<float>(rank + 1);
  float sum = 0;
  for (size_t other = 0; other < launch.rowCount(); ++other)
    sum += routes[other * top].gate;
  return sum / static_cast<float>(launch.rowCount());
}

/// Writes both results for the routes of one rank, in the rows from `first` to `end`.
MOE_INLINE void arbitrateRank(const Launch &launch, unsigned rank, size_t first, size_t end) {
  float score = 0;
  for (size_t row = first; row < end; ++row) {
    if (row == first || launch.params.rule == Rule::Token)
      score = routeScore(launch, row, rank);
    const bool critical = score >= launch.params.threshold;
    const size_t slot = row * launch.params.top + rank;
    const Route route = launch.operand<Route>(0)[slot];
    const Route absent{Route::kAbsent, 0};
    launch.operand<Route>(1)[slot] = critical ? route : absent;
    launch.operand<Route>(2)[slot] = critical ? absent : route;
  }
}

} // namespace moert
