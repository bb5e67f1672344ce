// Split experts with arbitration: the base for every neuron, the residual for critical rows.
// The three kernels of a hybrid layer and their fused form share every routine, so they agree.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/SplitExperts.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/Activation-inl.h"
#include "runtime/cpu/ExpertGroups.h"
#include "runtime/cpu/Residuals-inl.h"

HWY_BEFORE_NAMESPACE();
namespace moert::cpu::HWY_NAMESPACE {
namespace {

/// Residual rows are requested during the base's products, but a core whose queue is full drops
/// some requests. So each row is requested again, this many rows before its use.
constexpr size_t kRowsAhead = 12;

/// A kernel's operands; it lacks the weights that it does not read.
struct Layer {
  const Launch &launch;
  const Route *routes = launch.operand<Route>(1);
  SplitLayout layout = launch.split();
  ResidualReader reader{layout.bits, layout.residualBits};
  int twiceCentre = twiceCentreOf(layout.bits);
  size_t top = launch.params.top;
  size_t routeCount = launch.rowCount() * top;
  const float *scales = nullptr;
  const std::uint8_t *gateUp = nullptr, *down = nullptr, *residual = nullptr;

  size_t residualRowBytes() const { return layout.residualOffset(0, 0, UpRow); }
};

/// 64 neurons of one route.
struct Chunk {
  size_t route, index;

  /// In a buffer of N floats a route.
  size_t offset(const Layer &layer) const {
    return route * layer.layout.neurons + index * kChunkNeurons;
  }
  const float *scales(const Layer &layer, NeuronRow row) const {
    return layer.scales + layer.layout.scaleIndex(layer.routes[route].expert, row) +
           index * kChunkNeurons;
  }
  const std::uint8_t *base(const Layer &layer, NeuronRow row) const {
    return layer.gateUp + layer.layout.gateUpOffset(layer.routes[route].expert, index, row);
  }
  const std::uint8_t *residual(const Layer &layer) const {
    return layer.residual +
           layer.layout.residualOffset(layer.routes[route].expert, index * kChunkNeurons);
  }
};

/// The chunks of a batch, in an order that gives each thread some of every route, since the first
/// routes have most of the critical neurons, and that keeps an expert's rows together.
class Chunks {
public:
  Chunks(const Layer &layer, Worker &worker)
      : routeCount(layer.routeCount), groups(layer.launch, layer.routes, worker),
        mine(worker.share(routeCount * layer.layout.chunks())) {}

