// Gives a plan of the unsplit model its weights straight from the checkpoint.
#pragma once

#include "moec/IR/ModelIR.h"
#include "runtime/system/Pages.h"

#include <map>

namespace moec {

class CheckpointBinding {
public:
  /// `weights` are the unsplit model's.
  CheckpointBinding(const Checkpoint &checkpoint, std::span<const Weight> weights);

  const Tensor &tensorOf(const moert::BufferT &buffer) const;
  /// The bytes last as long as this.
  const std::byte *bind(const moert::BufferT &buffer);

private:
  const Checkpoint &checkpoint;
  std::map<std::string, Weight> byName;
  std::map<std::string, moert::Pages> copies;
};

} // namespace moec
