// What kernels work out from a token's position, in the same code on the CPU and on a GPU.
#pragma once

#include "runtime/plan/Launch.h"

#include <cmath>

namespace moert {

/// YaRN: the frequency of a pair, slowed by `stretch` for as far as the pair is up the ramp.
MOE_INLINE float stretched(const ParamsT &params, size_t pair, float frequency) {
  if (params.stretch == 1)
    return frequency;
  const float along =
      (static_cast<float>(pair) - params.rampStart) / (params.rampEnd - params.rampStart);
  const float ramp = fminf(fmaxf(along, 0), 1);
  return frequency / params.stretch * ramp + frequency * (1 - ramp);
}

/// The first position that a token attends to.
MOE_INLINE std::uint32_t windowStart(const ParamsT &params, std::uint32_t position) {
  return params.window == 0 || position < params.window ? 0 : position + 1 - params.window;
}

} // namespace moert
