// The inner loops of rounding, vectorised across the outputs of a panel.
#include "moec/Quantize/Rounding.h"

#include <algorithm>
#include <array>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "lib/Quantize/Rounding.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace moec::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using namespace moert;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<std::int32_t> kInts;
using Floats = hn::Vec<decltype(kFloats)>;
using Ints = hn::Vec<decltype(kInts)>;
constexpr size_t kLanes = hn::MaxLanes(kFloats);
/// Vectors of outputs at a time. The sums of a whole block must stay in registers.
constexpr size_t kVectors = HWY_REGISTERS / 16;
constexpr size_t kBlock = Feedback::kBlock;

HWY_INLINE Floats centreOf(const Levels &levels) {
  return hn::Set(kFloats, 0.5F * static_cast<float>(levels.twiceCentre));
}

/// The entries of `levels.nearest` for these weights.
HWY_INLINE Ints nearest(const Levels &levels, int subset, Floats weights) {
  const Floats target = weights + centreOf(levels);
  const Ints half = hn::Clamp(hn::ConvertTo(kInts, target + target), hn::Zero(kInts),
                              hn::Set(kInts, levels.halves - 1));
  return hn::GatherIndex(kInts, &levels.nearest[subset * levels.halves], half);
}

HWY_INLINE Floats weightOf(const Levels &levels, Ints entries) {
  return hn::ConvertTo(kFloats, hn::ShiftRight<8>(entries)) - centreOf(levels);
}

/// Gives the weights at `values` these entries, and leaves their errors.
HWY_INLINE Floats settle(const Levels &levels, Ints entries, float *values, std::uint8_t *codes) {
  const hn::Rebind<std::uint8_t, decltype(kFloats)> bytes;
  const Floats errors = hn::LoadU(kFloats, values) - weightOf(levels, entries);
  hn::StoreU(hn::DemoteTo(bytes, entries & hn::Set(kInts, 0xFF)), bytes, codes);
  hn::StoreU(errors, kFloats, values);
  return errors;
}

/// Goes through the block of inputs that starts at `first`, for kVectors vectors of outputs.
/// `errorOf(at, correction)` takes the weights at this offset of `values` as larger by
/// `correction`.
template <class ErrorOf>
HWY_INLINE void feedBack(const Feedback &feedback, size_t first, size_t inputs, size_t output,
                         const float *values, const ErrorOf &errorOf) {
  const float *factors = feedback.into(first);
  Floats sums[kBlock][kVectors];
  HWY_UNROLL(8)
  for (auto &row : sums)
    for (Floats &sum : row)
      sum = hn::Zero(kFloats);

  Floats errors[kVectors];
  const auto feed = [&](size_t from, size_t count) HWY_ATTR {
    HWY_UNROLL(8)
    for (size_t to = 0; to < count; ++to)
      for (size_t v = 0; v < kVectors; ++v)
        sums[to][v] =
            hn::MulAdd(hn::Set(kFloats, factors[from * kBlock + to]), errors[v], sums[to][v]);
  };
  for (size_t from = first + kBlock; from < inputs; ++from) {
    for (size_t v = 0; v < kVectors; ++v)
      errors[v] = hn::LoadU(kFloats, values + from * kPanelOutputs + output + v * kLanes);
    feed(from, kBlock);
  }
  HWY_UNROLL(8)
  for (size_t done = 0; done < kBlock; ++done) {
    const size_t within = kBlock - 1 - done;
    for (size_t v = 0; v < kVectors; ++v)
      errors[v] = errorOf((first + within) * kPanelOutputs + output + v * kLanes, sums[within][v]);
    feed(first + within, within);
  }
}

/// Where each step of a path lies in a block [input][output], from the path's first output.
constexpr auto kStepOffsets = [] {
  std::array<size_t, kPathSteps> offsets{};
  for (int byte = 0; byte < static_cast<int>(kQuadInputs); ++byte)
    for (int line = 0; line < kCodesPerPack; ++line)
      offsets[pathStep(byte, line)] = inputOf(line, byte) * kPanelOutputs + outputOf(line, byte);
  return offsets;
}();

