// The intrinsics of kernels/Intrinsics.h, on the fibers of a simulated block.
#pragma once

#include "runtime/device/sim/Block.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#define MOE_GPU sim
#define MOE_DEVICE MOE_INLINE
#define MOE_UNROLL(count)

namespace moert::sim {

template <class K>
void *entryOf() {
  const Entry entry = [](const void *args) {
    K::main(*static_cast<const typename K::Args *>(args));
  };
  return reinterpret_cast<void *>(entry);
}

MOE_DEVICE void syncBlock() { suspend(Stop::BlockBarrier); }
MOE_DEVICE void syncWarp() { exchange(0); }
MOE_DEVICE int shuffleXor(int value, unsigned mask) {
  return exchange(value)[threadIndex() % kWarpSize ^ mask];
}
MOE_DEVICE int warpSum(int value) {
  const WarpValues &values = exchange(value);
  return std::reduce(values.begin(), values.end());
}
MOE_DEVICE std::uint32_t ballot(bool vote) {
  return warpSum(std::uint32_t{vote} << threadIndex() % kWarpSize);
}
MOE_DEVICE std::uint32_t warpMax(std::uint32_t value) { return std::ranges::max(exchange(value)); }

template <class T>
MOE_DEVICE T load(const void *address) {
  if (reinterpret_cast<std::uintptr_t>(address) % alignof(T) != 0) [[unlikely]]
    misaligned();
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
}
MOE_DEVICE std::uint32_t loadFresh(const std::uint32_t *address) {
  return load<std::uint32_t>(address);
}
MOE_DEVICE std::uint64_t loadAcquire(std::uint64_t *address) {
  return std::atomic_ref(*address).load(std::memory_order_acquire);
}
MOE_DEVICE void storeRelease(std::uint64_t *address, std::uint64_t value) {
  std::atomic_ref(*address).store(value, std::memory_order_release);
}

MOE_DEVICE void backOff() { suspend(Stop::Sleep); }

MOE_DEVICE int dp4a(std::uint32_t levels, std::uint32_t inputs, int sum) {
  for (int shift = 0; shift < 32; shift += 8)
    sum += static_cast<std::uint8_t>(levels >> shift) * static_cast<std::int8_t>(inputs >> shift);
  return sum;
}
MOE_DEVICE std::uint32_t permuteBytes(std::uint32_t low, std::uint32_t high,
                                      std::uint32_t nibbles) {
  const std::uint64_t bytes = std::uint64_t{high} << 32 | low;
  std::uint32_t chosen = 0;
  for (int i = 0; i < 4; ++i)
    chosen |= (bytes >> 8 * (nibbles >> 4 * i & 7) & 0xFF) << 8 * i;
  return chosen;
}
MOE_DEVICE unsigned popCount(std::uint32_t bits) { return std::popcount(bits); }
MOE_DEVICE unsigned lowestBit(std::uint32_t bits) { return std::countr_zero(bits); }
/// Rounds twice where a GPU rounds once: not every CPU has the instruction.
MOE_DEVICE float multiplyAdd(float a, float b, float sum) { return a * b + sum; }
MOE_DEVICE int roundToInt(float value) { return std::lrint(value); }
MOE_DEVICE std::uint32_t bitsOf(float value) { return std::bit_cast<std::uint32_t>(value); }
MOE_DEVICE float floatOf(std::uint32_t bits) { return std::bit_cast<float>(bits); }
MOE_DEVICE float halfToFloat(std::uint16_t bits) { return std::bit_cast<_Float16>(bits); }
MOE_DEVICE std::uint16_t floatToHalf(float value) {
  return std::bit_cast<std::uint16_t>(static_cast<_Float16>(value));
}

} // namespace moert::sim