  size_t size() const { return mine.end - mine.begin; }
  /// Past the end, the last again.
  Chunk operator[](size_t i) const {
    const size_t item = std::min(mine.begin + i, mine.end - 1);
    return {groups.all()[item % routeCount], item / routeCount};
  }

private:
  size_t routeCount;
  ExpertGroups groups;
  Range mine;
};

/// Computes a and u from the base, chooses the critical rows, and writes h of neurons with none.
CriticalBits arbitrate(const Layer &layer, Chunk chunk, Chunk next, Lines gathered,
                       float *HWY_RESTRICT a, float *HWY_RESTRICT u, float *HWY_RESTRICT h) {
  const Int8Row x = rotatedRow(layer.launch, chunk.route / layer.top);
  const float *gateScales = chunk.scales(layer, GateRow);
  const float *upScales = chunk.scales(layer, UpRow);
  const float *downScales = chunk.scales(layer, DownRow);
  for (const float *scales : {gateScales, upScales, downScales})
    prefetchBytes(scales, kChunkNeurons * sizeof(float));

  std::int32_t dots[1][kPanelOutputs];
  dotPanel<kMaxBaseBits, 1>(layer.layout.bits, chunk.base(layer, GateRow), chunk.base(layer, UpRow),
                            {x}, dots, takeShare(gathered, 2));
  scalePanel(dots[0], x.trailer(), layer.twiceCentre, gateScales, a);
  dotPanel<kMaxBaseBits, 1>(layer.layout.bits, chunk.base(layer, UpRow), next.base(layer, GateRow),
                            {x}, dots, gathered);
  scalePanel(dots[0], x.trailer(), layer.twiceCentre, upScales, u);
  addBiases(layer.layout, gateScales, a);
  addBiases(layer.layout, upScales, u);

  const Factors factors(layer.launch.activation(), a, u);
  float scores[NeuronRows][kChunkNeurons];
  const float slope = layer.launch.activation().slope();
  const float gate = layer.routes[chunk.route].gate;
  const float energy = x.trailer().energy;
  const float levelsPerRms = levelsPerRmsOf(layer.layout.bits);
  for (size_t n = 0; n < kChunkNeurons; ++n) {
    const float reach = gate * downScales[n];
    h[n] = factors.output(n, reach);
    const NeuronScores score =
        neuronScores(factors.a[n], factors.u[n], factors.sigmoids[n], reach, gateScales[n],
                     upScales[n], energy, levelsPerRms, slope);
    for (const NeuronRow row : {GateRow, UpRow, DownRow})
      scores[row][n] = score.rows[row];
  }
  CriticalBits bits{};
  const Floats threshold = hn::Set(kF32, layer.launch.params.threshold);
  for (size_t n = 0; n < kChunkNeurons; n += kLanes) {
    Floats plain = load(h + n);
    MOE_UNROLLED
    for (size_t row = 0; row < NeuronRows; ++row) {
      const auto critical = load(scores[row] + n) > threshold;
      plain = hn::IfThenZeroElse(critical, plain);
      bits.rows[row] |= hn::BitsFromMask(kF32, critical) << n;
    }
    store(plain, h + n);
  }
  return bits;
}

/// The critical rows of gate and up in a chunk's residual.
class DottedRows {
public:
  void select(const Layer &layer, Chunk chunk, const CriticalBits &bits) {
    first = chunk.residual(layer);
    rowBytes = layer.residualRowBytes();
    count = 0;
    for (const NeuronRow row : {GateRow, UpRow})
      for (NeuronBits left = bits.rows[row]; left != 0; left &= left - 1)
        indices[count++] = std::countr_zero(left) * NeuronRows + row;
  }

  size_t size() const { return count; }
  size_t neuron(size_t i) const { return indices[i] / NeuronRows; }
  NeuronRow row(size_t i) const { return static_cast<NeuronRow>(indices[i] % NeuronRows); }
  const std::uint8_t *codes(size_t i) const { return first + indices[i] * rowBytes; }

  Lines lines(LineList &list) const {
    for (size_t i = 0; i < count; ++i)
      list.add(codes(i), rowBytes);
    return list.drain();
  }
  void requestAgain(size_t from, size_t end) const {
    for (size_t i = from; i < std::min(end, count); ++i)
      prefetchBytes(codes(i), rowBytes);
  }

private:
  const std::uint8_t *first = nullptr;
  size_t rowBytes = 0, count = 0;
  std::uint8_t indices[2 * kChunkNeurons] = {};
};

/// Writes h of the `critical` neurons, from the base and the residual of `rows`, and zero for the
/// others.
HWY_FLATTEN void refine(const Layer &layer, Chunk chunk, NeuronBits critical,
                        const DottedRows &rows, const float *baseA, const float *baseU, float *h,
                        ResidualCounts &counts, Lines gathered = {}) {
  counts.criticalRows += rows.size();
  counts.activeRows += NeuronRows * std::min(kChunkNeurons, layer.launch.params.neurons -
                                                                chunk.index * kChunkNeurons);
  std::fill_n(h, kChunkNeurons, 0.0F);
  if (critical == 0)
    return;
  const Int8Row x = rotatedRow(layer.launch, chunk.route / layer.top);
  const float *scales[] = {chunk.scales(layer, GateRow), chunk.scales(layer, UpRow),
                           chunk.scales(layer, DownRow)};
  const ResidualReader reader = layer.reader;
  float au[2][kChunkNeurons];
  std::copy_n(baseA, kChunkNeurons, au[GateRow]);
  std::copy_n(baseU, kChunkNeurons, au[UpRow]);
  const auto correct = [&](size_t i, std::int32_t dot) HWY_ATTR {
    au[rows.row(i)][rows.neuron(i)] +=
        centred(dot, x.trailer(), reader.twiceCentre) * scales[rows.row(i)][rows.neuron(i)];
  };
  rows.requestAgain(0, kRowsAhead);
  size_t i = 0;
  for (; i + 2 <= rows.size(); i += 2) {
    request(takeShare(gathered, (rows.size() - i) / 2));
    rows.requestAgain(i + kRowsAhead, i + kRowsAhead + 2);
    const auto dots = reader.dot<2>({rows.codes(i), rows.codes(i + 1)}, x);
    correct(i, dots[0]);
    correct(i + 1, dots[1]);
  }
  if (i < rows.size())
    correct(i, reader.dot<1>({rows.codes(i)}, x)[0]);
  const Factors factors(layer.launch.activation(), au[GateRow], au[UpRow]);
  for (; critical != 0; critical &= critical - 1) {
    const size_t n = std::countr_zero(critical);
    h[n] = factors.output(n, layer.routes[chunk.route].gate * scales[DownRow][n]);
  }
}

/// The critical rows of down in one route's residual.
class ResidualSum {
public:
  ResidualSum(const Layer &layer, Worker &worker)
      : layer(layer), rows(worker.scratch<const std::uint8_t *>(layer.layout.neurons)),
        weights(worker.scratch<std::int8_t>(layer.layout.neurons)),
        list(worker, layer.layout.neurons, layer.layout.width / 2) {}

