// What each --quality but `exact` stands for.
#pragma once

#include "moec/IR/ModelIR.h"

namespace moec {

struct Preset {
  const char *name;
  /// The KL may be `multiple` times that of plain rounding in groups at `groupedBits`.
  double groupedBits, multiple;
  SplitOptions split;
};

/// From the most accurate to the fastest.
std::span<const Preset> presets();

/// Throws if there is none.
const Preset &presetNamed(std::string_view name);

} // namespace moec
