// The price of a bit, and the cheapest choice of each kind.
#include "moec/Calibrate/Budget.h"

#include "runtime/formats/Residual.h"

#include <algorithm>
#include <cmath>
#include <ranges>

namespace moec {
namespace {

/// Below about this, most of a model's KL comes from the tokens whose routes change. That part
/// falls only with the root of the error, so the widths must be chosen for the rest.
constexpr double kRouteKl = 0.015;
/// Scattered rows are read at about 60% of the rate in order.
constexpr double kGatherCost = 1.6;

} // namespace

// A bit quarters a squared error, so at the best widths it is worth ln 4 times a weight's KL.
Budget::Budget(double limit, double weights)
    : price(std::log(4.0) * limit * limit / (limit + kRouteKl) / weights) {}

unsigned Budget::bitsOf(const MatrixKind &kind) const {
  // Below 3 bits, errors are too large for a KL in proportion to them.
  return std::ranges::min(std::views::iota(3U, moert::kMaxBits + 1U), {}, [&](unsigned bits) {
    return kind.klPerError * moert::gaussianErrorOf(bits) + price * kind.weights * bits;
  });
}

unsigned Budget::bitsOf(const CacheCost &cache, double positions) const {
  return cache.int8Kl < price * cache.values * positions * (16 - 8) ? 8 : 16;
}

HeadChoice Budget::cheapest(std::span<const HeadChoice> choices) const {
  return std::ranges::min(choices, {}, [&](const HeadChoice &choice) {
    const double bits = choice.bits + kGatherCost * choice.refinedShare * moert::kMaxResidualBits;
    return choice.kl + price * choice.weights * bits;
  });
}

std::vector<double> interpolateBands(std::span<const double> bands, size_t layers) {
  std::vector<double> values;
  const auto count = static_cast<double>(bands.size());
  for (size_t layer = 0; layer < layers; ++layer) {
    const double at =
        std::clamp((static_cast<double>(layer) + 0.5) * count / static_cast<double>(layers) - 0.5,
                   0.0, count - 1);
    values.push_back(std::lerp(bands[static_cast<size_t>(at)],
                               bands[static_cast<size_t>(std::ceil(at))], at - std::floor(at)));
  }
  return values;
}

} // namespace moec