  /// Returns how many there are. `rounded` is `h` in int8.
  size_t select(size_t expert, const float *h, Int8Row rounded) {
    count = 0;
    input = {rounded.trailer().step, 0, 0};
    const auto take = [&](size_t neuron, std::int8_t weight, bool wanted) {
      rows[count] = layer.residual + layer.layout.residualOffset(expert, neuron, DownRow);
      weights[count] = weight;
      input.sum += wanted * weight;
      count += wanted;
    };
    for (size_t first = 0; first < rounded.size; first += kVectorBytes)
      for (auto bits =
               hn::BitsFromMask(kI8, hn::Load(kI8, rounded.values + first) != hn::Zero(kI8));
           bits != 0; bits &= bits - 1) {
        // Without a branch, which would be a coin toss.
        const size_t neuron = first + std::countr_zero(bits);
        take(neuron, rounded.values[neuron], downScore(h[neuron]) > layer.launch.params.threshold);
      }
    const size_t selected = count;
    while (count % kQuadInputs != 0)
      take(0, 0, true);
    return selected;
  }

  Lines linesOf(Range columns) {
    for (size_t i = 0; i < count; ++i)
      list.add(rows[i] + columns.begin * layer.reader.unitBytes,
               (columns.end - columns.begin) * layer.reader.unitBytes);
    return list.drain();
  }

