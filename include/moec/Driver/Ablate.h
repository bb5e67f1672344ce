// `moec ablate`: measures the ablations of RapidMoE on compiled models.
#pragma once

#include <filesystem>
#include <string>

namespace moec {

struct AblateOptions {
  /// One checkpoint, at --strategy paper and at --quality exact.
  std::filesystem::path folder, reference;
  /// Each may be empty. The first is that checkpoint at --strategy split.
  std::filesystem::path neurons, text;
  bool json = false;
  /// 0 for all that the process may use.
  unsigned threads = 0;
};

/// Returns the tables, as text or as JSON. Changes no file.
std::string ablate(const AblateOptions &options);

} // namespace moec
