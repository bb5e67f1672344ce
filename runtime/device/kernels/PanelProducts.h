// The kernels that stream panels of codes.
//
// A block takes a strip: half of each line of a panel, which is one 32-byte sector and 32 outputs.
// A column of a warp takes one word of the strip, and slices and warps share out the inputs, so
// that even a single token keeps many loads in flight.
#pragma once

#include "runtime/device/kernels/Int8.h"
#include "runtime/formats/SplitExperts.h"

namespace moert::MOE_GPU {

struct Strip {
  static constexpr unsigned kOutputs = kWarpThreads, kPerPanel = kPanelOutputs / kOutputs;

  unsigned panel, half;

  MOE_DEVICE explicit Strip(unsigned index) : panel(index / kPerPanel), half(index % kPerPanel) {}

  /// The output that sumSlices leaves this member with.
  MOE_DEVICE unsigned output() const {
    return panel * kPanelOutputs + slice() * kLineOutputs + half * kColumns + column();
  }

  /// Adds this member's share of the products with `blocks` blocks of inputs, as one of `warps`.
  template <class Code, unsigned kRows>
  MOE_DEVICE void multiply(const std::byte *codes, const InputOctet *const (&inputs)[kRows],
                           unsigned blocks, unsigned warps, int (&sums)[kRows][kSlices]) const {
    codes += (half * kColumns + column()) * sizeof(std::uint32_t);
    MOE_UNROLL(4)
    for (unsigned block = warpIndex() % warps * kSlices + slice(); block < blocks;
         block += warps * kSlices) {
      std::uint32_t planes[Code::kBits], levels[kCodesPerPack];
      for (unsigned plane = 0; plane < Code::kBits; ++plane)
        planes[plane] = load<std::uint32_t>(codes + (block * Code::kBits + plane) * kLineBytes);
      Code::unpack(WordOps{}, planes, levels);
      for (unsigned r = 0; r < kRows; ++r) {
        const auto x = load<InputOctet>(inputs[r] + block);
        for (unsigned g = 0; g < kSlices; ++g)
          sums[r][g] = dp4a(levels[2 * g + 1], x.high, dp4a(levels[2 * g], x.low, sums[r][g]));
      }
    }
  }
};

template <class Code, unsigned kRows>
struct PackedLinearKernel : TaskKernel {
  static constexpr unsigned kTileRows = kRows;
  static_assert(kRows <= kWarps, "a warp finishes each row");
  using Shared = WarpShares<int, kRows * Strip::kOutputs>;

  static MOE_INLINE size_t parts(const ParamsT &params) {
    return headCount(params) * divideUp(params.outputs, kPanelOutputs) * Strip::kPerPanel;
  }

  static MOE_DEVICE void run(const Launch &launch, size_t firstRow, unsigned part, Shared &dots) {
    const unsigned outputs = launch.params.outputs;
    const PackedMatrix matrix(outputs, launch.params.width, Code::kBits);
    const unsigned heads = headCount(launch.params), head = part % heads;
    const std::byte *weights = launch.operands[1] + head * matrix.bytes();
    const Strip strip(part / heads);
    const InputOctet *inputs[kRows];
    for (unsigned r = 0; r < kRows; ++r)
      inputs[r] = RotatedRow(launch, 0, rowInTile(launch, firstRow, r) * heads + head).octets();
    int sums[kRows][kSlices] = {};
    strip.multiply<Code>(weights + matrix.panelOffset(strip.panel), inputs,
                         matrix.inputs / kBlockInputs, kWarps, sums);
    MOE_UNROLL(kRows)
    for (unsigned r = 0; r < kRows; ++r)
      dots.mine(r * Strip::kOutputs + member()) = sumSlices(sums[r]);
    syncBlock();

    const size_t row = firstRow + warpIndex();
    if (warpIndex() < kRows && row < launch.rowCount() && strip.output() < outputs)
      rowOf<float>(launch, 2, row * heads + head, outputs)[strip.output()] =
          reinterpret_cast<const float *>(weights)[strip.output()] *
          RotatedRow(launch, 0, row * heads + head).product<Code>(dots.total(threadIndex()));
  }
};

/// The base's products for one neuron of a route; zeros if the route is absent.
struct BaseNeuron {
  size_t slot;
  unsigned index;
  float a = 0, u = 0, gateScale = 0, upScale = 0, reach = 0;

