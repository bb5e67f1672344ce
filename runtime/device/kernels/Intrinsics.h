// Chooses what the kernels stand on: CUDA's intrinsics, or the simulator's.
//
// Either header defines MOE_GPU, the namespace that keeps the two builds apart, and:
//   MOE_DEVICE, MOE_UNROLL(n)        mark a kernel's functions, and ask for a loop to be unrolled
//   entryOf<K>()                     the address of a kernel that calls K::main(K::Args) in each of
//                                    K::kThreads threads
//   threadIndex, blockIndex, blockCount, sharedMemory, syncBlock
//   syncWarp, shuffleXor, ballot, warpSum of integers, warpMax of unsigned integers
//                                    all 32 threads of a warp must reach these together
//   load<T>                          of an address that is aligned for T
//   loadFresh                        past any cache of host memory
//   loadAcquire, storeRelease        at the scope of the whole system
//   nanoseconds, backOff             a clock, and a short sleep in a kernel of one thread
//   dp4a(levels, inputs, sum)        of unsigned bytes with signed bytes
//   permuteBytes, popCount, lowestBit, multiplyAdd, roundToInt, bitsOf, floatOf,
//   halfToFloat, floatToHalf
#pragma once

#ifdef __CUDACC__
#include "runtime/device/cuda/Intrinsics.h"
#else
#include "runtime/device/sim/Intrinsics.h"
#endif
