// The kernels in which each element of a row stands alone.
#pragma once

#include "runtime/device/kernels/Floats.h"
#include "runtime/device/kernels/Tasks.h"

namespace moert::MOE_GPU {

/// Calls Op::apply(launch, row, i) for each i below Op::width(params).
template <class Op>
struct Elementwise : TaskKernel {
  static constexpr unsigned kPartElements = 4 * kThreads;

  static MOE_INLINE size_t parts(const ParamsT &params) {
    return divideUp(Op::width(params), kPartElements);
  }
  static MOE_DEVICE void run(const Launch &launch, size_t row, unsigned part, Shared &) {
    const unsigned end = least(Op::width(launch.params), (part + 1) * kPartElements);
    for (unsigned i = part * kPartElements + threadIndex(); i < end; i += kThreads)
      Op::apply(launch, row, i);
  }
};

struct OverWidth {
  static MOE_INLINE size_t width(const ParamsT &params) { return params.width; }

  static MOE_DEVICE float &at(const Launch &launch, size_t operand, size_t row, unsigned i) {
    return rowOf<float>(launch, operand, row, launch.params.width)[i];
  }
};

struct CopyOp {
  static MOE_INLINE size_t width(const ParamsT &params) {
    return params.width / sizeof(std::uint32_t);
  }
  static MOE_DEVICE void apply(const Launch &launch, size_t row, unsigned i) {
    const size_t word = row * width(launch.params) + i;
    launch.operand<std::uint32_t>(1)[word] = loadFresh(launch.operand<std::uint32_t>(0) + word);
  }
};

template <class T>
struct EmbedOp : OverWidth {
  static MOE_DEVICE void apply(const Launch &launch, size_t row, unsigned i) {
    const T *entry = rowOf<T>(launch, 0, launch.batch->rows()[row].token, launch.params.width);
    at(launch, 1, row, i) = launch.params.scale * widen(entry[i]);
  }
};

struct PickOp : OverWidth {
  static MOE_DEVICE void apply(const Launch &launch, size_t row, unsigned i) {
    at(launch, 1, row, i) = at(launch, 0, launch.batch->rows()[row].pick, i);
  }
};

struct ScaleOp : OverWidth {
  static MOE_DEVICE void apply(const Launch &launch, size_t row, unsigned i) {
    at(launch, 1, row, i) = launch.params.scale * at(launch, 0, row, i);
  }
};

/// Rounds twice, since the kernels are built without contraction.
struct AddOp : OverWidth {
  static MOE_DEVICE void apply(const Launch &launch, size_t row, unsigned i) {
    at(launch, 2, row, i) = at(launch, 0, row, i) + launch.params.scale * at(launch, 1, row, i);
  }
};

struct AnglesOp {
  static MOE_INLINE size_t width(const ParamsT &params) { return params.headSize / 2; }

  static MOE_DEVICE void apply(const Launch &launch, size_t row, unsigned i) {
    const unsigned size = launch.params.headSize;
    // The position multiplies any error here. So this rounds where the CPU does, and goes through
    // doubles, since a GPU's powf is some units in the last place off.
    const float exponent = static_cast<float>(2 * i) / static_cast<float>(size);
    const float frequency =
        1 / static_cast<float>(pow(double{launch.params.theta}, double{exponent}));
    const float angle = static_cast<float>(launch.batch->rows()[row].position) * frequency;
    float *y = rowOf<float>(launch, 0, row, size);
    y[i] = cosf(angle);
    y[size / 2 + i] = sinf(angle);
  }
};

struct RopeOp {
  static MOE_INLINE size_t width(const ParamsT &params) {
    return params.heads * params.headSize / 2;
  }
  static MOE_DEVICE void apply(const Launch &launch, size_t row, unsigned pair) {
    const unsigned size = launch.params.headSize, half = size / 2, i = pair % half;
    const size_t head = row * launch.params.heads + pair / half;
    const float *x = rowOf<float>(launch, 0, head, size);
    const float *angles = rowOf<float>(launch, 1, row, size);
    const float first = x[i], second = x[half + i], cosine = angles[i], sine = angles[half + i];
    float *y = rowOf<float>(launch, 2, head, size);
    y[i] = first * cosine - second * sine;
    y[half + i] = second * cosine + first * sine;
  }
};

template <class T>
struct AppendOp {
  static MOE_INLINE size_t width(const ParamsT &params) { return params.kvHeads * params.headSize; }

  static MOE_DEVICE void apply(const Launch &launch, size_t row, unsigned i) {
    const ParamsT &params = launch.params;
    const CacheLayout layout = launch.cache();
    const BatchRow token = launch.batch->rows()[row];
    T *head = launch.operand<T>(2) + layout.head(token.sequence, i / params.headSize);
    const unsigned dimension = i % params.headSize;
    narrow(rowOf<float>(launch, 0, row, width(params))[i],
           head[layout.key(token.position, dimension)]);
    narrow(rowOf<float>(launch, 1, row, width(params))[i],
           head[layout.value(token.position, dimension)]);
  }
};

} // namespace moert::MOE_GPU
