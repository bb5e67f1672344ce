// Integer products with panels. Included once a target. A line of 64 bytes is
// kLineParts vectors, and nothing moves between 128-bit lanes, so one layout serves every target.
#if defined(MOE_PANELS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef MOE_PANELS_INL
#undef MOE_PANELS_INL
#else
#define MOE_PANELS_INL
#endif

#include "runtime/cpu/Floats-inl.h"
#include "runtime/cpu/Prefetch.h"
#include "runtime/formats/SplitExperts.h"

#include <array>
#include <cstring>

HWY_BEFORE_NAMESPACE();
namespace moert::cpu::HWY_NAMESPACE {

inline constexpr hn::ScalableTag<std::uint8_t> kU8;
inline constexpr hn::ScalableTag<std::int8_t> kI8;

inline constexpr hn::ScalableTag<std::int16_t> kI16;
inline constexpr hn::ScalableTag<std::uint32_t> kU32;
using Levels = hn::Vec<decltype(kU8)>;
using Inputs = hn::Vec<decltype(kI8)>;
inline constexpr size_t kVectorBytes = hn::MaxLanes(kU8);
inline constexpr size_t kLineParts = kLineBytes / kVectorBytes;
inline constexpr size_t kPanelLines = kPanelOutputs / kLineOutputs;

/// A row that roundToInt8 wrote.
struct Int8Row {
  const std::int8_t *values;
  size_t size;

  const Int8Trailer &trailer() const {
    return *reinterpret_cast<const Int8Trailer *>(values + size);
  }
};

/// A row of a step's first operand, q.
HWY_INLINE Int8Row rotatedRow(const Launch &launch, size_t row) {
  const size_t width = launch.params.width;
  return {launch.operand<std::int8_t>(0) + row * rotatedRowBytes(width), rotatedWidth(width)};
}

/// The product that `dot`, over raw levels, stands for, but for the weights' own scale.
HWY_INLINE float centred(std::int32_t dot, const Int8Trailer &input, int twiceCentre) {
  return static_cast<float>(twiceCentred(dot, input.sum, twiceCentre)) * (0.5F * input.step);
}

/// A panel's products, from its dots.
HWY_INLINE void scalePanel(const std::int32_t *HWY_RESTRICT dots, Int8Trailer input,
                           int twiceCentre, const float *HWY_RESTRICT scales,
                           float *HWY_RESTRICT y) {
  for (size_t i = 0; i < kPanelOutputs; ++i)
    y[i] = centred(dots[i], input, twiceCentre) * scales[i];
}

/// Adds products whose scales were folded into the input.
HWY_INLINE void addCentred(const std::int32_t *HWY_RESTRICT dots, size_t count, Int8Trailer input,
                           int twiceCentre, float *HWY_RESTRICT y) {
  for (size_t i = 0; i < count; ++i)
    y[i] += centred(dots[i], input, twiceCentre);
}

/// The `Ops` of Codes.h.
struct CodeOps {
  Levels shiftLeft(const Levels &word, int bits) const {
    return hn::BitCast(kU8, hn::ShiftLeftSame(hn::BitCast(kU32, word), bits));
  }
  Levels shiftRight(const Levels &word, int bits) const {
    return hn::BitCast(kU8, hn::ShiftRightSame(hn::BitCast(kU32, word), bits));
  }
  Levels keep(std::uint8_t mask, const Levels &word) const { return word & hn::Set(kU8, mask); }
  Levels select(std::uint8_t mask, const Levels &yes, const Levels &no) const {
    return hn::BitwiseIfThenElse(hn::Set(kU8, mask), yes, no);
  }
  Levels flip(std::uint8_t mask, const Levels &by, const Levels &word) const {
    return word ^ keep(mask, by);
  }
  template <class Table>
  void lookUp(const Levels &word, Levels &low, Levels &high) const {
    lookUpIn(tableOf<Table>(), word, low, high);
  }

