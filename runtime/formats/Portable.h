// What lets one format header serve the packer, the CPU kernels and the CUDA kernels.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define MOE_INLINE __host__ __device__ __forceinline__
#define MOE_UNROLLED _Pragma("unroll")
#else
// Forced, so that the code takes on the SIMD target of its caller.
#define MOE_INLINE inline __attribute__((always_inline))
// Arrays of vectors stay in registers only if the loops over them are unrolled.
#define MOE_UNROLLED _Pragma("GCC unroll 16")
#endif

namespace moert {

MOE_INLINE constexpr size_t divideUp(size_t value, size_t unit) {
  return (value + unit - 1) / unit;
}
MOE_INLINE constexpr size_t roundUp(size_t value, size_t unit) {
  return divideUp(value, unit) * unit;
}

/// A cache line. Every buffer, and every section of a weight, starts on one.
inline constexpr size_t kLineBytes = 64;

} // namespace moert
