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

/// The power of a score that the KL which it stands for is proportional to.
double scorePower(const Arbitration &like) { return like.ofExperts() ? 2 : 1; }

const std::vector<Histogram> &prefillScoresOf(const LayerProfile &layer) {
  return layer.prefillScores.empty() ? layer.scores : layer.prefillScores;
}

Histogram sumOf(const std::vector<Histogram> &passages) {
  Histogram all;
  for (const Histogram &passage : passages)
    all += passage;
  return all;
}

} // namespace

Profile::Profile(std::vector<LayerProfile> measured, Arbitration like)
    : layers(std::move(measured)), pattern(std::move(like)) {
  // A layer of zeros has no sensitivity, and then any β is as good as another.
  const auto isKnown = [](const LayerProfile &layer) { return std::isnormal(layer.sensitivity); };
  double logSum = 0;
  for (const LayerProfile &layer : layers | std::views::filter(isKnown))
    logSum += std::log(layer.sensitivity);
  const double typical =
      std::exp(logSum / static_cast<double>(std::ranges::count_if(layers, isKnown)));
  pattern.layers.resize(layers.size());
  for (size_t i = 0; const LayerProfile &layer : layers) {
    const double inverse = isKnown(layer) ? typical / layer.sensitivity : 1;
    pattern.layers[i++].beta = static_cast<float>(std::pow(inverse, 1 / scorePower(pattern)));
    pooled.push_back(sumOf(layer.scores));
    pooledInPrefill.push_back(sumOf(prefillScoresOf(layer)));
  }
}

Arbitration Profile::at(float theta, float alpha, std::optional<size_t> passage) const {
  Arbitration arbitration{theta, alpha, pattern.layers, pattern.rule};
  for (size_t i = 0; i < layers.size(); ++i) {
    Arbitration::Layer &layer = arbitration.layers[i];
    const auto share = [&](const Histogram &scores, moert::Phase phase) {
      return static_cast<float>(scores.shareAbove(arbitration.threshold(layer.beta, phase)));
    };
    layer.prefillShare = share(passage ? prefillScoresOf(layers[i])[*passage] : pooledInPrefill[i],
                               moert::Phase::Prefill);
    layer.decodeShare =
        share(passage ? layers[i].scores[*passage] : pooled[i], moert::Phase::Decode);
  }
  return arbitration;
}

Arbitration Profile::giving(double amount, float alpha,
                            const std::function<double(const Arbitration &)> &amountOf) const {
  return at(largestTheta([&](float theta) { return amountOf(at(theta, alpha)) >= amount; }), alpha);
}

Profile Profile::withoutBetas() const {
  Profile even = *this;
  for (Arbitration::Layer &layer : even.pattern.layers)
    layer.beta = 1;
  return even;
}

float Profile::thetaForShare(double share) const {
  // "All" must hold on any text, not only on the passages.
  if (share >= 1)
    return 0;
  return giving(share, 1, &Arbitration::meanDecodeShare).theta;
}

double Profile::loss(float theta) const {
  double lost = 0, all = 0;
  for (size_t i = 0; i < layers.size(); ++i) {
    const float beta = pattern.layers[i].beta;
    const double sensitivity = std::pow(beta, -scorePower(pattern));
    lost += pooled[i].sumBelow(theta * beta) * sensitivity;
    all += pooled[i].sumBelow(kEndless) * sensitivity;
  }
  return all > 0 ? lost / all : 0;
}

float Profile::thetaForLoss(double part) const {
  return part <= 0 ? 0 : largestTheta([&](float theta) { return loss(theta) <= part; });
}

} // namespace moec
