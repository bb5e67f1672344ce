// The small kernels, which work on one row at a time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/Rows.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/Floats-inl.h"
#include "runtime/plan/Arbitrate.h"
#include "runtime/plan/Gating.h"
#include "runtime/plan/Positions.h"

#include <cstring>

HWY_BEFORE_NAMESPACE();
namespace moert::cpu::HWY_NAMESPACE {
namespace {

void copy(const Launch &launch, Worker &worker) {
  const auto [begin, end] = worker.share(launch.rowCount());
  const size_t width = launch.params.width;
  std::memcpy(launch.operands[1] + begin * width, launch.operands[0] + begin * width,
              (end - begin) * width);
}

template <class T>
HWY_INLINE void scaleRow(const T *x, size_t size, float factor, float *y) {
  forVectors(size, [&](size_t i, size_t count) HWY_ATTR {
    store(load(x + i, count) * hn::Set(kF32, factor), y + i, count);
  });
}

void embed(const Launch &launch, Worker &worker) {
  const size_t width = launch.params.width;
  withElements(launch.params.element, launch.operands[0], [&](const auto *table) HWY_ATTR {
    for (auto [row, end] = worker.share(launch.rowCount()); row < end; ++row)
      scaleRow(table + launch.batch->rows()[row].token * width, width, launch.params.scale,
               launch.operand<float>(1) + row * width);
  });
}

void pick(const Launch &launch, Worker &worker) {
  const size_t width = launch.params.width;
  for (auto [row, end] = worker.share(launch.rowCount()); row < end; ++row)
    std::copy_n(launch.operand<float>(0) + launch.batch->rows()[row].pick * width, width,
                launch.operand<float>(1) + row * width);
}

void scale(const Launch &launch, Worker &worker) {
  const auto [begin, end] = worker.share(launch.rowCount());
  const size_t width = launch.params.width;
  scaleRow(launch.operand<float>(0) + begin * width, (end - begin) * width, launch.params.scale,
           launch.operand<float>(1) + begin * width);
}

void add(const Launch &launch, Worker &worker) {
  const auto [begin, end] = worker.share(launch.rowCount());
  const size_t first = begin * launch.params.width;
  const float *a = launch.operand<float>(0) + first;
  const float *b = launch.operand<float>(1) + first;
  float *y = launch.operand<float>(2) + first;
  const Floats factor = hn::Set(kF32, launch.params.scale);
  forVectors((end - begin) * launch.params.width, [&](size_t i, size_t count) HWY_ATTR {
    store(load(a + i, count) + load(b + i, count) * factor, y + i, count);
  });
}

Range shareOfHeads(const Launch &launch, const Worker &worker) {
  return worker.share(launch.rowCount() * headCount(launch.params));
}

void slice(const Launch &launch, Worker &worker) {
  const ParamsT &params = launch.params;
  for (auto [row, end] = shareOfHeads(launch, worker); row < end; ++row)
    std::copy_n(launch.operand<float>(0) + row * params.width + params.first, params.outputs,
                launch.operand<float>(1) + row * params.outputs);
}

void join(const Launch &launch, Worker &worker) {
  const size_t left = launch.params.width, right = launch.params.outputs;
  for (auto [row, end] = shareOfHeads(launch, worker); row < end; ++row) {
    float *y = launch.operand<float>(2) + row * (left + right);
    std::copy_n(launch.operand<float>(0) + row * left, left, y);
    std::copy_n(launch.operand<float>(1) + row * right, right, y + left);
  }
}

void gate(const Launch &launch, Worker &worker) {
  const size_t width = launch.params.width, gates = launch.params.outputs;
  for (auto [row, end] = worker.share(launch.rowCount()); row < end; ++row) {
    const float *x = launch.operand<float>(0) + row * width;
    const float *g = launch.operand<float>(1) + row * gates;
    float *y = launch.operand<float>(2) + row * width;
    forVectors(width, [&](size_t i, size_t count) HWY_ATTR {
      const Floats a = gates == 1 ? hn::Set(kF32, *g) : load(g + i, count);
      const Floats open = sigmoid(a);
      store(load(x + i, count) * (launch.params.sigmoid ? open : a * open), y + i, count);
    });
  }
}

void bias(const Launch &launch, Worker &worker) {
  const size_t width = launch.params.width;
  for (auto [row, end] = worker.share(launch.rowCount()); row < end; ++row) {
    float *y = launch.operand<float>(2) + row * width;
    std::copy_n(launch.operand<float>(0) + row * width, width, y);
    addScaledRow(launch.operand<float>(1), width, 1, y);
  }
}

void expertBias(const Launch &launch, Worker &worker) {
  const size_t width = launch.params.width, top = launch.params.top;
  for (auto [row, end] = worker.share(launch.rowCount()); row < end; ++row) {
    float *y = launch.operand<float>(3) + row * width;
    std::copy_n(launch.operand<float>(0) + row * width, width, y);
    for (const Route &route : std::span(launch.operand<Route>(1) + row * top, top))
      addScaledRow(launch.operand<float>(2) + route.expert * width, width, route.gate, y);
  }
}

void rmsNorm(const Launch &launch, Worker &worker) {
  const size_t width = launch.params.width;
  for (auto [row, end] = shareOfHeads(launch, worker); row < end; ++row)
    normalise(launch.operand<float>(0) + row * width, launch.operand<float>(1), launch.params,
              launch.operand<float>(2) + row * width);
}

void angles(const Launch &launch, Worker &worker) {
  const size_t half = launch.params.headSize / 2;
  for (auto [row, end] = worker.share(launch.rowCount()); row < end; ++row) {
    float *y = launch.operand<float>(0) + row * 2 * half;
    const auto position = static_cast<float>(launch.batch->rows()[row].position);
    for (size_t i = 0; i < half; ++i) {
      const float exponent = static_cast<float>(i) / static_cast<float>(half);
      const float angle =
          position * stretched(launch.params, i, 1 / std::pow(launch.params.theta, exponent));
      y[i] = std::cos(angle) * launch.params.scale;
      y[half + i] = std::sin(angle) * launch.params.scale;
    }
  }
}

void rope(const Launch &launch, Worker &worker) {
  const size_t heads = launch.params.heads, size = launch.params.headSize;
  const size_t half = (launch.params.rotary > 0 ? launch.params.rotary : size) / 2;
  for (auto [row, end] = worker.share(launch.rowCount()); row < end; ++row) {
    const float *turn = launch.operand<float>(1) + row * 2 * half;
    for (size_t head = row * heads; head < (row + 1) * heads; ++head) {
      const float *x = launch.operand<float>(0) + head * size;
      float *y = launch.operand<float>(2) + head * size;
      std::copy(x + 2 * half, x + size, y + 2 * half);
      if (launch.params.interleaved) {
        for (size_t i = 0; i < half; ++i) {
          const float first = x[2 * i], second = x[2 * i + 1], cosine = turn[i],
                      sine = turn[half + i];
          y[2 * i] = first * cosine - second * sine;
          y[2 * i + 1] = second * cosine + first * sine;
        }
        continue;
      }
      forVectors(half, [&](size_t i, size_t count) HWY_ATTR {
        const Floats cosine = load(turn + i, count);
        const Floats sine = load(turn + half + i, count);
        const Floats first = load(x + i, count);
        const Floats second = load(x + half + i, count);
        store(first * cosine - second * sine, y + i, count);
        store(second * cosine + first * sine, y + half + i, count);
      });
    }
  }
}

/// Writes what each expert is chosen by.
void scoreExperts(const Launch &launch, const float *logits, float *scores) {
  const ParamsT &params = launch.params;
  forVectors(params.experts, [&](size_t i, size_t count) HWY_ATTR {
    const Floats own = load(logits + i, count);
    store(params.sigmoid ? sigmoid(own) + load(launch.operand<float>(2) + i, count) : own,
          scores + i, count);
  });
  if (params.groups <= 1)
    return;
  float groupScores[kMaxGroups];
  for (size_t group = 0; group < params.groups; ++group)
    groupScores[group] = groupScore(params, scores, group);
  for (size_t group = 0; group < params.groups; ++group)
    limitGroup(params, groupScores, group, scores);
}

void route(const Launch &launch, Worker &worker) {
  const size_t experts = launch.params.experts;
  const size_t top = launch.params.top;
  auto *left = worker.scratch<float>(experts);
  for (auto [row, end] = worker.share(launch.rowCount()); row < end; ++row) {
    const float *logits = launch.operand<float>(0) + row * experts;
    scoreExperts(launch, logits, left);
    const std::span routes(launch.operand<Route>(1) + row * top, top);
    for (Route &chosen : routes) {
      // The search ends on the last expert if a logit is NaN, so the route is valid regardless.
      float *best = std::find(left, left + experts - 1, largest(left, experts));
      chosen.expert = static_cast<std::int32_t>(best - left);
      *best = -INFINITY;
    }
    float allShares = 0;
    if (launch.params.unnormalised && !launch.params.sigmoid)
      for (const float logit : std::span(logits, experts))
        allShares += std::exp(logit - logits[routes[0].expert]);
    setGates(launch.params, logits, allShares, routes.data());
  }
}

void arbitrate(const Launch &launch, Worker &worker) {
  const auto [begin, end] = worker.share(launch.rowCount());
  for (unsigned rank = 0; rank < launch.params.top; ++rank)
    arbitrateRank(launch, rank, begin, end);
}

} // namespace
} // namespace moert::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace moert::cpu {
MOE_EXPORT_KERNEL(copy)
MOE_EXPORT_KERNEL(embed)
MOE_EXPORT_KERNEL(pick)
MOE_EXPORT_KERNEL(scale)
MOE_EXPORT_KERNEL(add)
MOE_EXPORT_KERNEL(slice)
MOE_EXPORT_KERNEL(join)
MOE_EXPORT_KERNEL(gate)
MOE_EXPORT_KERNEL(bias)
MOE_EXPORT_KERNEL(expertBias)
MOE_EXPORT_KERNEL(rmsNorm)
MOE_EXPORT_KERNEL(angles)
MOE_EXPORT_KERNEL(rope)
MOE_EXPORT_KERNEL(route)
MOE_EXPORT_KERNEL(arbitrate)
} // namespace moert::cpu
#endif
