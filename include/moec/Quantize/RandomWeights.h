// Weights that come from no checkpoint, for measuring speed.
#pragma once

#include "moec/Quantize/WeightsFile.h"

namespace moec {

/// Writes seeded random codes, with scales under which activations keep a size of about 1 and
/// routes spread over the experts. `plan` is an unfused one of the model, whose plain weights are
/// bfloat16.
void writeRandomWeights(std::span<const Weight> weights, const moert::PlanT &plan,
                        WeightsFile &file);

} // namespace moec
