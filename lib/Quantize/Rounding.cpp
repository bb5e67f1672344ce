// The inner loop of rounding, vectorised across the outputs of a panel.
#include "moec/Quantize/Rounding.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "lib/Quantize/Rounding.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace moec::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using moert::kPanelOutputs;

constexpr hn::ScalableTag<float> kFloats;
using Floats = hn::Vec<decltype(kFloats)>;
constexpr size_t kLanes = hn::MaxLanes(kFloats);
/// Vectors of outputs at a time. The sums of a whole block must stay in registers.
constexpr size_t kVectors = HWY_REGISTERS / 16;
constexpr size_t kBlock = Feedback::kBlock;

/// Rounds the weights at `values` as if they were larger by `correction`, and leaves their errors.
HWY_INLINE Floats roundVector(const Levels &levels, Floats correction, float *values,
                              std::uint8_t *codes) {
  const hn::RebindToSigned<decltype(kFloats)> integers;
  const hn::Rebind<std::uint8_t, decltype(kFloats)> bytes;
  const Floats weight = hn::LoadU(kFloats, values);
  const Floats centre = hn::Set(kFloats, 0.5F * static_cast<float>(levels.twiceCentre));
  const Floats target = hn::Add(hn::Add(weight, correction), centre);
  const auto half = hn::Clamp(hn::ConvertTo(integers, hn::Add(target, target)), hn::Zero(integers),
                              hn::Set(integers, static_cast<int>(levels.nearest.size()) - 1));
  const auto entry = hn::GatherIndex(integers, levels.nearest.data(), half);
  const Floats error =
      hn::Sub(weight, hn::Sub(hn::ConvertTo(kFloats, hn::ShiftRight<8>(entry)), centre));
  hn::StoreU(hn::DemoteTo(bytes, hn::And(entry, hn::Set(integers, 0xFF))), bytes, codes);
  hn::StoreU(error, kFloats, values);
  return error;
}

/// Rounds the block of inputs that starts at `first`, for kVectors vectors of outputs.
HWY_INLINE void roundBlock(const Levels &levels, const float *factors, size_t first, size_t inputs,
                           float *values, std::uint8_t *codes) {
  Floats sums[kBlock][kVectors];
  HWY_UNROLL(8)
  for (auto &vectors : sums)
    for (Floats &sum : vectors)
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
      errors[v] = hn::LoadU(kFloats, values + from * kPanelOutputs + v * kLanes);
    feed(from, kBlock);
  }
  HWY_UNROLL(8)
  for (size_t done = 0; done < kBlock; ++done) {
    const size_t within = kBlock - 1 - done;
    for (size_t v = 0; v < kVectors; ++v) {
      const size_t at = (first + within) * kPanelOutputs + v * kLanes;
      errors[v] = roundVector(levels, sums[within][v], values + at, codes + at);
    }
    feed(first + within, within);
  }
}

void roundPanel(const Levels &levels, const Feedback *feedback, size_t inputs, float *values,
                std::uint8_t *codes) {
  if (!feedback) {
    for (size_t at = 0; at < inputs * kPanelOutputs; at += kLanes)
      roundVector(levels, hn::Zero(kFloats), values + at, codes + at);
    return;
  }
  for (size_t end = inputs; end > 0; end -= kBlock)
    for (size_t output = 0; output < kPanelOutputs; output += kVectors * kLanes)
      roundBlock(levels, feedback->into(end - kBlock), end - kBlock, inputs, values + output,
                 codes + output);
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
