// Measuring a split model's profile.
#pragma once

#include "moec/Calibrate/Journal.h"
#include "moec/Calibrate/Profile.h"
#include "moec/Calibrate/Trial.h"

namespace moec {

/// Runs the model once with every neuron refined, and once for each layer without its residual.
Profile probeLayers(const ModelIR &model, const MappedWeights &weights, Passages passages,
                    Journal &journal);

} // namespace moec
