// A decoder for each encoding. A block's fields are given in the order of its bytes.
#include "Encodings.h"

#include <Eigen/Core>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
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

/// E8M0: a float's exponent alone.
float powerOfTwo(uint8_t exponent) {
  return exponent == 0     ? 0x1p-127F
         : exponent == 255 ? NAN
                           : std::bit_cast<float>(std::uint32_t{exponent} << 23);
}

constexpr float kE2M1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6};

/// With an exponent's bias of 7, and no infinities.
constexpr auto kE4M3 = [] {
  std::array<float, 256> values{};
  for (int code = 0; code < 128; ++code) {
    const int exponent = code >> 3, mantissa = code & 7;
    const int steps = exponent == 0 ? mantissa : (8 + mantissa) << (exponent - 1);
    values[code] = code == 127 ? NAN : static_cast<float>(steps) * 0x1p-9F;
    values[code + 128] = -values[code];
  }
  return values;
}();

constexpr float kIq4Levels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                1,    13,   25,  38,  53,  69,  89,  113};

template <size_t kCount>
using Codes = std::array<uint8_t, kCount>;

/// Each run of `kRun` bytes has its first `kRun` codes in the lowest bits, the next above those.
template <size_t kCount, size_t kBits, size_t kRun>
Codes<kCount> unpack(const uint8_t *from) {
  constexpr size_t kPlanes = 8 / kBits;
  Codes<kCount> codes;
  for (size_t run = 0; run < kCount / kPlanes / kRun; ++run)
    for (size_t plane = 0; plane < kPlanes; ++plane)
      for (size_t i = 0; i < kRun; ++i)
        codes[(run * kPlanes + plane) * kRun + i] =
            from[run * kRun + i] >> (plane * kBits) & ((1 << kBits) - 1);
  return codes;
}

template <size_t kLowBits, size_t kCount>
Codes<kCount> join(Codes<kCount> low, const Codes<kCount> &high) {
  for (size_t i = 0; i < kCount; ++i)
    low[i] |= high[i] << kLowBits;
  return low;
}

/// `valueOf(group)` gives the function from a code to its value in that group.
template <size_t kGroup, size_t kCount>
void expand(const Codes<kCount> &codes, float *to, auto valueOf) {
  for (size_t group = 0; group < kCount / kGroup; ++group)
    std::transform(&codes[group * kGroup], &codes[group * kGroup] + kGroup, to + group * kGroup,
                   valueOf(group));
}

auto centred(float scale, int centre) {
  return [=](int code) { return scale * static_cast<float>(code - centre); };
}
auto shifted(float scale, float offset) {
  return [=](int code) { return scale * static_cast<float>(code) + offset; };
}
auto lookedUp(float scale, const float *levels) {
  return [=](int code) { return scale * levels[code]; };
}

void f32(const uint8_t *from, float *to) { *to = load<float>(from); }
void f16(const uint8_t *from, float *to) { *to = half(from); }
void bf16(const uint8_t *from, float *to) {
  *to = std::bit_cast<float>(std::uint32_t{load<std::uint16_t>(from)} << 16);
}
void e4m3(const uint8_t *from, float *to) { *to = kE4M3[*from]; }
void e8m0(const uint8_t *from, float *to) { *to = powerOfTwo(*from); }
void e2m1(const uint8_t *from, float *to) {
  to[0] = kE2M1[*from & 15];
  to[1] = kE2M1[*from >> 4];
}

Codes<32> nibbles(const uint8_t *from) { return unpack<32, 4, 16>(from); }
Codes<32> fiveBits(const uint8_t *from) {
  return join<4>(nibbles(from + 4), unpack<32, 1, 1>(from));
}

// Blocks of 32: a scale, for some an offset, then the codes.
void q80(const uint8_t *from, float *to) {
  std::ranges::transform(load<std::array<std::int8_t, 32>>(from + 2), to, centred(half(from), 0));
}
void q40(const uint8_t *from, float *to) {
  std::ranges::transform(nibbles(from + 2), to, centred(half(from), 8));
}
void q41(const uint8_t *from, float *to) {
  std::ranges::transform(nibbles(from + 4), to, shifted(half(from), half(from + 2)));
}
void q50(const uint8_t *from, float *to) {
  std::ranges::transform(fiveBits(from + 2), to, centred(half(from), 16));
}
void q51(const uint8_t *from, float *to) {
  std::ranges::transform(fiveBits(from + 4), to, shifted(half(from), half(from + 2)));
}
void iq4Nl(const uint8_t *from, float *to) {
  std::ranges::transform(nibbles(from + 2), to, lookedUp(half(from), kIq4Levels));
}
void mxfp4(const uint8_t *from, float *to) {
  std::ranges::transform(nibbles(from + 1), to, lookedUp(powerOfTwo(*from), kE2M1));
}

