// Split experts without arbitration, for prefill. That is bound by arithmetic, so base and residual
// are added into one tile, which is multiplied once by all of an expert's rows.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/RefinedExperts.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/ExpertGroups.h"
#include "runtime/cpu/Tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace moert::cpu::HWY_NAMESPACE {
namespace {

constexpr int kTwiceCentre = Base3::kTwiceCentre + Residual4::kTwiceCentre;
constexpr size_t kLaneBytes = 16;

HWY_INLINE void addToTile(Levels levels, std::uint8_t *at) {
  hn::Store(hn::Load(kU8, at) + levels, kU8, at);
}

/// A vector whose 128-bit lane j comes from first + j * stride.
template <size_t kLane = kVectorBytes / kLaneBytes - 1>
HWY_INLINE Levels gatherLanes(const std::uint8_t *first, size_t stride) {
  const hn::Full128<std::uint8_t> lane;
  if constexpr (kLane == 0)
    return hn::ResizeBitCast(kU8, hn::Load(lane, first));
  else
    return hn::InsertBlock<kLane>(gatherLanes<kLane - 1>(first, stride),
                                  hn::Load(lane, first + kLane * stride));
}

/// Adds 64 dotted rows, `stride` apart, to a tile, transposing their four-byte words on the way.
HWY_FLATTEN void addDotted(const std::uint8_t *rows, size_t stride, size_t inputs,
                           std::uint8_t *tile) {
  const hn::Repartition<std::uint64_t, decltype(kI32)> pairs;
  for (size_t output = 0; output < kPanelOutputs; output += kLanes)
    for (size_t byte = 0; byte < inputs / 2; byte += kLaneBytes) {
      const auto row = [&](size_t i) HWY_ATTR {
        return hn::BitCast(kI32, gatherLanes(rows + (output + i) * stride + byte, 4 * stride));
      };
      const Ints rowWords[] = {row(0), row(1), row(2), row(3)};
      const auto low01 = hn::BitCast(pairs, hn::InterleaveLower(kI32, rowWords[0], rowWords[1]));
      const auto high01 = hn::BitCast(pairs, hn::InterleaveUpper(kI32, rowWords[0], rowWords[1]));
      const auto low23 = hn::BitCast(pairs, hn::InterleaveLower(kI32, rowWords[2], rowWords[3]));
      const auto high23 = hn::BitCast(pairs, hn::InterleaveUpper(kI32, rowWords[2], rowWords[3]));
      const hn::Vec<decltype(pairs)> blocks[] = {
          hn::InterleaveLower(pairs, low01, low23), hn::InterleaveUpper(pairs, low01, low23),
          hn::InterleaveLower(pairs, high01, high23), hn::InterleaveUpper(pairs, high01, high23)};
      MOE_UNROLL
      for (size_t block = 0; block < 4; ++block) {
        std::uint8_t *at = tile + tileOffset(2 * byte + block * kBlockInputs, 0) + output * 4;
        Levels low;
        Levels high;
        CodeOps<Residual4>().lookUp(hn::BitCast(kU8, blocks[block]), low, high);
        addToTile(low, at);
        addToTile(high, at + kTileQuadBytes);
      }
    }
}

/// Adds one line of each of `neurons` summed rows, `stride` apart, to two tiles.
HWY_FLATTEN void addSummed(const std::uint8_t *first, size_t stride, size_t neurons,
                           std::uint8_t *const (&tiles)[2]) {
  for (size_t n = 0; n < neurons; n += kQuadInputs, first += kQuadInputs * stride)
    for (size_t part = 0; part < kLineBytes; part += kVectorBytes) {
      const std::uint8_t *rows[] = {first, first + stride, first + 2 * stride, first + 3 * stride};
      Levels levels[2][kPanelLines];
      unpackSummed(rows, part, levels);
      MOE_UNROLL
      for (size_t i = 0; i < 2 * kPanelLines; ++i)
        addToTile(levels[i / kPanelLines][i % kPanelLines],
                  tiles[i / kPanelLines] + n * kPanelOutputs + i % kPanelLines * kLineBytes + part);
    }
}

class Refined {
public:
  Refined(const Launch &launch, Worker &worker)
      : launch(launch), worker(worker), layout(launch.params.neurons, launch.params.width),
        top(launch.params.top), routes(launch.operand<Route>(1)), groups(launch, routes, worker),
        h(launch.operand<float>(6)),
        rounded(reinterpret_cast<std::int8_t *>(h + launch.rowCount() * top * layout.neurons)),
        residual(launch.operand<std::uint8_t>(5)), stride(layout.residualOffset(0, 1)) {
    for (std::uint8_t *&tile : tiles)
      tile = worker.scratch<std::uint8_t>(std::max(layout.width, layout.neurons) * kPanelOutputs);
  }

