// Reading residual rows of any width, and their integer products. Included once a target.
#if defined(MOE_RESIDUALS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef MOE_RESIDUALS_INL
#undef MOE_RESIDUALS_INL
#else
#define MOE_RESIDUALS_INL
#endif

#include "runtime/cpu/Panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace moert::cpu::HWY_NAMESPACE {

inline constexpr size_t kLaneBytes = 16;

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

/// `kPeriod` bytes, over and over.
template <size_t kPeriod, class D>
HWY_INLINE hn::Vec<D> loadRepeated(D d, const std::uint8_t *bytes) {
  if constexpr (hn::MaxLanes(d) <= kPeriod) {
    return hn::LoadU(d, bytes);
  } else if constexpr (kPeriod == kLaneBytes) {
    return hn::LoadDup128(d, bytes);
  } else {
    const auto half = loadRepeated<kPeriod>(hn::Half<D>(), bytes);
    return hn::Combine(d, half, half);
  }
}

/// Within each 128-bit lane, part i of the result is the quarter i of all four rows, taking an
/// element of each row in turn.
template <class Element>
HWY_INLINE void interleaveRows(const Levels (&rows)[4], Levels (&parts)[4]) {
  const hn::Repartition<Element, decltype(kU8)> singles;
  const hn::RepartitionToWide<decltype(singles)> pairs;
  const auto row = [&](size_t i) HWY_ATTR { return hn::BitCast(singles, rows[i]); };
  const auto low01 = hn::BitCast(pairs, hn::InterleaveLower(singles, row(0), row(1)));
  const auto high01 = hn::BitCast(pairs, hn::InterleaveUpper(singles, row(0), row(1)));
  const auto low23 = hn::BitCast(pairs, hn::InterleaveLower(singles, row(2), row(3)));
  const auto high23 = hn::BitCast(pairs, hn::InterleaveUpper(singles, row(2), row(3)));
  parts[0] = hn::BitCast(kU8, hn::InterleaveLower(pairs, low01, low23));
  parts[1] = hn::BitCast(kU8, hn::InterleaveUpper(pairs, low01, low23));
  parts[2] = hn::BitCast(kU8, hn::InterleaveLower(pairs, high01, high23));
  parts[3] = hn::BitCast(kU8, hn::InterleaveUpper(pairs, high01, high23));
}

struct ResidualReader {
  int baseBits, bits;
  int twiceCentre = withResidual(baseBits, bits, [](auto code) { return code.kTwiceCentre; });
  int topLevel = withResidual(baseBits, bits, []<class Code>(Code) { return kTopLevel<Code>; });
  const std::uint8_t *table = withResidual(baseBits, bits, []<class Code>(Code) {
    static_assert(!isWide(kTopLevel<Code>), "its products take the short form of dotQuads");
    return CodeOps::tableOf<Code>();
  });
  size_t unitBytes = residualRowBytes(kUnitWeights, bits);

  /// The vector at `byte` of a unit's line.
  HWY_INLINE Levels nibbles(const std::uint8_t *unit, size_t byte) const {
    if (bits == kMaxResidualBits)
      return hn::Load(kU8, unit + byte);
    const auto read = [&](Fold fold) HWY_ATTR {
      const std::uint8_t *from = unit + fold.byteOf(byte);
      const Levels folded = fold.period == kLaneBytes ? loadRepeated<kLaneBytes>(kU8, from)
                                                      : loadRepeated<2 * kLaneBytes>(kU8, from);
      const auto folds =
          hn::ShiftRightSame(hn::Iota(kU32, byte / 4), std::countr_zero(fold.period / 4));
      return hn::BitCast(kU8, hn::BitCast(kU32, folded) >> hn::ShiftLeftSame(folds, fold.bits - 1));
    };
    Levels unfolded;
    unfold(bits, CodeOps(), read, unfolded);
    return unfolded;
  }

  /// In lane j, the 16 bytes at `byte` of the line of the unit at first + j * stride.
  HWY_INLINE Levels nibblesOfRows(const std::uint8_t *first, size_t stride, size_t byte) const {
    if (bits == kMaxResidualBits)
      return gatherLanes(first + byte, stride);
    const auto read = [&](Fold fold) HWY_ATTR {
      return CodeOps().shiftRight(gatherLanes(first + fold.byteOf(byte), stride),
                                  fold.shiftOf(byte));
    };
    Levels unfolded;
    unfold(bits, CodeOps(), read, unfolded);
    return unfolded;
  }

  HWY_INLINE void lookUp(Levels word, Levels &low, Levels &high) const {
    CodeOps().lookUpIn(table, word, low, high);
  }

  /// The products of `x` with kCount dotted rows.
  template <size_t kCount>
  HWY_INLINE std::array<std::int32_t, kCount>
  dot(const std::array<const std::uint8_t *, kCount> &rows, Int8Row x) const {
    Ints sums[kCount][2];
    MOE_UNROLLED
    for (auto &pair : sums)
      pair[0] = pair[1] = hn::Zero(kI32);
    for (size_t k = 0, unit = 0; k < x.size; k += kUnitWeights, unit += unitBytes) {
      MOE_UNROLLED
      for (size_t byte = 0; byte < kLineBytes; byte += kVectorBytes) {
        const std::int8_t *inputs = x.values + k + 2 * byte;
        const Ints first = hn::BitCast(kI32, hn::Load(kI8, inputs));
        const Ints second = hn::BitCast(kI32, hn::Load(kI8, inputs + kVectorBytes));
        const Inputs evenQuads = hn::BitCast(kI8, hn::ConcatEven(kI32, second, first));
        const Inputs oddQuads = hn::BitCast(kI8, hn::ConcatOdd(kI32, second, first));
        MOE_UNROLLED
        for (size_t row = 0; row < kCount; ++row) {
          Levels low;
          Levels high;
          lookUp(nibbles(rows[row] + unit, byte), low, high);
          sums[row][0] = dotQuads(low, evenQuads, sums[row][0]);
          sums[row][1] = dotQuads(high, oddQuads, sums[row][1]);
        }
      }
    }
    std::array<std::int32_t, kCount> dots{};
    MOE_UNROLLED
    for (size_t row = 0; row < kCount; ++row)
      dots[row] = hn::ReduceSum(kI32, sums[row][0] + sums[row][1]);
    return dots;
  }

  /// Turns the vector at `byte` of one unit of each of four summed rows into one of each line of
  /// two panels.
  HWY_INLINE void unpackSummed(const std::uint8_t *const *rows, size_t unit, size_t byte,
                               Levels (&levels)[2][kPanelLines]) const {
    Levels words[kQuadInputs];
    MOE_UNROLLED
    for (size_t i = 0; i < kQuadInputs; ++i)
      words[i] = nibbles(rows[i] + unit * unitBytes, byte);
    Levels lines[kPanelLines];
    interleaveRows<std::uint8_t>(words, lines);
    MOE_UNROLLED
    for (size_t line = 0; line < kPanelLines; ++line)
      lookUp(lines[line], levels[0][line], levels[1][line]);
  }
};

} // namespace moert::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
