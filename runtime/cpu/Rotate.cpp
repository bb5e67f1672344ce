// The randomised Hadamard rotation, into int8 and back.
#include "runtime/cpu/Rotate.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/Rotate.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/Floats-inl.h"

#include <array>

HWY_BEFORE_NAMESPACE();
namespace moert::cpu::HWY_NAMESPACE {
namespace {

alignas(kLineBytes) constexpr auto kSigns = [] {
  std::array<float, kMaxRotationBlock> signs{};
  for (size_t i = 0; i < signs.size(); ++i)
    signs[i] = rotationSign(i);
  return signs;
}();

HWY_INLINE Floats signsAt(size_t index) { return load(kSigns.data() + index % kSigns.size()); }

/// The orthonormal transform of a padded row, in place.
void hadamard(float *x, size_t width) {
  constexpr size_t kGroup = 8; // Vectors transformed in registers.
  const size_t block = rotationBlock(width);
  const Floats norm = hn::Set(kF32, 1 / std::sqrt(static_cast<float>(block)));
  const Ints lanes = hn::Iota(kI32, 0);
  for (float *group = x; group < x + rotatedWidth(width); group += kGroup * kLanes) {
    Floats v[kGroup];
    MOE_UNROLLED
    for (size_t i = 0; i < kGroup; ++i)
      v[i] = load(group + i * kLanes) * norm;
    MOE_UNROLLED
    for (int stride = 1; stride < static_cast<int>(kLanes); stride *= 2) {
      const auto partner = hn::IndicesFromVec(kF32, lanes ^ hn::Set(kI32, stride));
      const Floats sign =
          hn::IfThenElse(hn::RebindMask(kF32, hn::TestBit(lanes, hn::Set(kI32, stride))),
                         hn::Set(kF32, -1), hn::Set(kF32, 1));
      MOE_UNROLLED
      for (Floats &values : v)
        values = hn::MulAdd(values, sign, hn::TableLookupLanes(values, partner));
    }
    MOE_UNROLLED
    for (size_t stride = 1; stride < kGroup; stride *= 2) {
      MOE_UNROLLED
      for (size_t i = 0; i < kGroup; ++i)
        if ((i & stride) == 0) {
          const Floats sum = v[i] + v[i + stride];
          v[i + stride] = v[i] - v[i + stride];
          v[i] = sum;
        }
    }
    MOE_UNROLLED
    for (size_t i = 0; i < kGroup; ++i)
      store(v[i], group + i * kLanes);
  }
  for (size_t stride = kGroup * kLanes; stride < block; stride *= 2)
    for (float *pair = x; pair < x + rotatedWidth(width); pair += 2 * stride)
      for (size_t i = 0; i < stride; i += kLanes) {
        const Floats first = load(pair + i);
        const Floats second = load(pair + stride + i);
        store(first + second, pair + i);
        store(first - second, pair + stride + i);
      }
}

/// `rotated` may be `x`.
void rotateFloats(const float *x, size_t width, float *rotated) {
  forVectors(width, [&](size_t i, size_t count)
                        HWY_ATTR { store(load(x + i, count) * signsAt(i), rotated + i); });
  std::fill(rotated + width, rotated + rotatedWidth(width), 0.0F);
  hadamard(rotated, width);
}

/// `weight` is null for no norm.
void rotateRows(const Launch &launch, Worker &worker, const float *weight, std::int8_t *result) {
  const size_t width = launch.params.width;
  auto *rotated = worker.scratch<float>(rotatedWidth(width));
  for (auto [row, end] = worker.share(launch.rowCount() * headCount(launch.params)); row < end;
       ++row) {
    const float *x = launch.operand<float>(0) + row * width;
    if (weight)
      normalise(x, weight, launch.params, rotated);
    rotateFloats(weight ? rotated : x, width, rotated);
    roundToInt8(rotated, rotatedWidth(width), result + row * rotatedRowBytes(width)).energy =
        sumOfSquares(rotated, rotatedWidth(width));
  }
}

void rotate(const Launch &launch, Worker &worker) {
  rotateRows(launch, worker, nullptr, launch.operand<std::int8_t>(1));
}

void normRotate(const Launch &launch, Worker &worker) {
  rotateRows(launch, worker, launch.operand<float>(1), launch.operand<std::int8_t>(2));
}

void unrotate(const Launch &launch, Worker &worker) {
  const size_t width = launch.params.width;
  const size_t padded = rotatedWidth(width);
  auto *turned = worker.scratch<float>(padded);
  for (auto [row, end] = worker.share(launch.rowCount()); row < end; ++row) {
    std::copy_n(launch.operand<float>(0) + row * padded, padded, turned);
    hadamard(turned, width);
    float *y = launch.operand<float>(1) + row * width;
    forVectors(width, [&](size_t i, size_t count)
                          HWY_ATTR { store(load(turned + i) * signsAt(i), y + i, count); });
  }
}

} // namespace
} // namespace moert::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace moert::cpu {
MOE_EXPORT_KERNEL(rotate)
MOE_EXPORT_KERNEL(normRotate)
MOE_EXPORT_KERNEL(unrotate)
} // namespace moert::cpu

namespace moert {
namespace cpu {
HWY_EXPORT(rotateFloats);
}
void rotateRow(std::span<const float> row, float *rotated) {
  using namespace cpu;
  HWY_DYNAMIC_DISPATCH(rotateFloats)(row.data(), row.size(), rotated);
}
} // namespace moert
#endif
