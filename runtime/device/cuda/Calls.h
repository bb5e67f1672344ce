// Checks the calls of the CUDA runtime, and owns its handles.
#pragma once

#include "runtime/system/Error.h"

#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>

namespace moert::cuda {

/// `doing` completes "CUDA failed to".
inline void check(cudaError_t status, std::string_view doing,
                  std::string_view advice = "look at the GPU in nvidia-smi, or use --device cpu") {
  if (status != cudaSuccess)
    throw Error("CUDA failed to {}: {} ({}); {}", doing, cudaGetErrorString(status),
                cudaGetErrorName(status), advice);
}

/// A release fails only after a fault that has been reported, or while the process ends.
template <auto kRelease>
struct Release {
  template <class T>
  void operator()(T *handle) const {
    static_cast<void>(kRelease(handle));
  }
};

template <class Handle, auto kRelease>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release<kRelease>>;

/// Also loads the kernel now. Left to the first launch, a load can wait for the GPU to be idle,
/// which it never is while a wait kernel spins.
inline void requireKernel(const void *entry, std::string_view gpu) {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, entry), fmt::format("load a kernel on {}", gpu),
        "the kernels need compute capability 8.0 or later; use --device cpu");
}

} // namespace moert::cuda
