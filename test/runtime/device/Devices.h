// Opens the devices that tests run on, and runs one step on them.
#pragma once

#include "runtime/device/Device.h"
#include "runtime/system/Error.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <cstring>

namespace moert::test {

inline const std::vector<std::string> kDeviceNames{"sim", "cuda"};

inline std::unique_ptr<Device> openDevice(const std::string &name, const DeviceOptions &options) {
  return name == "cuda" ? openCuda(options) : openSimulator(options);
}

/// For a fixture's SetUp. Skips the test where the device does not open, or fails it if
/// MOEC_REQUIRE_GPU is set.
inline void requireDevice(const std::string &name) {
  try {
    openDevice(name, {});
  } catch (const Error &error) {
    if (std::getenv("MOEC_REQUIRE_GPU"))
      FAIL() << error.what();
    GTEST_SKIP() << error.what();
  }
}

inline Memory uploaded(Device &device, std::span<const std::byte> bytes) {
  Memory memory = device.allocate(bytes.size());
  device.upload(memory.get(), bytes);
  return memory;
}

/// The launch's operands are on the device, and its batch is anywhere on the host.
inline void runAlone(Device &device, Launch launch) {
  const Memory batch = device.allocateShared(Batch::bytes(launch.maxTokens));
  std::memcpy(batch.get(), launch.batch, Batch::bytes(launch.batch->tokens));
  launch.batch = reinterpret_cast<const Batch *>(batch.get());
  const BoundSubgraph subgraph{.name = "alone", .lane = Lane::Gpu, .stages = {{launch}}};
  const std::unique_ptr<Graph> graph = device.build({&subgraph, 1}, launch.batch, launch.maxTokens);
  graph->launch();
  graph->finish();
}

} // namespace moert::test
