// `moec calibrate`: plans a compiled model again, with thresholds that meet a KL or a latency.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace moec {

struct CalibrateOptions {
  std::filesystem::path folder;
  /// Each may be empty.
  std::filesystem::path reference, calibrationText, plot;
  /// Either the first or some of the others. With none, the model keeps the KL that it has.
  std::optional<double> maxKl, prefillMs, decodeMs;
  bool json = false;
  /// 0 for all that the process may use.
  unsigned threads = 0;
};

/// Returns the frontier, as a table or as JSON. A failure leaves the model as it was.
std::string calibrate(const CalibrateOptions &options);

} // namespace moec
