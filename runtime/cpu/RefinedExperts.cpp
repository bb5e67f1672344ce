// Split experts without arbitration, for prefill. That is bound by arithmetic, so base and residual
// are added into one tile, which is multiplied once by all of an expert's rows.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/RefinedExperts.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/Activation-inl.h"
#include "runtime/cpu/ExpertGroups.h"
#include "runtime/cpu/Residuals-inl.h"
#include "runtime/cpu/Tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace moert::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE void addToTile(Levels levels, std::uint8_t *at) {
  hn::Store(hn::Load(kU8, at) + levels, kU8, at);
}

/// Adds one unit of each of 64 dotted rows, `stride` apart, to a tile, transposing their four-byte
/// words on the way.
HWY_FLATTEN void addDotted(const ResidualReader reader, const std::uint8_t *rows, size_t stride,
                           std::uint8_t *tile) {

  for (size_t output = 0; output < kPanelOutputs; output += kLanes)
    for (size_t byte = 0; byte < kLineBytes; byte += kLaneBytes) {
      const auto row = [&](size_t i) HWY_ATTR {
        return reader.nibblesOfRows(rows + (output + i) * stride, 4 * stride, byte);
      };
      Levels blocks[4];
      interleaveRows<std::uint32_t>({row(0), row(1), row(2), row(3)}, blocks);
      MOE_UNROLLED
      for (size_t block = 0; block < 4; ++block) {
        std::uint8_t *at = tile + tileOffset(2 * byte + block * kBlockInputs, 0) + output * 4;
        Levels low;
        Levels high;
        reader.lookUp(blocks[block], low, high);
        addToTile(low, at);
        addToTile(high, at + kTileQuadBytes);
      }
    }
}

/// Adds one unit of each of `neurons` summed rows, `stride` apart, to two tiles.
HWY_FLATTEN void addSummed(const ResidualReader reader, const std::uint8_t *first, size_t stride,
                           size_t neurons, std::uint8_t *const (&tiles)[2]) {
  for (size_t n = 0; n < neurons; n += kQuadInputs, first += kQuadInputs * stride)
    for (size_t part = 0; part < kLineBytes; part += kVectorBytes) {
      const std::uint8_t *rows[] = {first, first + stride, first + 2 * stride, first + 3 * stride};
      Levels levels[2][kPanelLines];
      reader.unpackSummed(rows, 0, part, levels);
      MOE_UNROLLED
      for (size_t i = 0; i < 2 * kPanelLines; ++i)
        addToTile(levels[i / kPanelLines][i % kPanelLines],
                  tiles[i / kPanelLines] + n * kPanelOutputs + i % kPanelLines * kLineBytes + part);
    }
}

/// A tile is made a slice of inputs at a time, so that the residual is added while the base is in
/// L1.
class Refined {
public:
  Refined(const Launch &launch, Worker &worker)
      : launch(launch), worker(worker), layout(launch.split()),
        reader{layout.bits, layout.residualBits},
        twiceCentre(twiceCentreOf(layout.bits) + reader.twiceCentre),
        topLevel(topLevelOf(layout.bits) + reader.topLevel), top(launch.params.top),
        routes(launch.operand<Route>(1)), groups(launch, routes, worker),
        h(launch.operand<float>(6)),
        rounded(reinterpret_cast<std::int8_t *>(h + launch.rowCount() * top * layout.neurons)),
        residual(launch.operand<std::uint8_t>(5)), stride(layout.residualOffset(0, 1)),
        list(worker, std::max(layout.width, layout.neurons), kLineBytes) {
    for (std::uint8_t *&tile : tiles)
      tile = worker.scratch<std::uint8_t>(std::max(layout.width, layout.neurons) * kPanelOutputs);
  }

  void run() {
    // The longer an item, the more of its weights are requested in good time.
    constexpr size_t kItemsPerThread = 16;
    const size_t pieces = std::min(
        layout.chunks(), divideUp(kItemsPerThread * worker.team->size(), launch.params.experts));
    worker.forEach(launch.params.experts * pieces, [&](size_t item) HWY_ATTR {
      gateUp(item / pieces, pieceOf(layout.chunks(), item % pieces, pieces));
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
      down(item / parts, pieceOf(rows, item % parts, parts), sums);
    });
  }

private:
  /// h and its rounding are stored in the order of the groups.
  size_t placeOf(const std::uint32_t &route) const { return &route - groups.all(); }
  std::int8_t *roundedAt(size_t place) const {
    return rounded + place * (layout.neurons + sizeof(Int8Trailer));
  }

  const std::uint8_t *gateUpPanel(size_t expert, size_t chunk, NeuronRow row) const {
    return launch.operand<std::uint8_t>(3) + layout.gateUpOffset(expert, chunk, row);
  }
  const std::uint8_t *downPanel(size_t expert, size_t panel) const {
    return launch.operand<std::uint8_t>(4) + layout.downOffset(expert, panel);
  }
  const std::uint8_t *summedUnit(size_t expert, size_t column) const {
    return residual + layout.residualOffset(expert, 0, DownRow) + column * reader.unitBytes;
  }
  const std::uint8_t *dottedUnit(size_t expert, size_t chunk, NeuronRow row, size_t input) const {
    return residual + layout.residualOffset(expert, chunk * kChunkNeurons, row) +
           input / kUnitWeights * reader.unitBytes;
  }

