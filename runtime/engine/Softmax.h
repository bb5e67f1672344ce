// The two passes of a softmax over a whole vocabulary.
#pragma once

#include <span>

namespace moert {

/// Throws if a logit is NaN or the largest is infinite, so that no such result passes for an
/// answer.
float largestLogit(std::span<const float> logits);

/// Sets weights to exp((logits - largest) * scale), and returns their sum.
double exponentiate(std::span<const float> logits, float largest, float scale,
                    std::span<float> weights);

} // namespace moert
