// Reading a range of a tensor, as floats or in its own type.
#include "moec/Checkpoint/Tensor.h"

#include "runtime/system/Error.h"

#include <Eigen/Core>

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

namespace moec {
namespace {

/// Long enough for a reader that transposes to get many rows at once.
constexpr size_t kPieceElements = size_t{1} << 20;

template <class Narrow>
void store(std::span<const float> floats, std::byte *to, Narrow narrow) {
  for (const float value : floats) {
    const auto narrowed = narrow(value);
    std::memcpy(to, &narrowed, sizeof narrowed);
    to += sizeof narrowed;
  }
}

} // namespace

size_t Tensor::size() const {
  return std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies<size_t>());
}

void Tensor::read(size_t firstElement, std::span<float> floats) const {
  if (!defect.empty())
    throw moert::Error("{}", defect);
  if (firstElement > size() || floats.size() > size() - firstElement)
    throw moert::Error("{}: tensor {} has {} elements, so {} cannot be read from element {} on",
                       file.string(), name, size(), floats.size(), firstElement);
  if (!floats.empty())
    reader(firstElement, floats);
}

void Tensor::copy(size_t firstElement, std::span<std::byte> bytes) const {
  const size_t each = moert::elementBytes(element), count = bytes.size() / each;
  std::vector<float> buffer(std::min(count, kPieceElements));
  for (size_t done = 0; done < count; done += buffer.size()) {
    const auto floats = std::span(buffer).first(std::min(buffer.size(), count - done));
    read(firstElement + done, floats);
    std::byte *to = bytes.data() + done * each;
    switch (element) {
    default:
      store(floats, to, std::identity());
      break;
    case moert::Element::F16:
      store(floats, to, [](float value) { return Eigen::half(value).x; });
      break;
    case moert::Element::BF16:
      store(floats, to, [](float value) {
        return static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(value) >> 16);
      });
      break;
    }
  }
}

} // namespace moec
