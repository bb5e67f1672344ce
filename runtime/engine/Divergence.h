// How far a model's predictions are from a reference's, over many positions.
#pragma once

#include "runtime/tokenizer/Token.h"

#include <cmath>
#include <span>
#include <vector>

namespace moert {

class Divergence {
public:
  /// Both sides' logits at one position, and the token that truly follows. Returns their KL.
  double add(std::span<const float> reference, std::span<const float> logits, Token next);

  size_t positions() const { return count; }
  /// The mean of KL(reference || model), in nats.
  double kl() const { return mean(klSum); }
  /// Takes positions to be independent.
  double klStandardError() const;
  double perplexity() const { return std::exp(mean(surprise)); }
  double referencePerplexity() const { return std::exp(mean(referenceSurprise)); }
  /// The share of positions where both find the same token likeliest.
  double sameTop1() const { return mean(static_cast<double>(sameTop)); }

private:
  double mean(double sum) const { return sum / static_cast<double>(count); }

  size_t count = 0, sameTop = 0;
  double klSum = 0, klSquares = 0, surprise = 0, referenceSurprise = 0;
  std::vector<float> weights;
};

} // namespace moert
