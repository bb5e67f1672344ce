// A decoder for each encoding.
#include "Encodings.h"

#include <Eigen/Core>

#include <algorithm>
#include <bit>
#include <cstring>

namespace moec {
namespace {

using moert::Element;
using std::uint8_t;

template <class T>
T load(const uint8_t *from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

float half(const uint8_t *from) {
  return Eigen::numext::bit_cast<Eigen::half>(load<std::uint16_t>(from));
}

void decodeF32(const uint8_t *from, float *to) { *to = load<float>(from); }
void decodeF16(const uint8_t *from, float *to) { *to = half(from); }
void decodeBF16(const uint8_t *from, float *to) {
  *to = std::bit_cast<float>(std::uint32_t{load<std::uint16_t>(from)} << 16);
}

template <size_t kElements, size_t kBytes, auto kDecodeBlock>
constexpr Encoding encoding(std::string_view name, Element element = Element::F32) {
  return {name, kElements, kBytes, element,
          [](const uint8_t *__restrict from, size_t blocks, float *__restrict to) {
            for (size_t block = 0; block < blocks; ++block)
              kDecodeBlock(from + block * kBytes, to + block * kElements);
          }};
}

constexpr Encoding kEncodings[] = {
    encoding<1, 4, decodeF32>("F32"),
    encoding<1, 2, decodeF16>("F16", Element::F16),
    encoding<1, 2, decodeBF16>("BF16", Element::BF16),
};

} // namespace

const Encoding *encodingNamed(std::string_view name) {
  const Encoding *found = std::ranges::find(kEncodings, name, &Encoding::name);
  return found == std::end(kEncodings) ? nullptr : found;
}

} // namespace moec
