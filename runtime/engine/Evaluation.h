// Scores a model against a reference on text, by the computation that generates text.
#pragma once

#include "runtime/engine/Divergence.h"
#include "runtime/engine/Model.h"

namespace moert {

/// The shortest window that has a position to score.
inline constexpr size_t kMinWindow = 3;

/// Takes consecutive whole windows of `text`. It prefills the first half of each, and scores the
/// positions from there to the last but one through the decode program, as llama-perplexity counts.
Divergence evaluate(Model &model, Model &reference, std::span<const Token> text, size_t window);

} // namespace moert