  HWY_FLATTEN void addColumn(size_t column, size_t endColumn, float *y) const {
    const ResidualReader reader = layer.reader;
    std::int32_t dots[kSummedLineOutputs];
    for (size_t part = 0; part < kLineParts; ++part) {
      Ints sums[2 * kPanelLines];
      MOE_UNROLLED
      for (Ints &sum : sums)
        sum = hn::Zero(kI32);
      for (size_t i = 0; i < count; i += kQuadInputs) {
        for (size_t row = i; column + 1 < endColumn && row < i + kQuadInputs; ++row)
          hwy::Prefetch(rows[row] + (column + 2) * reader.unitBytes - 1);
        Levels levels[2][kPanelLines];
        reader.unpackSummed(rows + i, column, part * kVectorBytes, levels);
        MOE_UNROLLED
        for (size_t line = 0; line < 2 * kPanelLines; ++line)
          sums[line] = dotQuads(levels[line / kPanelLines][line % kPanelLines],
                                broadcastQuad(weights + i), sums[line]);
      }
      MOE_UNROLLED
      for (size_t line = 0; line < 2 * kPanelLines; ++line)
        hn::StoreU(sums[line], kI32, dots + line * kLineOutputs + part * kLanes);
    }
    addCentred(dots, kSummedLineOutputs, input, reader.twiceCentre, y);
  }

private:
  const Layer &layer;
  const std::uint8_t **rows;
  std::int8_t *weights;
  LineList list;
  size_t count = 0;
  /// Of `weights`.
  Int8Trailer input{};
};

/// Takes kInputs buffers of h through down: each through the base if kBase, and the last through
/// the residual if kResidual. Threads divide the columns, and each adds the routes in order.
template <size_t kInputs, bool kBase, bool kResidual>
void throughDown(const Layer &layer, Worker &worker, std::array<const float *, kInputs> hs,
                 float *result) {
  const SplitLayout &layout = layer.layout;
  const size_t columnCount = layout.width / kSummedLineOutputs;
  ResidualSum residual(layer, worker);
  std::int8_t *rounded[kInputs];
  std::array<Int8Row, kInputs> inputs{};
  float *baseSums[kInputs];
  auto *residualSum = worker.scratch<float>(layout.width);
  for (size_t i = 0; i < kInputs; ++i) {
    rounded[i] = worker.scratch<std::int8_t>(layout.neurons + sizeof(Int8Trailer));
    inputs[i] = {rounded[i], layout.neurons};
    baseSums[i] = worker.scratch<float>(layout.width);
  }

  for (auto [item, end] = worker.share(layer.launch.rowCount() * columnCount); item < end;) {
    const size_t row = item / columnCount;
    const Range columns{item % columnCount, std::min(columnCount, end - row * columnCount)};
    const Range outputs{columns.begin * kSummedLineOutputs, columns.end * kSummedLineOutputs};
    item = row * columnCount + columns.end;
    std::fill(residualSum + outputs.begin, residualSum + outputs.end, 0.0F);
    for (float *sum : baseSums)
      std::fill(sum + outputs.begin, sum + outputs.end, 0.0F);

    for (size_t route = row * layer.top; route < (row + 1) * layer.top; ++route) {
      const size_t expert = layer.routes[route].expert;
      for (size_t i = 0; i < kInputs; ++i)
        roundToInt8(hs[i] + route * layout.neurons, layout.neurons, rounded[i]);
      Lines gathered;
      if constexpr (kResidual) {
        const size_t selected =
            residual.select(expert, hs.back() + route * layout.neurons, inputs.back());
        worker.counts.criticalRows += columns.begin == 0 ? selected : 0;
        gathered = residual.linesOf(columns);
      }
      if constexpr (kBase) {
        const size_t following = layer.routes[std::min(route + 1, layer.routeCount - 1)].expert;
        const Range panels{outputs.begin / kPanelOutputs, outputs.end / kPanelOutputs};
        for (size_t panel = panels.begin; panel < panels.end; ++panel) {
          const size_t next = panel + 1 < panels.end ? layout.downOffset(expert, panel + 1)
                                                     : layout.downOffset(following, panels.begin);
          std::int32_t dots[kInputs][kPanelOutputs];
          dotPanel<kMaxBaseBits>(layout.bits, layer.down + layout.downOffset(expert, panel),
                                 layer.down + next, inputs, dots,
                                 takeShare(gathered, panels.end - panel));
          for (size_t i = 0; i < kInputs; ++i)
            addCentred(dots[i], kPanelOutputs, inputs[i].trailer(), layer.twiceCentre,
                       baseSums[i] + panel * kPanelOutputs);
        }
      }
      request(gathered);
      if constexpr (kResidual)
        for (size_t column = columns.begin; column < columns.end; ++column)
          residual.addColumn(column, columns.end, residualSum + column * kSummedLineOutputs);
    }

    for (size_t i = outputs.begin; i < outputs.end; i += kLanes) {
      Floats sum = load(baseSums[0] + i) + load(residualSum + i);
      if constexpr (kInputs == 2)
        sum += load(baseSums[1] + i);
      store(sum, result + row * layout.width + i);
    }
  }
}

/// A chunk's a in an `au` buffer; its u is N floats on.
HWY_INLINE float *preactivations(const Layer &layer, Chunk chunk, float *au) {
  return au + chunk.offset(layer) + chunk.route * layer.layout.neurons;
}

void splitRoute(const Launch &launch, Worker &worker) {
  const Layer layer{.launch = launch,
                    .scales = launch.operand<float>(2),
                    .gateUp = launch.operand<std::uint8_t>(3)};
  const Chunks chunks(layer, worker);
  for (size_t i = 0; i < chunks.size(); ++i) {
    const size_t offset = chunks[i].offset(layer);
    float *a = preactivations(layer, chunks[i], launch.operand<float>(4));
    launch.operand<CriticalBits>(5)[offset / kChunkNeurons] =
        arbitrate(layer, chunks[i], chunks[i + 1], {}, a, a + layer.layout.neurons,
                  launch.operand<float>(6) + offset);
  }
}

void residualGlu(const Launch &launch, Worker &worker) {
  const Layer layer{.launch = launch,
                    .scales = launch.operand<float>(4),
                    .residual = launch.operand<std::uint8_t>(5)};
  auto *h = launch.operand<float>(6);
  const Chunks chunks(layer, worker);
  const auto bitsOf = [&](Chunk chunk) {
    return launch.operand<CriticalBits>(3)[chunk.offset(layer) / kChunkNeurons];
  };
  LineList list(worker, 2 * kChunkNeurons, layer.residualRowBytes());
  DottedRows rows[2];
  for (size_t i = 0; i < chunks.size(); ++i) {
    if (i == 0)
      rows[0].select(layer, chunks[0], bitsOf(chunks[0]));
    DottedRows &next = rows[(i + 1) % 2];
    next.select(layer, chunks[i + 1], bitsOf(chunks[i + 1]));
    const float *a = preactivations(layer, chunks[i], launch.operand<float>(2));
    refine(layer, chunks[i], bitsOf(chunks[i]).neurons(), rows[i % 2], a, a + layer.layout.neurons,
           h + chunks[i].offset(layer), worker.counts, next.lines(list));
  }
  worker.barrier();
  throughDown<1, false, true>(layer, worker, {h}, launch.operand<float>(7));
}

void baseDown(const Launch &launch, Worker &worker) {
  const Layer layer{.launch = launch, .down = launch.operand<std::uint8_t>(2)};
  throughDown<1, true, false>(layer, worker, {launch.operand<float>(0)}, launch.operand<float>(3));
}

void splitExperts(const Launch &launch, Worker &worker) {
  const Layer layer{.launch = launch,
                    .scales = launch.operand<float>(2),
                    .gateUp = launch.operand<std::uint8_t>(3),
                    .down = launch.operand<std::uint8_t>(4),
                    .residual = launch.operand<std::uint8_t>(5)};
  auto *others = launch.operand<float>(6);
  float *critical = others + layer.routeCount * layer.layout.neurons;
  const Chunks chunks(layer, worker);
  // A chunk is refined one turn late, when its residual rows have arrived.
  struct {
    alignas(kLineBytes) float a[kChunkNeurons], u[kChunkNeurons];
    CriticalBits bits;
    DottedRows rows;
  } turns[2];
  LineList list(worker, 2 * kChunkNeurons, layer.residualRowBytes());
  Lines gathered;
  for (size_t i = 0; i <= chunks.size(); ++i) {
    if (auto &turn = turns[i % 2]; i < chunks.size()) {
      turn.bits = arbitrate(layer, chunks[i], chunks[i + 1], gathered, turn.a, turn.u,
                            others + chunks[i].offset(layer));
      turn.rows.select(layer, chunks[i], turn.bits);
      gathered = turn.rows.lines(list);
    } else {
      request(gathered);
    }
    if (const auto &turn = turns[(i + 1) % 2]; i > 0)
      refine(layer, chunks[i - 1], turn.bits.neurons(), turn.rows, turn.a, turn.u,
             critical + chunks[i - 1].offset(layer), worker.counts);
  }
  worker.barrier();
  throughDown<2, true, true>(layer, worker, {others, critical}, launch.operand<float>(7));
}

} // namespace
} // namespace moert::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace moert::cpu {
MOE_EXPORT_KERNEL(splitRoute)
MOE_EXPORT_KERNEL(residualGlu)
MOE_EXPORT_KERNEL(baseDown)
MOE_EXPORT_KERNEL(splitExperts)
} // namespace moert::cpu
#endif
