// The part of calibration that every compile does, once the weights are rounded.
#pragma once

#include "moec/Calibrate/Presets.h"

#include <optional>

namespace moec {

struct RoundedModel {
  const Checkpoint &checkpoint;
  const ModelIR &unsplit, &split;
  std::filesystem::path weightsFile;
};

/// The arbitration with this mean critical share, or else the fastest that meets the preset, whose
/// KLs it reports on standard error. Neither depends on the hardware.
Arbitration arbitrateQuickly(const RoundedModel &model, std::span<const std::uint32_t> heldOut,
                             const Preset &preset, std::optional<double> criticalShare);

} // namespace moec
