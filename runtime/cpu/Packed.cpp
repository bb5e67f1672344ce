// Kernels over dense packed matrices: attention's projections and the split head.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/Packed.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/Residuals-inl.h"
#include "runtime/cpu/Tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace moert::cpu::HWY_NAMESPACE {
namespace {

/// From this many rows on, unpacking a panel once pays. The sums are integers, so both ways agree.
constexpr size_t kMinTileRows = 3;

void packedLinear(const Launch &launch, Worker &worker) {
  const size_t outputs = launch.params.outputs;
  const size_t rows = launch.rowCount();
  const PackedMatrix layout(outputs, launch.params.width, static_cast<int>(launch.params.bits));
  const int twiceCentre = twiceCentreOf(layout.bits);
  // Panels are counted through the matrices of all heads.
  const size_t heads = headCount(launch.params), perHead = layout.panels();
  const auto matrixOf = [&](size_t panel) {
    return launch.operand<std::uint8_t>(1) + panel / perHead * layout.bytes();
  };
  const auto panelAt = [&](size_t panel) {
    return matrixOf(panel) + layout.panelOffset(panel % perHead);
  };
  const auto scalesOf = [&](size_t panel) {
    return reinterpret_cast<const float *>(matrixOf(panel)) + panel % perHead * kPanelOutputs;
  };
  const auto input = [&](size_t panel, size_t row)
                         HWY_ATTR { return rotatedRow(launch, row * heads + panel / perHead); };
  const auto finish = [&](size_t panel, size_t row, const std::int32_t *dots) HWY_ATTR {
    const size_t first = panel % perHead * kPanelOutputs;
    float *y = launch.operand<float>(2) + (row * heads + panel / perHead) * outputs + first;
    float partial[kPanelOutputs];
    const bool whole = first + kPanelOutputs <= outputs;
    scalePanel(dots, input(panel, row).trailer(), twiceCentre, scalesOf(panel),
               whole ? y : partial);
    if (!whole)
      std::copy_n(partial, outputs - first, y);
  };

  if (rows < kMinTileRows) {
    for (auto [panel, end] = worker.share(heads * perHead); panel < end; ++panel)
      for (size_t row = 0; row < rows; ++row) {
        std::int32_t dots[1][kPanelOutputs];
        prefetchBytes(scalesOf(panel), kPanelOutputs * sizeof(float));
        dotPanel<kMaxBits, 1>(layout.bits, panelAt(panel), panelAt(panel + 1), {input(panel, row)},
                              dots);
        finish(panel, row, dots[0]);
      }
    return;
  }
  auto *tile = worker.scratch<std::uint8_t>(layout.inputs * kPanelOutputs);
  // Requests spread over the unpacking: with one burst at its start, four rows take 1.4 times as
  // long.
  LineList list(worker, 1, panelBytes(layout.bits, layout.inputs));
  worker.forEach(heads * perHead, [&](size_t panel) HWY_ATTR {
    list.add(panelAt(panel), panelBytes(layout.bits, layout.inputs));
    Lines own = list.drain();
    request(takeLines(own, kPrefetchBytes / kLineBytes));
    unpackTile<kMaxBits>(layout.bits, panelAt(panel), layout.inputs, tile, own);
    Lines none;
    multiplyTile(
        tile, topLevelOf(layout.bits), rows, none,
        [&](size_t row) HWY_ATTR { return input(panel, row); },
        [&](size_t row, const std::int32_t *dots) HWY_ATTR { finish(panel, row, dots); });
  });
}

void refineLogits(const Launch &launch, Worker &worker) {
  constexpr size_t kRowsInFlight = 16; // Requested from memory before the first is used.
  const size_t outputs = launch.params.outputs;
  const ResidualMatrix layout(outputs, launch.params.width);
  const ResidualReader reader{static_cast<int>(launch.params.bits), kMaxResidualBits};
  const auto *residual = launch.operand<std::uint8_t>(2);
  const auto *scales = launch.operand<float>(2);
  // Likely tokens crowd at the start of a vocabulary, so threads take turns at short stretches.
  constexpr size_t kStretch = 256;
  const size_t stride = kStretch * worker.team->size();

  for (size_t row = 0; row < launch.rowCount(); ++row) {
    const float *x = launch.operand<float>(1) + row * outputs;
    float *y = launch.operand<float>(3) + row * outputs;
    const float floor = largest(x, outputs) - launch.params.threshold;
    const Int8Row input = rotatedRow(launch, row);
    size_t pending[kRowsInFlight];
    size_t found = 0;
    const auto refine = [&](size_t output) HWY_ATTR {
      const std::int32_t dot = reader.dot<1>({residual + layout.rowOffset(output)}, input)[0];
      y[output] += centred(dot, input.trailer(), reader.twiceCentre) * scales[output];
    };

    for (size_t first = worker.seat * kStretch; first < outputs; first += stride) {
      const size_t size = std::min(kStretch, outputs - first);
      worker.counts.logits += size;
      forVectors(size, [&](size_t i, size_t count) HWY_ATTR {
        const Floats logits = load(x + first + i, count);
        store(logits, y + first + i, count);
        const auto near = hn::And(hn::FirstN(kF32, count), logits >= hn::Set(kF32, floor));
        for (std::uint64_t bits = hn::BitsFromMask(kF32, near); bits != 0; bits &= bits - 1) {
          const size_t output = first + i + std::countr_zero(bits);
          prefetchBytes(residual + layout.rowOffset(output), layout.rowBytes);
          hwy::Prefetch(scales + output);
          if (found >= kRowsInFlight)
            refine(pending[found % kRowsInFlight]);
          pending[found++ % kRowsInFlight] = output;
        }
      });
    }
    for (size_t i = 0; i < std::min(found, kRowsInFlight); ++i)
      refine(pending[i]);
    worker.counts.refinedLogits += found;
  }
}

} // namespace
} // namespace moert::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace moert::cpu {
MOE_EXPORT_KERNEL(packedLinear)
MOE_EXPORT_KERNEL(refineLogits)
} // namespace moert::cpu
#endif
