// The yardstick of the presets: a plain grouped quantisation of the model, made on the fly.
#pragma once

#include "moec/Calibrate/Trial.h"
#include "moec/Quantize/CheckpointBinding.h"

namespace moec {

/// Rounds each group of 64 weights of a row to the nearest of evenly spaced levels, from the
/// group's least to its greatest. `bits` a weight include 32 for those two, and need not be whole.
void roundInGroups(std::span<float> row, double bits);

/// For a trial of the unsplit model: rounds the tensors that are rounded among `splitWeights`, one
/// matrix or expert at a time.
Trial::StandIn grouped(const Trial &trial, const CheckpointBinding &binding,
                       std::span<const Weight> splitWeights, double bits);

} // namespace moec
