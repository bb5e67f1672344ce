// β from sensitivities, and Θ by bisection on the histograms.
#include "moec/Calibrate/Profile.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <ranges>

namespace moec {
namespace {

constexpr float kEndless = std::numeric_limits<float>::infinity();

/// The largest Θ for which `holds`, which it does up to some point and then no more; or else 0.
float largestTheta(const auto &holds) {
  const auto bits = std::views::iota(1U, std::bit_cast<std::uint32_t>(kEndless) + 1);
  const auto end = std::ranges::partition_point(
      bits, [&](std::uint32_t value) { return holds(std::bit_cast<float>(value)); });
  return std::bit_cast<float>(static_cast<std::uint32_t>(end - bits.begin()));
}

} // namespace

Profile::Profile(std::vector<LayerProfile> measured) : layers(std::move(measured)) {
  // A layer of zeros has no sensitivity, and then any β is as good as another.
  const auto isKnown = [](const LayerProfile &layer) { return std::isnormal(layer.sensitivity); };
  double logSum = 0;
  for (const LayerProfile &layer : layers | std::views::filter(isKnown))
    logSum += std::log(layer.sensitivity);
  const double typical =
      std::exp(logSum / static_cast<double>(std::ranges::count_if(layers, isKnown)));
  for (const LayerProfile &layer : layers) {
    betas.push_back(isKnown(layer) ? static_cast<float>(typical / layer.sensitivity) : 1);
    Histogram &all = pooled.emplace_back();
    for (const Histogram &passage : layer.scores)
      all += passage;
  }
}

Arbitration Profile::at(float theta, float alpha, std::optional<size_t> passage) const {
  Arbitration arbitration{theta, alpha};
  for (size_t i = 0; i < layers.size(); ++i) {
    const Histogram &scores = passage ? layers[i].scores[*passage] : pooled[i];
    const auto share = [&](moert::Phase phase) {
      return static_cast<float>(scores.shareAbove(arbitration.threshold(betas[i], phase)));
    };
    arbitration.layers.push_back(
        {betas[i], share(moert::Phase::Prefill), share(moert::Phase::Decode)});
  }
  return arbitration;
}

float Profile::thetaForShare(double share) const {
  // "All" must hold on any text, not only on the passages.
  if (share >= 1)
    return 0;
  return largestTheta([&](float theta) { return at(theta, 1).meanDecodeShare() >= share; });
}

double Profile::loss(float theta) const {
  double lost = 0, all = 0;
  for (size_t i = 0; i < layers.size(); ++i) {
    lost += pooled[i].sumBelow(theta * betas[i]) / betas[i];
    all += pooled[i].sumBelow(kEndless) / betas[i];
  }
  return all > 0 ? lost / all : 0;
}

float Profile::thetaForLoss(double part) const {
  return part <= 0 ? 0 : largestTheta([&](float theta) { return loss(theta) <= part; });
}

} // namespace moec
