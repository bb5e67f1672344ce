// The states of Convolve and DeltaRule, which stand for all the earlier tokens of a sequence.
#pragma once

#include "runtime/plan/Launch.h"

#include <cmath>

namespace moert {

inline constexpr size_t kMaxTaps = 16;

/// Convolve's state is a ring of inputs, [sequence][position % taps][width].
MOE_INLINE float *pastInputs(const Launch &launch, size_t sequence, size_t position) {
  const size_t taps = launch.params.taps;
  return launch.operand<float>(3) + (sequence * taps + position % taps) * launch.params.width;
}

/// What DeltaRule needs for one head of one row.
struct DeltaHead {
  const float *q, *k, *v;
  float *y;
  /// [headSize][outputs], within [sequence][head].
  float *state;
  float decay, rate;
  bool restarts;

  MOE_INLINE DeltaHead(const Launch &launch, size_t row, size_t head) {
    const ParamsT &params = launch.params;
    const BatchRow token = launch.batch->rows()[row];
    const size_t keys = size_t{params.kvHeads} * params.headSize, slot = row * params.heads + head;
    const float *x =
        launch.operand<float>(0) + row * (2 * keys + size_t{params.heads} * params.outputs);
    q = x + head / (params.heads / params.kvHeads) * params.headSize;
    k = q + keys;
    v = x + 2 * keys + head * params.outputs;
    y = launch.operand<float>(5) + slot * params.outputs;
    state = launch.operand<float>(6) +
            (size_t{token.sequence} * params.heads + head) * params.headSize * params.outputs;
    const float a = launch.operand<float>(2)[slot] + launch.operand<float>(4)[head];
    const float softplus = fmaxf(a, 0) + log1pf(expf(-fabsf(a)));
    decay = expf(-expf(launch.operand<float>(3)[head]) * softplus);
    rate = 1 / (1 + expf(-launch.operand<float>(1)[slot]));
    restarts = token.position == 0;
  }
};

/// The factor that gives a query or a key, with this sum of squares, a length of 1.
MOE_INLINE float unitFactor(const ParamsT &params, float squares) {
  return 1 / sqrtf(squares + params.epsilon);
}

} // namespace moert
