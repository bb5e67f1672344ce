// The first GPU that CUDA_VISIBLE_DEVICES leaves, which is every thread's current device by
// default.
#include "runtime/device/cuda/CudaGraph.h"

namespace moert {
namespace cuda {
namespace {

/// As many blocks of 256 threads as a multiprocessor can hold; more would only queue.
constexpr unsigned kBlocksPerMultiprocessor = 8;

cudaDeviceProp findGpu() {
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "find a driver");
  if (driver == 0)
    throw Error("there is no NVIDIA driver on this machine; install one, or use --device cpu");
  cudaDeviceProp properties;
  check(cudaGetDeviceProperties(&properties, 0), "find a GPU",
        fmt::format(
            "it takes a GPU and a driver for CUDA {} (this one is for {}.{}), or --device cpu",
            CUDART_VERSION / 1000, driver / 1000, driver % 1000 / 10));
  if (!properties.unifiedAddressing || !properties.canMapHostMemory)
    throw Error("{} cannot address host memory, which the lanes talk through; use --device cpu",
                properties.name);
  return properties;
}

class CudaDevice final : public Device {
public:
  explicit CudaDevice(const DeviceOptions &options) : options(options), properties(findGpu()) {
    cudaStream_t created = nullptr;
    check(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking), "open the GPU");
    stream.reset(created);
    requireKernel(cudaKernels().handshake(HandshakeKernel::Wait, {}).entry, name());
  }

  std::string name() const override {
    return fmt::format("{}, sm_{}{}", properties.name, properties.major, properties.minor);
  }

  Bytes freeBytes() const override {
    size_t free = 0, total = 0;
    check(cudaMemGetInfo(&free, &total), "measure the GPU's memory");
    return free;
  }

  Memory allocate(Bytes size) override {
    void *start = nullptr;
    check(cudaMalloc(&start, size), fmt::format("allocate {} on the GPU", formatBytes(size)),
          "free some, or plan again with `moec compile DIR --set gpu.memory_gb=N`");
    return {static_cast<std::byte *>(start), Release<cudaFree>{}};
  }

  /// With unified addressing, memory from cudaHostAlloc has one address for the host and the GPU.
  Memory allocateShared(Bytes size) override {
    void *start = nullptr;
    check(cudaHostAlloc(&start, size, cudaHostAllocMapped),
          fmt::format("pin {} of host memory", formatBytes(size)),
          "free some, or plan again with `moec compile DIR --max-batch N` for a smaller batch");
    return {static_cast<std::byte *>(start), Release<cudaFreeHost>{}};
  }

  void upload(std::byte *to, std::span<const std::byte> from) override {
    copy(to, from.data(), from.size(), cudaMemcpyHostToDevice, "copy to the GPU");
  }
  void download(std::span<std::byte> to, const std::byte *from) override {
    copy(to.data(), from, to.size(), cudaMemcpyDeviceToHost, "copy from the GPU");
  }

  std::unique_ptr<Graph> build(std::span<const BoundSubgraph> subgraphs, const Batch *batch,
                               size_t maxTokens) override {
    return std::make_unique<CudaGraph>(*this, BoundProgram{subgraphs, batch, maxTokens}, options,
                                       properties.multiProcessorCount * kBlocksPerMultiprocessor,
                                       stream.get());
  }

private:
  /// On the graphs' own stream: a plain cudaMemcpy can return before its bytes have arrived.
  void copy(void *to, const void *from, Bytes size, cudaMemcpyKind kind, const char *doing) {
    check(cudaMemcpyAsync(to, from, size, kind, stream.get()), doing);
    check(cudaStreamSynchronize(stream.get()), doing);
  }

  DeviceOptions options;
  cudaDeviceProp properties;
  Owned<cudaStream_t, cudaStreamDestroy> stream;
};

} // namespace
} // namespace cuda

std::unique_ptr<Device> openCuda(const DeviceOptions &options) {
  return std::make_unique<cuda::CudaDevice>(options);
}

} // namespace moert