  /// In an operand of [top][a, u][N].
  MOE_DEVICE void storeProducts(const Launch &launch, size_t operand) const {
    rowOf<float>(launch, operand, 2 * slot, launch.split().neurons)[index] = a;
    rowOf<float>(launch, operand, 2 * slot + 1, launch.split().neurons)[index] = u;
  }
};

/// A part is a strip of one route's neurons. Half of the warps take gate, and half take up. The
/// first warp then calls `Finish::run(launch, neuron)`.
template <class Code, class Finish>
struct GateUpKernel : TaskKernel {
  static constexpr unsigned kRowWarps = kWarps / 2;
  using Shared = WarpShares<int, Strip::kOutputs>;

  static MOE_INLINE size_t parts(const ParamsT &params) {
    return params.top * SplitLayout(params.neurons, params.width).chunks() * Strip::kPerPanel;
  }

  static MOE_DEVICE void run(const Launch &launch, size_t row, unsigned part, Shared &dots) {
    const SplitLayout layout = launch.split();
    const unsigned strips = layout.chunks() * Strip::kPerPanel;
    const Strip strip(part % strips);
    const size_t slot = row * launch.params.top + part / strips;
    const Route route = launch.operand<Route>(1)[slot];
    const RotatedRow q(launch, 0, row);
    BaseNeuron neuron{slot, strip.output()};
    if (route.expert == Route::kAbsent) {
      if (warpIndex() == 0)
        Finish::run(launch, neuron);
      return;
    }

    const NeuronRow which = warpIndex() < kRowWarps ? GateRow : UpRow;
    const InputOctet *const inputs[] = {q.octets()};
    int sums[1][kSlices] = {};
    strip.multiply<Code>(launch.operands[3] + layout.gateUpOffset(route.expert, strip.panel, which),
                         inputs, layout.width / kBlockInputs, kRowWarps, sums);
    dots.mine(member()) = sumSlices(sums[0]);
    syncBlock();
    if (warpIndex() != 0)
      return;

    const float *scales = launch.operand<float>(2) + neuron.index;
    neuron.gateScale = scales[layout.scaleIndex(route.expert, GateRow)];
    neuron.upScale = scales[layout.scaleIndex(route.expert, UpRow)];
    neuron.reach = route.gate * scales[layout.scaleIndex(route.expert, DownRow)];
    neuron.a = neuron.gateScale * q.product<Code>(dots.total(member(), 0, kRowWarps));
    neuron.u = neuron.upScale * q.product<Code>(dots.total(member(), kRowWarps, kRowWarps));
    if (layout.biased) {
      neuron.a += scales[layout.scaleIndex(route.expert, GateRow) + layout.biasDistance()];
      neuron.u += scales[layout.scaleIndex(route.expert, UpRow) + layout.biasDistance()];
    }
    Finish::run(launch, neuron);
  }
};

/// Ends SplitRoute.
template <class Code>
struct SelectNeurons {
  static MOE_DEVICE void run(const Launch &launch, const BaseNeuron &neuron) {
    const auto [slot, index, a, u, gateScale, upScale, reach] = neuron;
    const size_t neurons = launch.split().neurons;
    const RotatedRow q(launch, 0, slot / launch.params.top);
    const Factors factors(launch.activation(), a, u);
    const NeuronScores scores =
        neuronScores(factors.a, factors.u, factors.s, reach, gateScale, upScale, q.trailer().energy,
                     Code::kLevelsPerRms, launch.activation().slope());
    neuron.storeProducts(launch, 4);

    // A slice has eight neurons in a row, so each byte of the critical bits has one writer.
    CriticalBits &bits =
        rowOf<CriticalBits>(launch, 5, slot, neurons / kChunkNeurons)[index / kChunkNeurons];
    bool critical = false;
    for (unsigned row = 0; row < NeuronRows; ++row) {
      const bool above = scores.rows[row] > launch.params.threshold;
      critical |= above;
      const std::uint32_t votes = ballot(above);
      if (column() == 0)
        reinterpret_cast<std::uint8_t *>(&bits.rows[row])[index % kChunkNeurons / 8] =
            votes >> member();
    }
    rowOf<float>(launch, 6, slot, neurons)[index] = critical ? 0 : factors.output(reach);
  }
};

/// Ends BaseGateUp.
struct StoreProducts {
  static MOE_DEVICE void run(const Launch &launch, const BaseNeuron &neuron) {
    neuron.storeProducts(launch, 4);
  }
};

/// Ends the first half of BaseExperts, with h in its workspace.
struct StoreOutput {
  static MOE_DEVICE void run(const Launch &launch, const BaseNeuron &neuron) {
    rowOf<float>(launch, 5, neuron.slot, launch.split().neurons)[neuron.index] =
        Factors(launch.activation(), neuron.a, neuron.u).output(neuron.reach);
  }
};

/// A part is a strip of outputs. A warp takes a route, and rounds its h a segment at a time.
/// The numbers say which operands h, down and y are.
template <class Code, size_t kH = 0, size_t kDown = 2, size_t kY = 3>
struct BaseDownKernel : TaskKernel {
  static constexpr unsigned kSegmentNeurons = 1024;

