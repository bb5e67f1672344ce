// The kernels that carry a state from token to token. A thread owns some elements of the state, and
// takes them through all rows in order, so the whole batch is one tile.
#pragma once

#include "runtime/device/kernels/Floats.h"
#include "runtime/device/kernels/Tasks.h"
#include "runtime/plan/Recurrence.h"

namespace moert::MOE_GPU {

struct RecurrentKernel : TaskKernel {
  static constexpr unsigned kTileRows = 1U << 30;
};

/// A thread takes a channel.
struct ConvolveKernel : RecurrentKernel {
  static MOE_INLINE size_t parts(const ParamsT &params) { return divideUp(params.width, kThreads); }

  static MOE_DEVICE void run(const Launch &launch, size_t, unsigned part, Shared &) {
    const unsigned width = launch.params.width, taps = launch.params.taps;
    const unsigned channel = part * kThreads + threadIndex();
    if (channel >= width)
      return;
    const float *weights = rowOf<float>(launch, 1, channel, taps);
    for (size_t row = 0; row < launch.rowCount(); ++row) {
      const BatchRow token = launch.batch->rows()[row];
      pastInputs(launch, token.sequence, token.position)[channel] =
          rowOf<float>(launch, 0, row, width)[channel];
      float sum = 0;
      for (unsigned ago = 0; ago < taps && ago <= token.position; ++ago)
        sum = multiplyAdd(weights[taps - 1 - ago],
                          pastInputs(launch, token.sequence, token.position - ago)[channel], sum);
      rowOf<float>(launch, 2, row, width)[channel] = sum * sigmoid(sum);
    }
  }
};

/// A part is 32 columns of one head's state, one a member. The warps share out its rows.
struct DeltaRuleKernel : RecurrentKernel {
  struct Shared {
    WarpShares<float, kWarpThreads> recalled, keySquares, querySquares, y;
  };

  static MOE_INLINE size_t parts(const ParamsT &params) {
    return params.heads * divideUp(params.outputs, kWarpThreads);
  }

  static MOE_DEVICE void run(const Launch &launch, size_t, unsigned part, Shared &shared) {
    const ParamsT &params = launch.params;
    const unsigned output = part / params.heads * kWarpThreads + member();
    const unsigned keys = output < params.outputs ? params.headSize : 0;
    for (size_t row = 0; row < launch.rowCount(); ++row) {
      const DeltaHead head(launch, row, part % params.heads);
      const auto kept = [&](unsigned key) {
        return head.restarts ? 0.0F : head.state[key * params.outputs + output] * head.decay;
      };
      float recalled = 0, keySquares = 0, querySquares = 0;
      for (unsigned key = warpIndex(); key < keys; key += kWarps) {
        recalled = multiplyAdd(kept(key), head.k[key], recalled);
        keySquares = multiplyAdd(head.k[key], head.k[key], keySquares);
        querySquares = multiplyAdd(head.q[key], head.q[key], querySquares);
      }
      shared.recalled.mine(member()) = recalled;
      shared.keySquares.mine(member()) = keySquares;
      shared.querySquares.mine(member()) = querySquares;
      syncBlock();

      const float keyFactor = unitFactor(params, shared.keySquares.total(member()));
      const float queryFactor =
          unitFactor(params, shared.querySquares.total(member())) * params.scale;
      const float change = (head.v[least(output, params.outputs - 1)] -
                            shared.recalled.total(member()) * keyFactor) *
                           head.rate * keyFactor;
      float y = 0;
      for (unsigned key = warpIndex(); key < keys; key += kWarps) {
        const float next = multiplyAdd(head.k[key], change, kept(key));
        head.state[key * params.outputs + output] = next;
        y = multiplyAdd(next, head.q[key], y);
      }
      shared.y.mine(member()) = y;
      syncBlock();
      if (warpIndex() == 0 && keys > 0)
        head.y[output] = shared.y.total(member()) * queryFactor;
    }
  }
};

} // namespace moert::MOE_GPU
