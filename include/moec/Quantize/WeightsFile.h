// Writing a compiled model's weights, in any order.
#pragma once

#include "moec/IR/ModelIR.h"
#include "runtime/system/Files.h"

namespace moec {

class WeightsFile {
public:
  /// Claims the file's space at once, so that a full disk shows before any long work.
  WeightsFile(std::filesystem::path path, moert::Bytes size);

  void write(const Weight &weight, std::span<const std::byte> bytes);
  /// Writes those of `weights` that need no rounding.
  void copyUnrounded(std::span<const Weight> weights, const Checkpoint &checkpoint);

private:
  std::filesystem::path path;
  moert::File file;
};

constexpr bool isRounded(Form form) { return form != Form::Plain && form != Form::Float; }

} // namespace moec
