// The intrinsics of kernels/Intrinsics.h, on a real GPU of sm_80 or later.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>

#define MOE_GPU cuda
#define MOE_DEVICE __device__ __forceinline__
#define MOE_PRAGMA(text) _Pragma(#text)
#ifdef __CUDA_ARCH__
#define MOE_UNROLL(count) MOE_PRAGMA(unroll count)
#else
#define MOE_UNROLL(count)
#endif

namespace moert::cuda {

template <class K>
__global__ void __launch_bounds__(K::kThreads)
    entry(const __grid_constant__ typename K::Args args) {
  K::main(args);
}

template <class K>
void *entryOf() {
  return reinterpret_cast<void *>(&entry<K>);
}

MOE_DEVICE unsigned threadIndex() { return threadIdx.x; }
MOE_DEVICE unsigned blockIndex() { return blockIdx.x; }
MOE_DEVICE unsigned blockCount() { return gridDim.x; }
MOE_DEVICE void *sharedMemory() {
  extern __shared__ uint4 blockMemory[];
  return blockMemory;
}
MOE_DEVICE void syncBlock() { __syncthreads(); }

inline constexpr unsigned kWholeWarp = 0xFFFFFFFF;

MOE_DEVICE void syncWarp() { __syncwarp(); }
MOE_DEVICE int shuffleXor(int value, unsigned mask) {
  return __shfl_xor_sync(kWholeWarp, value, mask);
}
MOE_DEVICE std::uint32_t ballot(bool vote) { return __ballot_sync(kWholeWarp, vote); }
MOE_DEVICE int warpSum(int value) { return __reduce_add_sync(kWholeWarp, value); }
MOE_DEVICE std::uint32_t warpMax(std::uint32_t value) {
  return __reduce_max_sync(kWholeWarp, value);
}

template <class T>
MOE_DEVICE T load(const void *address) {
  return *static_cast<const T *>(address);
}
MOE_DEVICE std::uint32_t loadFresh(const std::uint32_t *address) { return __ldcv(address); }

// Aligned loads and stores are atomic across PCIe; read-modify-writes need not be, so none is used.
MOE_DEVICE std::uint64_t loadAcquire(const std::uint64_t *address) {
  std::uint64_t value;
  asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
  return value;
}
MOE_DEVICE void storeRelease(std::uint64_t *address, std::uint64_t value) {
  asm volatile("st.release.sys.u64 [%0], %1;" : : "l"(address), "l"(value) : "memory");
}

MOE_DEVICE std::uint64_t nanoseconds() {
  std::uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}
/// Well under the round trip of one look at host memory.
MOE_DEVICE void backOff() { __nanosleep(100); }

MOE_DEVICE int dp4a(std::uint32_t levels, std::uint32_t inputs, int sum) {
  asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(levels), "r"(inputs));
  return sum;
}
MOE_DEVICE std::uint32_t permuteBytes(std::uint32_t low, std::uint32_t high,
                                      std::uint32_t nibbles) {
  return __byte_perm(low, high, nibbles);
}
MOE_DEVICE unsigned popCount(std::uint32_t bits) { return __popc(bits); }
MOE_DEVICE unsigned lowestBit(std::uint32_t bits) { return __ffs(bits) - 1; }
MOE_DEVICE float multiplyAdd(float a, float b, float sum) { return __fmaf_rn(a, b, sum); }
MOE_DEVICE int roundToInt(float value) { return __float2int_rn(value); }
MOE_DEVICE std::uint32_t bitsOf(float value) { return __float_as_uint(value); }
MOE_DEVICE float floatOf(std::uint32_t bits) { return __uint_as_float(bits); }
MOE_DEVICE float halfToFloat(std::uint16_t bits) { return __half2float(__ushort_as_half(bits)); }
MOE_DEVICE std::uint16_t floatToHalf(float value) {
  return __half_as_ushort(__float2half_rn(value));
}

} // namespace moert::cuda
