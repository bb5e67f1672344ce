// The kernels that carry a state from token to token. A thread owns some columns of the state, and
// takes them through all rows in order.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/Recurrent.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/Floats-inl.h"
#include "runtime/plan/Recurrence.h"

HWY_BEFORE_NAMESPACE();
namespace moert::cpu::HWY_NAMESPACE {
namespace {

void convolve(const Launch &launch, Worker &worker) {
  constexpr size_t kChannels = 256;
  const size_t width = launch.params.width, taps = launch.params.taps;
  // [tokens ago][channel].
  auto *weights = worker.scratch<float>(taps * kChannels);
  for (auto [item, end] = worker.share(divideUp(width, kChannels)); item < end; ++item) {
    const size_t first = item * kChannels, size = std::min(kChannels, width - first);
    for (size_t ago = 0; ago < taps; ++ago)
      for (size_t i = 0; i < size; ++i)
        weights[ago * kChannels + i] = launch.operand<float>(1)[(first + i + 1) * taps - 1 - ago];
    for (size_t row = 0; row < launch.rowCount(); ++row) {
      const BatchRow &token = launch.batch->rows()[row];
      std::copy_n(launch.operand<float>(0) + row * width + first, size,
                  pastInputs(launch, token.sequence, token.position) + first);
      const size_t reach = std::min(taps, size_t{token.position} + 1);
      const float *inputs[kMaxTaps];
      for (size_t ago = 0; ago < reach; ++ago)
        inputs[ago] = pastInputs(launch, token.sequence, token.position - ago) + first;
      forVectors(size, [&](size_t i, size_t count) HWY_ATTR {
        Floats sum = hn::Zero(kF32);
        for (size_t ago = 0; ago < reach; ++ago)
          sum = hn::MulAdd(load(weights + ago * kChannels + i, count), load(inputs[ago] + i, count),
                           sum);
        store(sum * sigmoid(sum), launch.operand<float>(2) + row * width + first + i, count);
      });
    }
  }
}

/// Takes kVectors vectors of `count` columns each, from column `first`, through one token.
template <size_t kVectors>
HWY_INLINE void updateColumns(const DeltaHead &head, const ParamsT &params, float keyFactor,
                              float queryFactor, size_t first, size_t count) {
  const auto state = [&](size_t key, size_t v) {
    return head.state + key * params.outputs + first + v * kLanes;
  };
  Floats changes[kVectors], sums[kVectors];
  MOE_UNROLLED
  for (size_t v = 0; v < kVectors; ++v)
    changes[v] = sums[v] = hn::Zero(kF32);
  for (size_t key = 0; key < params.headSize; ++key) {
    MOE_UNROLLED
    for (size_t v = 0; v < kVectors; ++v)
      changes[v] = hn::MulAdd(load(state(key, v), count), hn::Set(kF32, head.k[key]), changes[v]);
  }
  MOE_UNROLLED
  for (size_t v = 0; v < kVectors; ++v) {
    const Floats recalled = changes[v] * hn::Set(kF32, head.decay * keyFactor);
    changes[v] = (load(head.v + first + v * kLanes, count) - recalled) *
                 hn::Set(kF32, head.rate * keyFactor);
  }
  const Floats decay = hn::Set(kF32, head.decay);
  for (size_t key = 0; key < params.headSize; ++key) {
    const Floats k = hn::Set(kF32, head.k[key]), q = hn::Set(kF32, head.q[key]);
    MOE_UNROLLED
    for (size_t v = 0; v < kVectors; ++v) {
      const Floats next = hn::MulAdd(k, changes[v], load(state(key, v), count) * decay);
      store(next, state(key, v), count);
      sums[v] = hn::MulAdd(next, q, sums[v]);
    }
  }
  MOE_UNROLLED
  for (size_t v = 0; v < kVectors; ++v)
    store(sums[v] * hn::Set(kF32, queryFactor), head.y + first + v * kLanes, count);
}

void deltaRule(const Launch &launch, Worker &worker) {
  constexpr size_t kVectors = 4;
  const ParamsT &params = launch.params;
  for (auto [index, end] = worker.share(params.heads); index < end; ++index)
    for (size_t row = 0; row < launch.rowCount(); ++row) {
      const DeltaHead head(launch, row, index);
      if (head.restarts)
        std::fill_n(head.state, size_t{params.headSize} * params.outputs, 0.0F);
      const float keyFactor = unitFactor(params, sumOfSquares(head.k, params.headSize));
      const float queryFactor =
          unitFactor(params, sumOfSquares(head.q, params.headSize)) * params.scale;
      size_t first = 0;
      for (; first + kVectors * kLanes <= params.outputs; first += kVectors * kLanes)
        updateColumns<kVectors>(head, params, keyFactor, queryFactor, first, kLanes);
      for (; first < params.outputs; first += kLanes)
        updateColumns<1>(head, params, keyFactor, queryFactor, first, params.outputs - first);
    }
}

} // namespace
} // namespace moert::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace moert::cpu {
MOE_EXPORT_KERNEL(convolve)
MOE_EXPORT_KERNEL(deltaRule)
} // namespace moert::cpu
#endif
