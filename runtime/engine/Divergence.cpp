// KL from logits, with no logarithm for each token of the vocabulary.
#include "runtime/engine/Divergence.h"

#include "runtime/engine/Softmax.h"

#include <algorithm>

namespace moert {
namespace {

struct Distribution {
  Token top;
  double weightSum;
  /// A logit less this is a log probability.
  double logNormaliser;
};

Distribution distributionOf(std::span<const float> logits, std::span<float> weights) {
  const float largest = largestLogit(logits);
  const double sum = exponentiate(logits, largest, 1, weights);
  return {static_cast<Token>(std::ranges::find(logits, largest) - logits.begin()), sum,
          largest + std::log(sum)};
}

} // namespace

double Divergence::add(std::span<const float> reference, std::span<const float> logits,
                       Token next) {
  weights.resize(logits.size());
  const Distribution given = distributionOf(logits, weights);
  const Distribution truth = distributionOf(reference, weights);
  double gap = 0;
  for (size_t i = 0; i < logits.size(); ++i)
    gap += weights[i] * (static_cast<double>(reference[i]) - logits[i]);
  // Rounding can take the KL of nearly equal logits just below 0.
  const double kl =
      std::max(0.0, gap / truth.weightSum - (truth.logNormaliser - given.logNormaliser));

  ++count;
  sameTop += given.top == truth.top;
  klSum += kl;
  klSquares += kl * kl;
  surprise += given.logNormaliser - logits[next];
  referenceSurprise += truth.logNormaliser - reference[next];
  return kl;
}

double Divergence::klStandardError() const {
  if (count < 2)
    return 0;
  return std::sqrt(std::max(0.0, mean(klSquares) - kl() * kl()) / static_cast<double>(count - 1));
}

} // namespace moert
