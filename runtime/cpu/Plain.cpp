// Kernels over plain float weights: the exact model, routers and pinned neurons.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/Plain.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/ExpertGroups.h"
#include "runtime/cpu/Floats-inl.h"
#include "runtime/cpu/Prefetch.h"

#include <oneapi/dnnl/dnnl.h>

HWY_BEFORE_NAMESPACE();
namespace moert::cpu::HWY_NAMESPACE {
namespace {

/// oneDNN chooses its kernel, and so its rounding, by shape. It is therefore always given this many
/// rows, whatever the batch.
constexpr size_t kTileRows = 64;
constexpr size_t kTileOutputs = 128;
/// Below this many outputs (a router), packing a tile costs more than oneDNN saves.
constexpr size_t kMinTiledOutputs = 64;

/// The products of `x` with kCount rows that lie one after another.
template <size_t kCount, class T>
HWY_INLINE void dotRows(const T *rows, size_t size, const float *x, float *dots) {
  Floats sums[kCount];
  MOE_UNROLLED
  for (Floats &sum : sums)
    sum = hn::Zero(kF32);
  forVectors(size, [&](size_t i, size_t count) HWY_ATTR {
    const Floats values = load(x + i, count);
    MOE_UNROLLED
    for (size_t row = 0; row < kCount; ++row)
      sums[row] = hn::MulAdd(load(rows + row * size + i, count), values, sums[row]);
  });
  MOE_UNROLLED
  for (size_t row = 0; row < kCount; ++row)
    dots[row] = hn::ReduceSum(kF32, sums[row]);
}

/// Multiplies rows by up to kTileOutputs rows of weights.
class Product {
public:
  Product(const Launch &launch, Worker &worker, size_t inputs, size_t outputs)
      : worker(worker), inputs(inputs),
        tiled(launch.phase == Phase::Prefill && outputs >= kMinTiledOutputs),
        left(worker.scratch<float>(kTileRows * inputs)),
        right(worker.scratch<float>(kTileOutputs * inputs)),
        results(worker.scratch<float>(kTileRows * kTileOutputs)) {}

  /// `input(i)` is row i, and `use(i, results)` takes its products.
  template <class T, class Input, class Use>
  HWY_INLINE void run(const T *weights, size_t outputs, size_t rows, const Input &input,
                      const Use &use) {
    if (!tiled) {
      for (size_t row = 0; row < rows; ++row) {
        dotAll(weights, outputs, input(row));
        use(row, results);
      }
      return;
    }
    if (rows > 0)
      forVectors(outputs * inputs, [&](size_t i, size_t count) HWY_ATTR {
        store(load(weights + i, count), right + i, count);
      });
    for (size_t first = 0; first < rows; first += kTileRows) {
      const size_t count = std::min(kTileRows, rows - first);
      for (size_t row = 0; row < count; ++row)
        std::copy_n(input(first + row), inputs, left + row * inputs);
      std::fill(left + count * inputs, left + kTileRows * inputs, 0.0F);
      multiplyTile(outputs);
      for (size_t row = 0; row < count; ++row)
        use(first + row, results + row * kTileOutputs);
    }
  }

private:
  template <class T>
  HWY_NOINLINE void dotAll(const T *weights, size_t outputs, const float *x) {
    constexpr size_t kTogether = 8;
    size_t output = 0;
    for (; output + kTogether <= outputs; output += kTogether)
      dotRows<kTogether>(weights + output * inputs, inputs, x, results + output);
    for (; output < outputs; ++output)
      dotRows<1>(weights + output * inputs, inputs, x, results + output);
  }

  void multiplyTile(size_t outputs) {
    const auto depth = static_cast<dnnl_dim_t>(inputs);
    if (dnnl_sgemm('N', 'T', kTileRows, static_cast<dnnl_dim_t>(outputs), depth, 1, left, depth,
                   right, depth, 0, results, kTileOutputs) != dnnl_success)
      worker.failure = "oneDNN could not multiply two matrices; the machine may be out of memory";
  }

