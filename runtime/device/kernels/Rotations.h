// The norm and the Hadamard rotations: a block takes a row, or one head of it.
#pragma once

#include "runtime/device/kernels/Int8.h"

namespace moert::MOE_GPU {

/// A row of operand 0, with zeros after it; if `kNorms`, through RmsNorm with the weight of
/// operand 1.
template <bool kNorms>
class InputRow {
public:
  MOE_DEVICE InputRow(const Launch &launch, size_t row, BlockReducer &reducer)
      : width(launch.params.width), x(rowOf<float>(launch, 0, row, width)),
        weight(launch.operand<float>(1)), shift(launch.params.shift) {
    if (!kNorms)
      return;
    float squares = 0;
    for (unsigned i = threadIndex(); i < width; i += TaskKernel::kThreads)
      squares = multiplyAdd(x[i], x[i], squares);
    factor = 1 / sqrtf(reducer.sum(squares) / static_cast<float>(width) + launch.params.epsilon);
  }

  MOE_DEVICE float operator[](unsigned i) const {
    return i >= width ? 0 : kNorms ? x[i] * factor * (weight[i] + shift) : x[i];
  }

private:
  unsigned width;
  const float *x, *weight;
  float shift, factor = 1;
};

struct RmsNormKernel : TaskKernel {
  using Shared = BlockReducer;

  static MOE_INLINE size_t parts(const ParamsT &params) { return headCount(params); }

  static MOE_DEVICE void run(const Launch &launch, size_t token, unsigned head, Shared &reducer) {
    const size_t row = token * headCount(launch.params) + head;
    const InputRow<true> x(launch, row, reducer);
    float *y = rowOf<float>(launch, 2, row, launch.params.width);
    for (unsigned i = threadIndex(); i < launch.params.width; i += kThreads)
      y[i] = x[i];
  }
};

/// A block transforms a span of a row at once, a quad a thread. A warp holds the smallest rotation
/// block, and the span the largest.
class Hadamard {
public:
  static constexpr unsigned kSpan = TaskKernel::kThreads * kQuad;
  static_assert(kWarpThreads * kQuad == kMinRotationBlock && kSpan == kMaxRotationBlock);

  static MOE_DEVICE unsigned firstOfThread(unsigned span) {
    return span * kSpan + threadIndex() * kQuad;
  }

  MOE_DEVICE Quad<float> transform(const Quad<float> &x, unsigned block) {
    const float a = x.at[0] + x.at[1], b = x.at[0] - x.at[1];
    const float c = x.at[2] + x.at[3], d = x.at[2] - x.at[3];
    Quad<float> own{{a + c, b + d, a - c, b - d}};
    for (unsigned mask = 1; mask < kWarpThreads; mask *= 2)
      for (float &value : own.at)
        value = shuffleXor(value, mask) + (member() & mask ? -value : value);

    quads[warpIndex()][member()] = own;
    syncBlock();
    const unsigned warps = block / kMinRotationBlock, first = warpIndex() / warps * warps;
    const float norm = 1 / sqrtf(static_cast<float>(block));
    Quad<float> y{};
    for (unsigned other = 0; other < warps; ++other) {
      const float factor = popCount(other & warpIndex()) % 2 == 0 ? norm : -norm;
      const Quad<float> theirs = quads[first + other][member()];
      for (unsigned i = 0; i < kQuad; ++i)
        y.at[i] = multiplyAdd(factor, theirs.at[i], y.at[i]);
    }
    syncBlock();
    return y;
  }

private:
  Quad<float> quads[kWarps][kWarpThreads];
};

template <bool kNorms>
struct RotateKernel : TaskKernel {
  struct Shared {
    Hadamard hadamard;
    BlockReducer reducer;
  };

  static MOE_INLINE size_t parts(const ParamsT &params) { return headCount(params); }

  static MOE_DEVICE void run(const Launch &launch, size_t token, unsigned head, Shared &shared) {
    const size_t row = token * headCount(launch.params) + head;
    const InputRow<kNorms> x(launch, row, shared.reducer);
    const RotatedRow q(launch, kNorms ? 2 : 1, row);
    const auto rotate = [&](unsigned span) {
      Quad<float> quad;
      for (unsigned i = 0, index = Hadamard::firstOfThread(span); i < kQuad; ++i, ++index)
        quad.at[i] = x[index] * rotationSign(index);
      return shared.hadamard.transform(quad, rotationBlock(q.width));
    };

    const unsigned spans = divideUp(q.width, Hadamard::kSpan);
    Quad<float> last{};
    float peak = 0, energy = 0;
    for (unsigned span = 0; span < spans; ++span) {
      last = rotate(span);
      peak = fmaxf(peak, Int8Rounding::peakOf(last));
      for (const float value : last.at)
        energy = multiplyAdd(value, value, energy);
    }
    const Int8Rounding rounding(shared.reducer.max(peak));
    energy = shared.reducer.sum(energy);

    // The widest rows do not fit in shared memory, so all spans but the last are rotated again.
    int sum = 0;
    for (unsigned span = 0; span < spans; ++span) {
      const Quad<float> quad = span + 1 == spans ? last : rotate(span);
      if (const unsigned first = Hadamard::firstOfThread(span); first < q.width)
        *reinterpret_cast<std::uint32_t *>(q.values + first) = rounding.pack(quad, sum);
    }
    sum = shared.reducer.sum(sum);
    if (threadIndex() == 0) {
      // A maximum drops a NaN, which must still reach the logits to be seen.
      q.trailer().step = energy == energy ? rounding.step : energy;
      q.trailer().sum = sum;
      q.trailer().energy = energy;
    }
  }
};

struct UnrotateKernel : TaskKernel {
  using Shared = Hadamard;

  static MOE_INLINE size_t parts(const ParamsT &params) {
    return divideUp(params.width, Hadamard::kSpan);
  }
  static MOE_DEVICE void run(const Launch &launch, size_t row, unsigned span, Shared &hadamard) {
    const unsigned width = launch.params.width, padded = rotatedWidth(width);
    const unsigned first = Hadamard::firstOfThread(span);
    const float *x = rowOf<float>(launch, 0, row, padded);
    const Quad<float> quad = hadamard.transform(
        first < padded ? loadQuad(x + first) : Quad<float>{}, rotationBlock(width));
    float *y = rowOf<float>(launch, 1, row, width);
    for (unsigned i = 0; i < kQuad; ++i)
      if (first + i < width)
        y[first + i] = quad.at[i] * rotationSign(first + i);
  }
};

} // namespace moert::MOE_GPU