  void run() {
    worker.forEach(launch.params.experts * layout.chunks(), [&](size_t item) HWY_ATTR {
      gateUp(item / layout.chunks(), item % layout.chunks());
    });
    worker.barrier();
    for (auto [i, end] = worker.share(launch.rowCount() * top); i < end; ++i)
      roundToInt8(h + i * layout.neurons, layout.neurons, roundedAt(i));
    worker.barrier();

    // Rows are divided too only where columns alone would leave threads idle.
    const size_t rows = launch.rowCount();
    const size_t columns = layout.width / kSummedLineOutputs;
    const size_t parts = divideUp(worker.team->size(), columns);
    auto *sums = worker.scratch<float>(rows * kSummedLineOutputs);
    worker.forEach(columns * parts, [&](size_t item) HWY_ATTR {
      down(item / parts, {rows * (item % parts) / parts, rows * (item % parts + 1) / parts}, sums);
    });
  }

private:
  /// h and its rounding are stored in the order of the groups.
  size_t placeOf(const std::uint32_t &route) const { return &route - groups.all(); }
  std::int8_t *roundedAt(size_t place) const {
    return rounded + place * (layout.neurons + sizeof(Int8Trailer));
  }

  void gateUp(size_t expert, size_t chunk) {
    const auto group = groups.of(expert);
    if (group.empty())
      return;
    const size_t first = chunk * kChunkNeurons;
    const auto scales = [&](NeuronRow row) {
      return launch.operand<float>(2) + layout.scaleIndex(expert, row) + first;
    };
    const auto input = [&](size_t i) HWY_ATTR { return rotatedRow(launch, group[i] / top); };
    for (const NeuronRow row : {GateRow, UpRow}) {
      unpackTile<Base3>(launch.operand<std::uint8_t>(3) + layout.gateUpOffset(expert, chunk, row),
                        layout.width, tiles[0]);
      addDotted(residual + layout.residualOffset(expert, first, row), stride, layout.width,
                tiles[0]);
      multiplyTile(tiles[0], group.size(), input, [&](size_t i, const std::int32_t *dots) HWY_ATTR {
        float *a = h + placeOf(group[i]) * layout.neurons + first;
        float u[kChunkNeurons];
        scalePanel(dots, input(i).trailer(), kTwiceCentre, scales(row), row == GateRow ? a : u);
        if (row == UpRow)
          activate(a, u, routes[group[i]].gate, scales(DownRow));
      });
    }
  }

  /// Turns a into h.
  static HWY_INLINE void activate(float *HWY_RESTRICT a, const float *HWY_RESTRICT u, float gate,
                                  const float *HWY_RESTRICT downScales) {
    float gates[kChunkNeurons];
    for (size_t n = 0; n < kChunkNeurons; n += kLanes)
      store(sigmoid(load(a + n)), gates + n);
    for (size_t n = 0; n < kChunkNeurons; ++n)
      a[n] = neuronOutput(a[n], u[n], gates[n], gate * downScales[n]);
  }

  /// Adds the experts, in rising order, to one column of two panels.
  void down(size_t column, Range rows, float *sums) {
    std::fill(sums + rows.begin * kSummedLineOutputs, sums + rows.end * kSummedLineOutputs, 0.0F);
    for (size_t expert = 0; expert < launch.params.experts; ++expert) {
      const auto group = groups.of(expert, {rows.begin * top, rows.end * top});
      if (group.empty())
        continue;
      for (size_t half = 0; half < 2; ++half)
        unpackTile<Base3>(launch.operand<std::uint8_t>(4) +
                              layout.downOffset(expert, 2 * column + half),
                          layout.neurons, tiles[half]);
      addSummed(residual + layout.residualOffset(expert, 0, DownRow) + column * kLineBytes, stride,
                layout.neurons, tiles);
      const auto input = [&](size_t i) {
        return Int8Row{roundedAt(placeOf(group[i])), layout.neurons};
      };
      for (size_t half = 0; half < 2; ++half)
        multiplyTile(
            tiles[half], group.size(), input, [&](size_t i, const std::int32_t *dots) HWY_ATTR {
              addCentred(dots, kPanelOutputs, input(i).trailer(), kTwiceCentre,
                         sums + group[i] / top * kSummedLineOutputs + half * kPanelOutputs);
            });
    }
    for (size_t row = rows.begin; row < rows.end; ++row)
      std::copy_n(sums + row * kSummedLineOutputs, kSummedLineOutputs,
                  launch.operand<float>(7) + row * layout.width + column * kSummedLineOutputs);
  }

  const Launch &launch;
  Worker &worker;
  SplitLayout layout;
  size_t top;
  const Route *routes;
  ExpertGroups groups;
  float *h;
  std::int8_t *rounded;
  const std::uint8_t *residual;
  size_t stride; ///< From a neuron's residual rows to the next one's.
  std::uint8_t *tiles[2] = {};
};

void refinedExperts(const Launch &launch, Worker &worker) { Refined(launch, worker).run(); }

} // namespace
} // namespace moert::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace moert::cpu {
MOE_EXPORT_KERNEL(refinedExperts)
} // namespace moert::cpu
#endif