  Lines gateUpLines(size_t expert, size_t chunk, NeuronRow row) {
    for (size_t k = 0; k < layout.width; k += kUnitWeights) {
      list.add(gateUpPanel(expert, chunk, row) + panelBytes(layout.bits, k),
               panelBytes(layout.bits, kUnitWeights));
      list.addColumn(dottedUnit(expert, chunk, row, k) + reader.unitBytes - 1, stride,
                     kChunkNeurons);
    }
    return list.drain();
  }

  Lines downLines(size_t expert, size_t column) {
    for (size_t n = 0; n < layout.neurons; n += kChunkNeurons) {
      for (size_t half = 0; half < 2; ++half)
        list.add(downPanel(expert, 2 * column + half) + panelBytes(layout.bits, n),
                 panelBytes(layout.bits, kChunkNeurons));
      list.addColumn(summedUnit(expert, column) + reader.unitBytes - 1 + n * stride, stride,
                     kChunkNeurons);
    }
    return list.drain();
  }

  void gateUp(size_t expert, Range chunks) {
    const auto group = groups.of(expert);
    if (group.empty())
      return;
    const auto input = [&](size_t i) HWY_ATTR { return rotatedRow(launch, group[i] / top); };
    Lines upcoming = gateUpLines(expert, chunks.begin, GateRow);
    for (size_t chunk = chunks.begin; chunk < chunks.end; ++chunk)
      for (const NeuronRow row : {GateRow, UpRow}) {
        const size_t first = chunk * kChunkNeurons;
        const auto scales = [&](NeuronRow of) {
          return launch.operand<float>(2) + layout.scaleIndex(expert, of) + first;
        };
        for (size_t k = 0; k < layout.width; k += kUnitWeights) {
          std::uint8_t *slice = tiles[0] + tileOffset(k, 0);
          unpackTile<kMaxBaseBits>(
              layout.bits, gateUpPanel(expert, chunk, row) + panelBytes(layout.bits, k),
              kUnitWeights, slice, takeShare(upcoming, (layout.width - k) / kUnitWeights));
          addDotted(reader, dottedUnit(expert, chunk, row, k), stride, slice);
        }
        if (row == GateRow)
          upcoming = gateUpLines(expert, chunk, UpRow);
        else if (chunk + 1 < chunks.end)
          upcoming = gateUpLines(expert, chunk + 1, GateRow);
        multiplyTile(tiles[0], topLevel, group.size(), upcoming, input,
                     [&](size_t i, const std::int32_t *dots) HWY_ATTR {
                       float *a = h + placeOf(group[i]) * layout.neurons + first;
                       float u[kChunkNeurons];
                       scalePanel(dots, input(i).trailer(), twiceCentre, scales(row),
                                  row == GateRow ? a : u);
                       addBiases(layout, scales(row), row == GateRow ? a : u);
                       if (row == UpRow)
                         activate(launch.activation(), a, u, routes[group[i]].gate,
                                  scales(DownRow));
                     });
      }
  }

  /// Adds the experts, in rising order, to one column of two panels.
  void down(size_t column, Range rows, float *sums) {
    std::fill(sums + rows.begin * kSummedLineOutputs, sums + rows.end * kSummedLineOutputs, 0.0F);
    const auto groupOf = [&](size_t expert) {
      return groups.of(expert, {rows.begin * top, rows.end * top});
    };
    const auto activeFrom = [&](size_t expert) {
      while (expert < launch.params.experts && groupOf(expert).empty())
        ++expert;
      return expert;
    };
    Lines upcoming;
    for (size_t next = activeFrom(0); next < launch.params.experts;) {
      const size_t expert = std::exchange(next, activeFrom(next + 1));
      const auto group = groupOf(expert);
      for (size_t n = 0; n < layout.neurons; n += kChunkNeurons) {
        std::uint8_t *const slices[] = {tiles[0] + tileOffset(n, 0), tiles[1] + tileOffset(n, 0)};
        Lines due = takeShare(upcoming, (layout.neurons - n) / kChunkNeurons);
        for (size_t half = 0; half < 2; ++half)
          unpackTile<kMaxBaseBits>(
              layout.bits, downPanel(expert, 2 * column + half) + panelBytes(layout.bits, n),
              kChunkNeurons, slices[half], takeShare(due, 2 - half));
        addSummed(reader, summedUnit(expert, column) + n * stride, stride, kChunkNeurons, slices);
      }
      if (next < launch.params.experts)
        upcoming = downLines(next, column);
      const auto input = [&](size_t i) {
        return Int8Row{roundedAt(placeOf(group[i])), layout.neurons};
      };
      for (size_t half = 0; half < 2; ++half)
        multiplyTile(tiles[half], topLevel, group.size(), upcoming, input,
                     [&](size_t i, const std::int32_t *dots) HWY_ATTR {
                       addCentred(dots, kPanelOutputs, input(i).trailer(), twiceCentre,
                                  sums + group[i] / top * kSummedLineOutputs +
                                      half * kPanelOutputs);
                     });
    }
    for (size_t row = rows.begin; row < rows.end; ++row)
      std::copy_n(sums + row * kSummedLineOutputs, kSummedLineOutputs,
                  launch.operand<float>(7) + row * layout.width + column * kSummedLineOutputs);
  }

  const Launch &launch;
  Worker &worker;
  SplitLayout layout;
  ResidualReader reader;
  int twiceCentre, topLevel; ///< Of base and residual together.
  size_t top;
  const Route *routes;
  ExpertGroups groups;
  float *h;
  std::int8_t *rounded;
  const std::uint8_t *residual;
  size_t stride; ///< From a neuron's residual rows to the next one's.
  LineList list;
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