  template <class Table>
  Levels translate(const Levels &word) const {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL
    static constexpr LevelBytes<Table, 2 * kLineBytes> kTable;
    const hn::Indices512<std::uint8_t> indices{word.raw};
    if constexpr (Table::kLevels <= kLineBytes)
      return hn::TableLookupLanes(hn::Load(kU8, kTable.at), indices);
    else
      return hn::TwoTablesLookupLanes(hn::Load(kU8, kTable.at),
                                      hn::Load(kU8, kTable.at + kLineBytes), indices);
#elif HWY_TARGET == HWY_AVX2
    constexpr int kHalf = Table::kLevels / 2;
    if constexpr (kHalf <= kNibbles)
      return shuffleChain<Table, Table::kLevels>(word);
    // The upper half mirrors the lower, and to subtract from 127 or 255 is to flip bits.
    const auto upper = hn::VecFromMask(kI8, hn::BitCast(kI8, word) > hn::Set(kI8, kHalf - 1));
    const Levels mirrored = hn::Min(word, word ^ hn::Set(kU8, Table::kLevels - 1));
    return flip(Table::kTwiceCentre, hn::BitCast(kU8, upper), shuffleChain<Table, kHalf>(mirrored));
#else
    static constexpr LevelBytes<Table> kTable;
    alignas(kVectorBytes) std::uint8_t bytes[kVectorBytes];
    hn::Store(word, kU8, bytes);
    for (std::uint8_t &byte : bytes)
      byte = kTable.at[byte];
    return hn::Load(kU8, bytes);
#endif
  }

  /// For lookUpIn.
  template <class Table>
  static const std::uint8_t *tableOf() {
    static constexpr LevelBytes<Table, kLineBytes, kNibbles> kTable;
    return kTable.at;
  }

  void lookUpIn(const std::uint8_t *table, const Levels &word, Levels &low, Levels &high) const {
    low = lowLevels(hn::Load(kU8, table), word);
    high = lowLevels(hn::Load(kU8, table), shiftRight(word, 4));
  }

private:
  static constexpr int kNibbles = 16;

  template <class Table>
  struct Changes {
    static constexpr std::uint8_t level(int index) {
      return Table::level(index) ^ (index < kNibbles ? 0 : Table::level(index - kNibbles));
    }
  };

  /// Looks up indices below kSize. vpshufb reads a nibble, and gives zero for a negative index, so
  /// each stretch of 16 adds how it differs from the one before.
  template <class Table, int kSize>
  Levels shuffleChain(Levels indices) const {
    static constexpr LevelBytes<Changes<Table>, kSize, kSize> kChanges;
    Levels levels = hn::Zero(kU8);
    MOE_UNROLLED
    for (int first = 0; first < kSize; first += kNibbles, indices -= hn::Set(kU8, kNibbles))
      levels ^= hn::TableLookupBytesOr0(hn::LoadDup128(kU8, kChanges.at + first), indices);
    return levels;
  }

