// The simulated GPU: its memory, and the checks that a program passes before it runs there.
#include "runtime/device/sim/Races.h"
#include "runtime/device/sim/SimulatedGraph.h"
#include "runtime/system/Error.h"
#include "runtime/system/Machine.h"

#include <cstring>
#include <map>

namespace moert {
namespace sim {
namespace {

/// As cudaMalloc aligns.
constexpr std::align_val_t kAlignment{256};

enum class Place : std::uint8_t { Host, Pinned, Device };

class Simulator final : public Device {
public:
  explicit Simulator(const DeviceOptions &options) : options(options) {}

  std::string name() const override { return fmt::format("simulated GPU, seed {}", options.seed); }

  Bytes freeBytes() const override {
    Bytes free = usableMemory();
    for (const auto &[begin, region] : regions)
      free -= std::min(free, region.size);
    return free;
  }

  Memory allocate(Bytes size) override { return allocateIn(Place::Device, size); }
  Memory allocateShared(Bytes size) override { return allocateIn(Place::Pinned, size); }

  void upload(std::byte *to, std::span<const std::byte> from) override {
    requireOnDevice(to, from.size());
    std::ranges::copy(from, to);
  }
  void download(std::span<std::byte> to, const std::byte *from) override {
    requireOnDevice(from, to.size());
    std::copy_n(from, to.size(), to.data());
  }

  std::unique_ptr<Graph> build(std::span<const BoundSubgraph> subgraphs, const Batch *batch,
                               size_t maxTokens) override {
    if (placeOf(reinterpret_cast<std::uintptr_t>(batch), Batch::bytes(maxTokens)) != Place::Pinned)
      throw Error("a batch of {} tokens is not in pinned memory, so a GPU cannot read it",
                  maxTokens);
    checkReach(subgraphs);
    checkRaces(subgraphs);
    return std::make_unique<SimulatedGraph>(*this, BoundProgram{subgraphs, batch, maxTokens},
                                            options, multiprocessors);
  }

private:
  struct Region {
    Bytes size;
    Place place;
  };

  Memory allocateIn(Place place, Bytes size) {
    void *start = size <= freeBytes() ? operator new(size, kAlignment, std::nothrow) : nullptr;
    if (!start)
      throw Error("the simulated GPU needs {} more than this machine can give; use --device cpu",
                  formatBytes(size));
    std::memset(start, kPoison, size);
    regions[reinterpret_cast<std::uintptr_t>(start)] = {size, place};
    return {static_cast<std::byte *>(start), [this](std::byte *address) {
              regions.erase(reinterpret_cast<std::uintptr_t>(address));
              operator delete(address, kAlignment);
            }};
  }

  /// Bytes that do not all lie in one allocation count as the host's.
  Place placeOf(std::uintptr_t begin, Bytes size) const {
    const auto after = regions.upper_bound(begin);
    if (after == regions.begin())
      return Place::Host;
    const auto &[start, region] = *std::prev(after);
    return begin + size <= start + region.size ? region.place : Place::Host;
  }

  void requireOnDevice(const std::byte *start, Bytes size) const {
    if (size > 0 && placeOf(reinterpret_cast<std::uintptr_t>(start), size) != Place::Device)
      throw Error("a transfer of {} is not within the simulated GPU's memory", formatBytes(size));
  }

  /// Here every address works from both lanes, which a real GPU would not forgive.
  void checkReach(std::span<const BoundSubgraph> subgraphs) const {
    for (const Touch &touch : touchesOf(subgraphs)) {
      const Lane lane = subgraphs[touch.subgraph].lane;
      const Place place = placeOf(touch.begin, touch.end - touch.begin);
      const bool crosses = place == Place::Pinned && touch.launch->kernel == Kernel::Copy;
      if ((place == Place::Device) != (lane == Lane::Gpu) && !crosses)
        throw Error("{} is not in memory that the {} lane can reach", describe(touch, subgraphs),
                    EnumNameLane(lane));
    }
  }

  DeviceOptions options;
  std::map<std::uintptr_t, Region> regions;
  Multiprocessors multiprocessors;
};

} // namespace
} // namespace sim

std::unique_ptr<Device> openSimulator(const DeviceOptions &options) {
  return std::make_unique<sim::Simulator>(options);
}

} // namespace moert