/// Viterbi's search for the paths nearest to `targets`, one in each lane. A state is 2u[t] + u[t -
/// 1]. `costs` weighs each input's squared error.
void roundPaths(const Levels &levels, const float *targets, const float *costs, float *values,
                std::uint8_t *codes) {
  constexpr int kStates = 4;
  const Floats never = hn::Set(kFloats, INFINITY);
  Floats totals[kStates] = {hn::Zero(kFloats), never, hn::Zero(kFloats), never};
  Ints entries[kPathSteps][kSubsets];
  Ints before[kPathSteps]; // Bit s: u[t - 1] on the best path into state s after step t.
  for (int t = 0; t < kPathSteps; ++t) {
    const Floats target = hn::LoadU(kFloats, targets + kStepOffsets[t]);
    const Floats cost = hn::Set(kFloats, costs[kStepOffsets[t] / kPanelOutputs]);
    Floats distances[kSubsets];
    for (int subset = 0; subset < kSubsets; ++subset) {
      entries[t][subset] = nearest(levels, subset, target);
      const Floats error = target - weightOf(levels, entries[t][subset]);
      distances[subset] = error * error * cost;
    }
    Floats next[kStates];
    before[t] = hn::Zero(kInts);
    for (int state = 0; state < kStates; ++state) {
      const int following = state / 2, u = state % 2;
      const Floats afterZero = totals[2 * u] + distances[2 * following + u];
      const Floats afterOne = totals[2 * u + 1] + distances[2 * (1 - following) + u];
      next[state] = hn::Min(afterZero, afterOne);
      before[t] |= hn::IfThenElseZero(hn::RebindMask(kInts, afterOne < afterZero),
                                      hn::Set(kInts, 1 << state));
    }
    std::ranges::copy(next, totals);
  }

  const Ints one = hn::Set(kInts, 1);
  Ints following = hn::Zero(kInts);
  Ints u = hn::IfThenElseZero(hn::RebindMask(kInts, totals[1] < totals[0]), one);
  for (int t = kPathSteps - 1; t >= 0; --t) {
    const Ints previous = before[t] >> (following + following + u) & one;
    const auto ofParity = [&](int p) HWY_ATTR {
      return hn::IfThenElse(u == one, entries[t][2 * p + 1], entries[t][2 * p]);
    };
    settle(levels, hn::IfThenElse(previous == following, ofParity(0), ofParity(1)),
           values + kStepOffsets[t], codes + kStepOffsets[t]);
    following = u;
    u = previous;
  }
}

/// A path spans the inputs of a block, so they are rounded together, to where feedback would take
/// them if none of them had an error of its own.
void roundTrellisBlock(const Levels &levels, const Feedback *feedback, size_t first, size_t inputs,
                       float *values, std::uint8_t *codes) {
  const size_t start = first * kPanelOutputs;
  float targets[kBlock * kPanelOutputs];
  float costs[kBlock];
  std::copy_n(values + start, std::size(targets), targets);
  for (size_t i = 0; i < kBlock; ++i)
    costs[i] = feedback ? feedback->cost(first + i) : 1;
  for (size_t output = 0; feedback && output < kPanelOutputs; output += kVectors * kLanes)
    feedBack(*feedback, first, inputs, output, values, [&](size_t at, Floats correction) HWY_ATTR {
      hn::StoreU(hn::LoadU(kFloats, values + at) + correction, kFloats, targets + (at - start));
      return hn::Neg(correction);
    });
  for (size_t output = 0; output < kLineOutputs; output += kLanes)
    roundPaths(levels, targets + output, costs, values + start + output, codes + start + output);
}

void roundPanel(const Levels &levels, const Feedback *feedback, size_t inputs, float *values,
                std::uint8_t *codes) {
  const auto roundVector = [&](size_t at, Floats correction) HWY_ATTR {
    return settle(levels, nearest(levels, 0, hn::LoadU(kFloats, values + at) + correction),
                  values + at, codes + at);
  };
  for (size_t end = inputs; end > 0; end -= kBlock) {
    const size_t first = end - kBlock;
    if (levels.isTrellis)
      roundTrellisBlock(levels, feedback, first, inputs, values, codes);
    else if (feedback)
      for (size_t output = 0; output < kPanelOutputs; output += kVectors * kLanes)
        feedBack(*feedback, first, inputs, output, values, roundVector);
    else
      for (size_t at = first * kPanelOutputs; at < end * kPanelOutputs; at += kLanes)
        roundVector(at, hn::Zero(kFloats));
  }
}

} // namespace moec::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace moec {

HWY_EXPORT(roundPanel);

Panel::Codes Panel::round(const Levels &levels, const Feedback *feedback) {
  Codes result(inputs());
  HWY_DYNAMIC_DISPATCH(roundPanel)(levels, feedback, inputs(), values.data(), result.codes.data());
  return result;
}

} // namespace moec
#endif