// Blocks of 256, in groups whose small integer scales and offsets count the block's float16 units.

/// Each group's scale and offset in one byte; codes; the two units.
void q2K(const uint8_t *from, float *to) {
  const float unit = half(from + 80), offsetUnit = half(from + 82);
  expand<16>(unpack<256, 2, 32>(from + 16), to, [&](size_t group) {
    return shifted(unit * (from[group] & 15), -offsetUnit * (from[group] >> 4));
  });
}

/// The codes' high bits and low bits; the scales' low bits and high bits; the unit.
void q3K(const uint8_t *from, float *to) {
  const Codes<16> scales = join<4>(unpack<16, 4, 8>(from + 96), unpack<16, 2, 4>(from + 104));
  const auto scale = centred(half(from + 108), 32);
  expand<16>(join<2>(unpack<256, 2, 32>(from + 32), unpack<256, 1, 32>(from)), to,
             [&](size_t group) { return centred(scale(scales[group]), 4); });
}

/// The two units, then 6-bit scales and offsets. Those of groups 0 to 3 are the low bits of eight
/// bytes, whose top bits complete the nibbles that four more bytes have for groups 4 to 7.
void expandQ4K(const uint8_t *from, const Codes<256> &codes, float *to) {
  const float unit = half(from), offsetUnit = half(from + 2);
  expand<32>(codes, to, [&](size_t group) {
    const uint8_t *bytes = from + 4 + group % 4;
    const int scale = group < 4 ? bytes[0] & 63 : (bytes[8] & 15) | (bytes[0] >> 6 << 4);
    const int offset = group < 4 ? bytes[4] & 63 : (bytes[8] >> 4) | (bytes[4] >> 6 << 4);
    return shifted(unit * scale, -offsetUnit * offset);
  });
}
void q4K(const uint8_t *from, float *to) { expandQ4K(from, unpack<256, 4, 32>(from + 16), to); }
void q5K(const uint8_t *from, float *to) {
  expandQ4K(from, join<4>(unpack<256, 4, 32>(from + 48), unpack<256, 1, 32>(from + 16)), to);
}

/// The codes' low bits and high bits; signed scales; the unit.
void q6K(const uint8_t *from, float *to) {
  const float unit = half(from + 208);
  expand<16>(
      join<4>(unpack<256, 4, 64>(from), unpack<256, 2, 32>(from + 128)), to,
      [&](size_t group) { return centred(unit * load<std::int8_t>(from + 192 + group), 32); });
}

/// The unit; the scales' high bits and low bits; codes.
void iq4Xs(const uint8_t *from, float *to) {
  const Codes<8> scales = join<4>(unpack<8, 4, 1>(from + 4), unpack<8, 2, 1>(from + 2));
  const auto scale = centred(half(from), 32);
  expand<32>(unpack<256, 4, 16>(from + 8), to,
             [&](size_t group) { return lookedUp(scale(scales[group]), kIq4Levels); });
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
    encoding<1, 4, f32>("F32"),
    encoding<1, 2, f16>("F16", Element::F16),
    encoding<1, 2, bf16>("BF16", Element::BF16),
    encoding<1, 1, e4m3>("F8_E4M3"),
    encoding<1, 1, e8m0>("F8_E8M0"),
    encoding<2, 1, e2m1>("F4"),
    encoding<32, 34, q80>("Q8_0"),
    encoding<32, 18, q40>("Q4_0"),
    encoding<32, 20, q41>("Q4_1"),
    encoding<32, 22, q50>("Q5_0"),
    encoding<32, 24, q51>("Q5_1"),
    encoding<32, 18, iq4Nl>("IQ4_NL"),
    encoding<32, 17, mxfp4>("MXFP4", Element::BF16),
    encoding<256, 84, q2K>("Q2_K"),
    encoding<256, 110, q3K>("Q3_K"),
    encoding<256, 144, q4K>("Q4_K"),
    encoding<256, 176, q5K>("Q5_K"),
    encoding<256, 210, q6K>("Q6_K"),
    encoding<256, 136, iq4Xs>("IQ4_XS"),
};

} // namespace

const Encoding *encodingNamed(std::string_view name) {
  const Encoding *found = std::ranges::find(kEncodings, name, &Encoding::name);
  return found == std::end(kEncodings) ? nullptr : found;
}

} // namespace moec
