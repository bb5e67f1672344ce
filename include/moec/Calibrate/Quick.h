// The part of calibration that every compile does, once the weights are rounded.
#pragma once

#include "moec/Calibrate/Yardstick.h"

#include <optional>

namespace moec {

/// The arbitration with this mean critical share, or else the fastest that meets the preset, whose
/// KLs it reports on standard error. Both take the model to run on a CPU.
Arbitration arbitrateQuickly(const ModelIR &split, const MappedWeights &weights,
                             std::span<const std::uint32_t> heldOut, const Preset &preset,
                             std::optional<double> criticalShare,
                             const std::function<Yardstick()> &yardstick);

} // namespace moec