  struct Shared {
    alignas(InputOctet) std::uint32_t h[kWarps][kSegmentNeurons / kQuad];
    WarpShares<float, Strip::kOutputs> y;
  };

  static MOE_INLINE size_t parts(const ParamsT &params) {
    return rotatedWidth(params.width) / Strip::kOutputs;
  }

  static MOE_DEVICE void run(const Launch &launch, size_t row, unsigned part, Shared &shared) {
    const SplitLayout layout = launch.split();
    const Strip strip(part);
    std::uint32_t *rounded = shared.h[warpIndex()];
    const InputOctet *const inputs[] = {reinterpret_cast<const InputOctet *>(rounded)};

    float y = 0;
    for (unsigned route = warpIndex(); route < launch.params.top; route += kWarps) {
      const size_t slot = row * launch.params.top + route;
      const std::int32_t expert = launch.operand<Route>(1)[slot].expert;
      if (expert == Route::kAbsent)
        continue;
      const float *h = rowOf<float>(launch, kH, slot, layout.neurons);
      const std::byte *panel = launch.operands[kDown] + layout.downOffset(expert, strip.panel);
      const auto rounding = Int8Rounding::of(h, layout.neurons);
      int sums[1][kSlices] = {}, inputSum = 0;
      for (unsigned first = 0; first < layout.neurons; first += kSegmentNeurons) {
        const unsigned count = least(layout.neurons - first, kSegmentNeurons);
        for (unsigned quad = member(); quad < count / kQuad; quad += kWarpThreads)
          rounded[quad] = rounding.pack(loadQuad(h + first + quad * kQuad), inputSum);
        syncWarp();
        strip.multiply<Code>(panel + panelBytes(Code::kBits, first), inputs, count / kBlockInputs,
                             1, sums);
        syncWarp();
      }
      const int dot = sumSlices(sums[0]);
      y += centredProduct<Code>(dot, warpSum(inputSum), rounding.step);
    }
    shared.y.mine(member()) = y;
    syncBlock();
    if (warpIndex() == 0)
      rowOf<float>(launch, kY, row, layout.width)[strip.output()] = shared.y.total(member());
  }
};

} // namespace moert::MOE_GPU