  Levels lowLevels(const Levels &table, const Levels &word) const {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL
    // vpermb reads six bits of an index, so a repeating table saves the mask.
    return hn::TableLookupLanes(table, hn::Indices512<std::uint8_t>{word.raw});
#else
    return hn::TableLookupBytes(table, keep(0x0F, word));
#endif
  }
};

/// Whether levels up to `topLevel` need the slower form of dotQuads. AVX2 adds two products in an
/// int16, which levels above 127 could saturate.
constexpr bool isWide(int topLevel) { return HWY_TARGET == HWY_AVX2 && topLevel > 127; }
/// Wide levels are multiplied as signed bytes, lower by this much.
inline constexpr int kWideOffset = 128;

/// What the sums of dotQuads start from, if each is to take in the whole of `row`.
template <bool kWide>
HWY_INLINE Ints firstSums(Int8Row row) {
  return hn::Set(kI32, kWide ? kWideOffset * row.trailer().sum : 0);
}

/// Adds four products to each sum. No input is -128.
template <bool kWide = false>
HWY_INLINE Ints dotQuads(Levels levels, Inputs inputs, Ints sums) {
#if HWY_TARGET == HWY_AVX2
  if constexpr (kWide) {
    const Inputs lowered = hn::BitCast(kI8, levels ^ hn::Set(kU8, kWideOffset));
    levels = hn::BitCast(kU8, hn::Abs(lowered));
    inputs = hn::IfNegativeThenNegOrUndefIfZero(lowered, inputs);
  }
  const auto pairs = hn::SatWidenMulPairwiseAdd(kI16, levels, inputs); // Never saturates.
  return sums + hn::WidenMulPairwiseAdd(kI32, pairs, hn::Set(kI16, 1));
#else
  return hn::SumOfMulQuadAccumulate(kI32, levels, inputs, sums);
#endif
}

HWY_INLINE Inputs broadcastQuad(const std::int8_t *inputs) {
  std::int32_t quad = 0;
  std::memcpy(&quad, inputs, sizeof(quad));
  return hn::BitCast(kI8, hn::Set(kI32, quad));
}

/// One vector of each of a block's eight lines; `planes` points into its first plane.
template <class Code>
HWY_INLINE void unpackBlock(const std::uint8_t *planes, Levels (&levels)[kCodesPerPack]) {
  Levels words[Code::kBits];
  MOE_UNROLLED
  for (size_t plane = 0; plane < Code::kBits; ++plane)
    words[plane] = hn::Load(kU8, planes + plane * kLineBytes);
  Code::unpack(CodeOps(), words, levels);
}

/// How far ahead of a product its weights are requested: measured best from 2 to 8 kB.
inline constexpr size_t kPrefetchBytes = 6144;

/// The products of a panel with kRows rows, straight from its codes. The caller reads `next` next,
/// and `gathered` some time after.
template <class Code, size_t kRows>
HWY_NOINLINE HWY_FLATTEN void dotPanelOf(const std::uint8_t *panel, const std::uint8_t *next,
                                         const std::array<Int8Row, kRows> &rows,
                                         std::int32_t (&dots)[kRows][kPanelOutputs],
                                         Lines gathered) {
  constexpr size_t kBlockBytes = Code::kBits * kLineBytes;
  constexpr bool kWide = isWide(kTopLevel<Code>);
  const size_t inputs = rows[0].size;
  const size_t bytes = panelBytes(Code::kBits, inputs);
  Ints sums[kLineParts][kRows][kPanelLines];
  MOE_UNROLLED
  for (auto &part : sums)
    MOE_UNROLLED
  for (size_t row = 0; row < kRows; ++row)
    MOE_UNROLLED
  for (Ints &sum : part[row])
    sum = firstSums<kWide>(rows[row]);

  const size_t gatheredPerBlock = divideUp(gathered.size(), inputs / kBlockInputs);
  for (size_t k = 0, offset = 0; k < inputs; k += kBlockInputs, offset += kBlockBytes) {
    const size_t ahead = offset + kPrefetchBytes;
    const std::uint8_t *wanted = ahead < bytes ? panel + ahead : next + (ahead - bytes);
    MOE_UNROLLED
    for (size_t line = 0; line < kBlockBytes; line += kLineBytes)
      hwy::Prefetch(wanted + line);
    request(takeLines(gathered, gatheredPerBlock));
    MOE_UNROLLED
    for (size_t part = 0; part < kLineParts; ++part) {
      Levels levels[kCodesPerPack];
      unpackBlock<Code>(panel + offset + part * kVectorBytes, levels);
      MOE_UNROLLED
      for (size_t row = 0; row < kRows; ++row) {
        MOE_UNROLLED
        for (size_t line = 0; line < kCodesPerPack; ++line) {
          Ints &sum = sums[part][row][line / 2];
          sum = dotQuads<kWide>(levels[line],
                                broadcastQuad(rows[row].values + k + line % 2 * kQuadInputs), sum);
        }
      }
    }
  }
  MOE_UNROLLED
  for (size_t row = 0; row < kRows; ++row) {
    MOE_UNROLLED
    for (size_t v = 0; v < kPanelLines * kLineParts; ++v)
      hn::StoreU(sums[v % kLineParts][row][v / kLineParts], kI32, dots[row] + v * kLanes);
  }
}

/// The same, for a code of `bits`, at most kMost.
template <int kMost, size_t kRows>
HWY_INLINE void dotPanel(int bits, const std::uint8_t *panel, const std::uint8_t *next,
                         const std::array<Int8Row, kRows> &rows,
                         std::int32_t (&dots)[kRows][kPanelOutputs], Lines gathered = {}) {
  withCode<kMost>(bits,
                  [&]<class Code>(Code) { dotPanelOf<Code>(panel, next, rows, dots, gathered); });
}

} // namespace moert::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
