// Finds a layer's threshold by running its base on the runtime's own kernels.
#include "moec/Quantize/Experts.h"
#include "moec/Quantize/RunKernel.h"

#include <algorithm>

namespace moec {
namespace {

using namespace moert;

/// Enough to set the share to within a percent or so.
constexpr size_t kSampledTokens = 512;

/// The score of every active neuron, for tokens spread evenly over those observed.
std::vector<float> sampleScores(const ObservedExperts &layer, const SplitWeights &weights) {
  const size_t observed = layer.x.rows(), tokens = std::min(observed, kSampledTokens);
  Matrix x(tokens, layer.width());
  std::vector<Route> routes;
  for (size_t i = 0; i < tokens; ++i) {
    // From the middle of each stretch: the first token of a sequence is unlike the rest.
    const size_t token = (2 * i + 1) * observed / (2 * tokens);
    x.row(i) = layer.x.row(token);
    std::ranges::copy(layer.routes.subspan(token * layer.top, layer.top),
                      std::back_inserter(routes));
  }

  ParamsT params;
  params.width = layer.width();
  params.experts = layer.experts;
  params.top = layer.top;
  params.neurons = layer.neurons;
  const Pages rotated = runKernel(Kernel::Rotate, params, tokens, {x.data()});
  const Pages products =
      runKernel(Kernel::SplitRoute, params, tokens,
                {rotated.data(), routes.data(), weights.scales.data(), weights.gateUp.data()});

  const SplitLayout layout(layer.neurons, layer.width());
  std::vector<float> scores;
  scores.reserve(routes.size() * layer.neurons);
  for (size_t slot = 0; slot < routes.size(); ++slot) {
    const float energy = x.row(slot / layer.top).squaredNorm();
    const float *a = reinterpret_cast<float *>(products.data()) + slot * 2 * layout.neurons;
    const float *u = a + layout.neurons;
    const auto scale = [&](NeuronRow row, size_t neuron) {
      return reinterpret_cast<float *>(
          weights.scales.data())[layout.scaleIndex(routes[slot].expert, row) + neuron];
    };
    for (size_t n = 0; n < layer.neurons; ++n)
      scores.push_back(neuronScore(a[n], u[n], 1 / (1 + std::exp(-a[n])),
                                   routes[slot].gate * scale(DownRow, n), scale(GateRow, n),
                                   scale(UpRow, n), energy));
  }
  return scores;
}

} // namespace

float findThreshold(const ObservedExperts &layer, const SplitWeights &weights,
                    double criticalShare) {
  // "None" and "all" must hold on any text, not only on the sample.
  if (criticalShare <= 0)
    return std::numeric_limits<float>::max();
  if (criticalShare >= 1)
    return 0;
  std::vector<float> scores = sampleScores(layer, weights);
  const auto quantile = scores.begin() + static_cast<std::ptrdiff_t>(
                                             criticalShare * static_cast<double>(scores.size()));
  std::ranges::nth_element(scores, quantile, std::greater{});
  return *quantile;
}

} // namespace moec
