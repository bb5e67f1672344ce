// Converting tensors to floats, and checking their values.
#include "moec/Quantize/Elements.h"

#include "runtime/system/Error.h"

#include <Eigen/Core>
#include <tbb/parallel_for.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace moec {
namespace {

size_t elementCount(const Tensor &tensor) {
  return tensor.bytes.size() / moert::elementBytes(tensor.element);
}

template <class Stored>
void convert(const Tensor &tensor, size_t first, std::span<float> floats) {
  const Stored *from = reinterpret_cast<const Stored *>(tensor.bytes.data()) + first;
  std::transform(from, from + floats.size(), floats.begin(),
                 [](Stored value) { return static_cast<float>(value); });
}

} // namespace

void readFloats(const Tensor &tensor, size_t first, std::span<float> floats) {
  switch (tensor.element) {
  case moert::Element::F32:
    return convert<float>(tensor, first, floats);
  case moert::Element::F16:
    return convert<Eigen::half>(tensor, first, floats);
  case moert::Element::BF16:
    return convert<Eigen::bfloat16>(tensor, first, floats);
  }
}

std::vector<float> readFloats(const Tensor &tensor) {
  std::vector<float> floats(elementCount(tensor));
  readFloats(tensor, 0, floats);
  return floats;
}

void checkFinite(const Tensor &tensor) {
  constexpr size_t kPiece = 4096;
  const size_t count = elementCount(tensor);
  tbb::parallel_for(size_t{0}, count, kPiece, [&](size_t first) {
    std::array<float, kPiece> floats;
    const std::span piece(floats.data(), std::min(kPiece, count - first));
    readFloats(tensor, first, piece);
    // Counting vectorises, where searching does not.
    if (std::ranges::count_if(piece, [](float value) { return !std::isfinite(value); }) > 0)
      throw moert::Error("{}: tensor {} holds a NaN or an infinity; download the file again, or "
                         "use another checkpoint",
                         tensor.file.string(), tensor.name);
  });
}

} // namespace moec
