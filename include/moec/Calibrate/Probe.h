// Measuring a split model's profile.
#pragma once

#include "moec/Calibrate/Journal.h"
#include "moec/Calibrate/Profile.h"
#include "moec/Calibrate/Trial.h"

namespace moec {

/// Runs the model once with every neuron refined, which `watch` sees, and once for each layer
/// without its residual. More layers than `mostProbes` are probed in so many bands; with none, each
/// β is 1.
Profile probeLayers(const ModelIR &model, const MappedWeights &weights, Passages passages,
                    Journal &journal, size_t mostProbes = SIZE_MAX,
                    const Trial::StandIn &watch = {});

} // namespace moec
