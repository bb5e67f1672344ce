// Plain weights are copied as they are, and the small float ones are converted.
#include "moec/Quantize/CheckpointBinding.h"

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
  const Tensor &tensor = tensorOf(buffer);
  const bool isPlain = byName.at(buffer.name).form == Form::Plain;
  const auto [copy, isNew] = copies.try_emplace(buffer.name);
  moert::Pages &pages = copy->second;
  if (isNew) {
    pages = moert::Pages::allocate(tensor.size() *
                                   (isPlain ? moert::elementBytes(tensor.element) : sizeof(float)));
    if (isPlain)
      tensor.copy(0, {pages.data(), pages.size()});
    else
      tensor.read(0, {reinterpret_cast<float *>(pages.data()), tensor.size()});
  }
  return pages.data();
}

} // namespace moec
