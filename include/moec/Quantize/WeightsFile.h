// Writing a compiled model's weights, in any order.
#pragma once

#include "moec/IR/ModelIR.h"
#include "runtime/system/Files.h"

namespace moec {

/// The compiler holds about this much of a weight at a time. Pieces this large let the kernel cache
/// the file in large pages, for the runtime to map.
inline constexpr moert::Bytes kPieceBytes = 64 << 20;

class WeightsFile {
public:
  /// Claims the file's space at once, so that a full disk shows before any long work.
  WeightsFile(std::filesystem::path path, moert::Bytes size);

  /// The next piece of a weight.
  void append(const Weight &weight, std::span<const std::byte> bytes);
  /// Throws unless each is written whole.
  void checkWhole(std::span<const Weight> weights);
  /// Writes those of `weights` that need no rounding.
  void copyUnrounded(std::span<const Weight> weights, const Checkpoint &checkpoint);

private:
  std::filesystem::path path;
  moert::File file;
  /// Of the weight at each offset.
  std::map<moert::Bytes, moert::Bytes> written;
};

constexpr bool isRounded(Form form) { return form != Form::Plain && form != Form::Float; }

} // namespace moec
