// Plain weights are the checkpoint's own pages, and the small float ones are converted.
#include "moec/Quantize/CheckpointBinding.h"

#include "moec/Quantize/Elements.h"

namespace moec {

CheckpointBinding::CheckpointBinding(const Checkpoint &checkpoint, std::span<const Weight> weights)
    : checkpoint(checkpoint) {
  for (const Weight &weight : weights)
    byName.emplace(weight.name, weight);
}

const Tensor &CheckpointBinding::tensorOf(const moert::BufferT &buffer) const {
  return checkpoint.tensor(byName.at(buffer.name).tensors.front());
}

const std::byte *CheckpointBinding::bind(const moert::BufferT &buffer) {
  if (byName.at(buffer.name).form == Form::Plain)
    return tensorOf(buffer).bytes.data();
  return reinterpret_cast<const std::byte *>(
      converted.emplace_back(readFloats(tensorOf(buffer))).data());
}

} // namespace moec