  Worker &worker;
  size_t inputs;
  bool tiled;
  float *left, *right, *results;
};

void linear(const Launch &launch, Worker &worker) {
  constexpr size_t kItemRows = 4 * kTileRows;
  const size_t width = launch.params.width;
  const size_t outputs = launch.params.outputs;
  const size_t rowItems = divideUp(launch.rowCount(), kItemRows);
  const size_t itemOutputs = outputs < kMinTiledOutputs ? 8 : kTileOutputs;
  const size_t heads = headCount(launch.params), tiles = divideUp(outputs, itemOutputs);
  Product product(launch, worker, width, outputs);
  withElements(launch.params.element, launch.operands[1], [&](const auto *matrix) HWY_ATTR {
    for (auto [item, end] = worker.share(heads * tiles * rowItems); item < end; ++item) {
      const size_t head = item / rowItems / tiles;
      const size_t first = item / rowItems % tiles * itemOutputs;
      const size_t count = std::min(itemOutputs, outputs - first);
      const size_t top = item % rowItems * kItemRows;
      product.run(
          matrix + (head * outputs + first) * width, count,
          std::min(kItemRows, launch.rowCount() - top),
          [&](size_t row) {
            return launch.operand<float>(0) + ((top + row) * heads + head) * width;
          },
          [&](size_t row, const float *results) {
            std::copy_n(results, count,
                        launch.operand<float>(2) + ((top + row) * heads + head) * outputs + first);
          });
    }
  });
}

/// Activation, on vectors.
HWY_INLINE Floats glu(Activation activation, Floats a, Floats u) {
  if (activation.clamps()) {
    const Floats limit = hn::Set(kF32, activation.limit);
    a = hn::Min(a, limit);
    u = hn::Clamp(u, hn::Neg(limit), limit) + hn::Set(kF32, 1);
  }
  return a * sigmoid(a * hn::Set(kF32, activation.slope())) * u;
}

/// Leaves the activation of each route in the workspace, where calibration reads it too.
void expertsGateUp(const Launch &launch, Worker &worker, const ExpertGroups &groups) {
  const size_t width = launch.params.width;
  const size_t neurons = launch.params.neurons;
  const size_t tiles = divideUp(neurons, kTileOutputs);
  Product product(launch, worker, width, neurons);
  withElements(launch.params.element, launch.operands[2], [&](const auto *gateUp) HWY_ATTR {
    worker.forEach(launch.params.experts * tiles, [&](size_t item) HWY_ATTR {
      const auto group = groups.of(item / tiles);
      const size_t first = item % tiles * kTileOutputs;
      const size_t size = std::min(kTileOutputs, neurons - first);
      const auto *gate = gateUp + (item / tiles * 2 * neurons + first) * width;
      const auto x = [&](size_t i) {
        return launch.operand<float>(0) + group[i] / launch.params.top * width;
      };
      const auto h = [&](size_t i) {
        return launch.operand<float>(4) + group[i] * neurons + first;
      };
      product.run(gate, size, group.size(), x,
                  [&](size_t i, const float *a) { std::copy_n(a, size, h(i)); });
      product.run(gate + neurons * width, size, group.size(), x,
                  [&](size_t i, const float *u) HWY_ATTR {
                    forVectors(size, [&](size_t n, size_t count) HWY_ATTR {
                      Floats a = load(h(i) + n, count), up = load(u + n, count);
                      if (launch.activation().clamps()) {
                        const float *bias =
                            launch.operand<float>(6) + item / tiles * 2 * neurons + first + n;
                        a += load(bias, count);
                        up += load(bias + neurons, count);
                      }
                      store(glu(launch.activation(), a, up), h(i) + n, count);
                    });
                  });
    });
  });
}

/// A thread owns some columns of the result, and adds the experts to them in rising order.
void expertsDown(const Launch &launch, Worker &worker, const ExpertGroups &groups) {
  const size_t width = launch.params.width;
  const size_t neurons = launch.params.neurons;
  Product product(launch, worker, neurons, width);
  withElements(launch.params.element, launch.operands[3], [&](const auto *down) HWY_ATTR {
    worker.forEach(divideUp(width, kTileOutputs), [&](size_t item) HWY_ATTR {
      const size_t first = item * kTileOutputs;
      const size_t size = std::min(kTileOutputs, width - first);
      float *y = launch.operand<float>(5) + first;
      for (size_t row = 0; row < launch.rowCount(); ++row)
        std::fill_n(y + row * width, size, 0.0F);
      for (size_t expert = 0; expert < launch.params.experts; ++expert) {
        const auto group = groups.of(expert);
        product.run(
            down + (expert * width + first) * neurons, size, group.size(),
            [&](size_t i) { return launch.operand<float>(4) + group[i] * neurons; },
            [&](size_t i, const float *results) HWY_ATTR {
              addScaledRow(results, size, launch.operand<Route>(1)[group[i]].gate,
                           y + group[i] / launch.params.top * width);
            });
      }
    });
  });
}

void experts(const Launch &launch, Worker &worker) {
  const ExpertGroups groups(launch, launch.operand<Route>(1), worker);
  const Bytes scratchUsed = worker.scratchUsed;
  expertsGateUp(launch, worker, groups);
  worker.scratchUsed = scratchUsed;
  worker.barrier();
  expertsDown(launch, worker, groups);
}

void pinnedGlu(const Launch &launch, Worker &worker) {
  const size_t width = launch.params.width;
  const size_t top = launch.params.top;
  const PinnedLayout layout{launch.params.neurons, width, launch.activation().clamps()};
  const std::span owners(launch.operand<const std::int32_t>(2), layout.count);
  struct Active {
    const hwy::bfloat16_t *rows;
    float gate;
    std::uint32_t neuron;
  };
  auto *active = worker.scratch<Active>(layout.count);
  for (auto [row, end] = worker.share(launch.rowCount()); row < end; ++row) {
    size_t count = 0;
    for (const Route &route : std::span(launch.operand<Route>(1) + row * top, top))
      for (const std::int32_t &owner : std::ranges::equal_range(owners, route.expert))
        if (count < layout.count) // Routes of NaN logits can repeat an expert.
          active[count++] = {reinterpret_cast<const hwy::bfloat16_t *>(
                                 launch.operands[2] + layout.rowOffset(&owner - owners.data())),
                             route.gate, static_cast<std::uint32_t>(&owner - owners.data())};

    float *y = launch.operand<float>(3) + row * width;
    std::fill_n(y, width, 0.0F);
    for (size_t i = 0; i < count; ++i) {
      if (launch.phase == Phase::Decode && i + 1 < count)
        prefetchBytes(active[i + 1].rows, NeuronRows * width * sizeof(hwy::bfloat16_t));
      float au[2];
      dotRows<2>(active[i].rows, width, launch.operand<float>(0) + row * width, au);
      for (const NeuronRow which : {GateRow, UpRow})
        if (layout.biased)
          au[which] += *reinterpret_cast<const float *>(launch.operands[2] +
                                                        layout.biasOffset(active[i].neuron, which));
      const float h = hn::GetLane(
          glu(launch.activation(), hn::Set(kF32, au[GateRow]), hn::Set(kF32, au[UpRow])));
      addScaledRow(active[i].rows + DownRow * width, width, h * active[i].gate, y);
    }
  }
}

} // namespace
} // namespace moert::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace moert::cpu {
MOE_EXPORT_KERNEL(linear)
MOE_EXPORT_KERNEL(experts)
MOE_EXPORT_KERNEL(pinnedGlu)
} // namespace moert::cpu
#endif
