// A score's bin is the top of its bits, which rise with a positive float's value.
#include "moec/Calibrate/Histogram.h"

#include <algorithm>
#include <bit>
#include <limits>

namespace moec {
namespace {

constexpr unsigned kBinShift = 20;
constexpr std::uint32_t kBinWidth = 1U << kBinShift;
constexpr float kLargest = std::numeric_limits<float>::max();
constexpr std::uint32_t kBins = (std::bit_cast<std::uint32_t>(kLargest) >> kBinShift) + 1;

double partBelow(std::uint32_t bin, float threshold) {
  const double bins = static_cast<double>(std::bit_cast<std::uint32_t>(threshold)) / kBinWidth;
  return std::clamp(bins - bin, 0.0, 1.0);
}

} // namespace

Histogram::Histogram() : counts(kBins) {}

void Histogram::add(float score) {
  // No threshold makes a NaN critical.
  ++counts[score > 0 ? std::bit_cast<std::uint32_t>(std::min(score, kLargest)) >> kBinShift : 0];
}

Histogram &Histogram::operator+=(const Histogram &other) {
  std::ranges::transform(counts, other.counts, counts.begin(), std::plus{});
  return *this;
}

double Histogram::shareAbove(float threshold) const {
  double above = 0, all = 0;
  for (std::uint32_t bin = 0; bin < kBins; ++bin) {
    above += static_cast<double>(counts[bin]) * (1 - partBelow(bin, threshold));
    all += static_cast<double>(counts[bin]);
  }
  return above / all;
}

double Histogram::sumBelow(float threshold) const {
  double sum = 0;
  for (std::uint32_t bin = 0; bin < kBins; ++bin)
    sum += static_cast<double>(counts[bin]) * partBelow(bin, threshold) *
           std::bit_cast<float>(bin * kBinWidth + kBinWidth / 2);
  return sum;
}

} // namespace moec
