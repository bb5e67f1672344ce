// Products of many rows with a tile: a panel unpacked to one level a byte, which stays in cache.
// Included once a target.
#if defined(MOE_TILES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef MOE_TILES_INL
#undef MOE_TILES_INL
#else
#define MOE_TILES_INL
#endif

#include "runtime/cpu/Panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace moert::cpu::HWY_NAMESPACE {

/// A tile is [inputs / 4][line of the panel].
inline constexpr size_t kTileQuadBytes = kPanelLines * kLineBytes;

/// Where line `line` of the block that starts at `input` goes.
HWY_INLINE constexpr size_t tileOffset(size_t input, size_t line) {
  return input * kPanelOutputs + line % 2 * kTileQuadBytes + line / 2 * kLineBytes;
}

/// Meanwhile requests `upcoming`.
template <class Code>
HWY_NOINLINE HWY_FLATTEN void unpackTileOf(const std::uint8_t *panel, size_t inputs,
                                           std::uint8_t *tile, Lines upcoming) {
  const size_t perBlock = divideUp(upcoming.size(), inputs / kBlockInputs);
  for (size_t k = 0; k < inputs; k += kBlockInputs, panel += Code::kBits * kLineBytes) {
    request(takeLines(upcoming, perBlock));
    for (size_t part = 0; part < kLineBytes; part += kVectorBytes) {
      Levels levels[kCodesPerPack];
      unpackBlock<Code>(panel + part, levels);
      MOE_UNROLLED
      for (size_t line = 0; line < kCodesPerPack; ++line)
        hn::Store(levels[line], kU8, tile + tileOffset(k, line) + part);
    }
  }
}

/// The same, for a code of `bits`, at most kMost.
template <int kMost>
HWY_INLINE void unpackTile(int bits, const std::uint8_t *panel, size_t inputs, std::uint8_t *tile,
                           Lines upcoming) {
  withCode<kMost>(bits,
                  [&]<class Code>(Code) { unpackTileOf<Code>(panel, inputs, tile, upcoming); });
}

template <size_t kRows, bool kWide>
HWY_NOINLINE void multiplyBlock(const std::uint8_t *tile, size_t inputs,
                                const std::int8_t *const *rows, std::int32_t (*dots)[kPanelOutputs],
                                Lines upcoming) {
  for (size_t first = 0; first < kPanelOutputs; first += kBlockVectors * kLanes) {
    Ints sums[kRows][kBlockVectors];
    MOE_UNROLLED
    for (size_t row = 0; row < kRows; ++row)
      MOE_UNROLLED
    for (Ints &sum : sums[row])
      sum = firstSums<kWide>({rows[row], inputs});
    const std::uint8_t *quad = tile + first * kQuadInputs;
    for (size_t k = 0; k < inputs; k += kQuadInputs, quad += kTileQuadBytes) {
      if (!upcoming.empty())
        request(takeLines(upcoming, 1));
      Levels levels[kBlockVectors];
      MOE_UNROLLED
      for (size_t v = 0; v < kBlockVectors; ++v)
        levels[v] = hn::Load(kU8, quad + v * kVectorBytes);
      MOE_UNROLLED
      for (size_t row = 0; row < kRows; ++row) {
        const Inputs x = broadcastQuad(rows[row] + k);
        MOE_UNROLLED
        for (size_t v = 0; v < kBlockVectors; ++v)
          sums[row][v] = dotQuads<kWide>(levels[v], x, sums[row][v]);
      }
    }
    MOE_UNROLLED
    for (size_t row = 0; row < kRows; ++row) {
      MOE_UNROLLED
      for (size_t v = 0; v < kBlockVectors; ++v)
        hn::StoreU(sums[row][v], kI32, dots[row] + first + v * kLanes);
    }
  }
}

/// No level of the tile is above `topLevel`. `input(i)` is the Int8Row i, and `use(i, dots)` takes
/// its products with the tile. Meanwhile it takes and requests as many of `upcoming` as there is
/// time for.
template <class Input, class Use>
HWY_INLINE void multiplyTile(const std::uint8_t *tile, int topLevel, size_t rows, Lines &upcoming,
                             const Input &input, const Use &use) {
  alignas(kLineBytes) std::int32_t dots[kBlockRows][kPanelOutputs];
  const std::int8_t *values[kBlockRows];
  for (size_t first = 0; first < rows; first += kBlockRows) {
    const size_t count = std::min(kBlockRows, rows - first);
    for (size_t row = 0; row < count; ++row)
      values[row] = input(first + row).values;
    withCount<kBlockRows>(count, [&]<size_t kRows>(hwy::SizeTag<kRows>) HWY_ATTR {
      const size_t inputs = input(first).size;
      const size_t even = divideUp(upcoming.size(), divideUp(rows - first, kBlockRows));
      const auto multiply =
          isWide(topLevel) ? multiplyBlock<kRows, isWide(UINT8_MAX)> : multiplyBlock<kRows, false>;
      multiply(tile, inputs, values, dots,
               takeLines(upcoming, std::min(even, inputs / kQuadInputs)));
    });
    for (size_t row = 0; row < count; ++row)
      use(first + row, dots[row]);
  }
}

} // namespace moert::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
