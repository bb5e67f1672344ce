// What `moec calibrate` found: as a table, as JSON and as a plot.
#pragma once

#include "moec/Calibrate/Thorough.h"

namespace moec {

struct Goal {
  std::optional<double> maxKl, prefillMs, decodeMs;
};

struct CalibrationResult {
  Frontier frontier;
  Goal goal;
  /// A sentence for each part of the goal that is not met.
  std::vector<std::string> misses;
  /// Or else against the model itself, with every neuron refined.
  bool againstExact;
  /// The tokens of a decode step.
  size_t sequences;
  /// Runs of the model that were made now, and that an earlier calibration left.
  size_t measured, resumed;

  double decodeTokensPerS(const FrontierPoint &point) const {
    return 1e3 * static_cast<double>(sequences) / point.latency.decodeMs;
  }
  const char *referenceName() const {
    return againstExact ? "the exact model" : "this model with every neuron refined";
  }
};

std::string tabulateFrontier(const CalibrationResult &result);
std::string frontierAsJson(const CalibrationResult &result);
/// An SVG file that refers to no other.
std::string plotFrontier(const CalibrationResult &result);

} // namespace moec
