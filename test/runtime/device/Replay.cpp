// Compares each kind of result between the CPU and a device.
#include "test/runtime/device/Replay.h"

#include "runtime/formats/SplitExperts.h"
#include "runtime/plan/Signature.h"
#include "test/runtime/device/Devices.h"

#include <algorithm>
#include <cmath>

namespace moert::test {
namespace {

template <class T>
std::span<const T> as(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const T *>(bytes.data()), bytes.size() / sizeof(T)};
}

std::vector<int> roundedToInt8(std::span<const float> h) {
  const auto [least, most] = std::ranges::minmax(h);
  const float peak = std::max(most, -least);
  std::vector<int> integers;
  for (const float value : h)
    integers.push_back(peak > 0 ? std::lrint(value * (kInt8Peak / peak)) : 0);
  return integers;
}

} // namespace

void Replay::step(const Launch &launch, const std::function<void()> &runOnCpu) {
  const std::vector<Operand> operands = signature(launch.kernel, launch.params);
  const auto onHost = [&](size_t i) {
    return std::span<const std::byte>(
        launch.operands[i], operands[i].totalBytes(launch.batch->tokens, launch.batch->outputs));
  };

  Launch replayed = launch;
  std::vector<Memory> buffers;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].access == Access::Weight) {
      Memory &weight = weights[launch.operands[i]];
      if (!weight)
        weight = uploaded(*device, onHost(i));
      replayed.operands[i] = weight.get();
      continue;
    }
    buffers.push_back(device->allocate(operands[i].totalBytes(launch.maxTokens, launch.maxRows)));
    replayed.operands[i] = buffers.back().get();
    if (operands[i].access != Access::Write)
      device->upload(replayed.operands[i], onHost(i));
  }
  runAlone(*device, replayed);
  runOnCpu();

  std::vector<std::vector<std::byte>> results(operands.size());
  for (size_t i = 0; i < operands.size(); ++i)
    if (writes(operands[i].access)) {
      results[i].resize(onHost(i).size());
      device->download(results[i], replayed.operands[i]);
    }

  if (launch.kernel == Kernel::Copy || launch.kernel == Kernel::Append ||
      launch.kernel == Kernel::Arbitrate) {
    EXPECT_TRUE(std::ranges::equal(results.back(), onHost(operands.size() - 1)))
        << EnumNameKernel(launch.kernel) << " is not exact";
    return;
  }
  for (size_t row = 0; row < launch.rowCount(); ++row) {
    Row cpu, gpu;
    for (size_t i = 0; i < operands.size(); ++i)
      if (operands[i].access == Access::Write ||
          (launch.kernel == Kernel::BaseExperts && writes(operands[i].access))) {
        // The first half of that workspace is h.
        const Bytes bytes = operands[i].bytes / (operands[i].access == Access::Write ? 1 : 2);
        cpu.push_back(onHost(i).subspan(row * bytes, bytes));
        gpu.push_back(std::span(results[i]).subspan(row * bytes, bytes));
      }
    compareRow(launch, cpu, gpu);
  }
}

void Replay::compareRow(const Launch &launch, const Row &cpu, const Row &gpu) {
  const Kernel kernel = launch.kernel;
  if (kernel == Kernel::Rotate || kernel == Kernel::NormRotate)
    return compareRotated(kernel, cpu[0], gpu[0]);

  if (kernel == Kernel::Route) {
    for (size_t i = 0; i < launch.params.top; ++i) {
      const Route &expected = as<Route>(cpu[0])[i], &actual = as<Route>(gpu[0])[i];
      EXPECT_EQ(actual.expert, expected.expert);
      compareFloats(kernel, {&expected.gate, 1}, {&actual.gate, 1});
    }
    return;
  }

  compareFloats(kernel, as<float>(cpu[0]), as<float>(gpu[0]));
  if (kernel == Kernel::SplitRoute) {
    const auto expected = as<float>(cpu[2]);
    std::vector<float> h(as<float>(gpu[2]).begin(), as<float>(gpu[2]).end());
    for (size_t n = 0; n < h.size(); ++n)
      for (const NeuronRow row : {GateRow, UpRow, DownRow}) {
        const auto bit = [&](const Row &of) {
          return static_cast<int>(
              as<CriticalBits>(of[1])[n / kChunkNeurons].rows[row] >> n % kChunkNeurons & 1);
        };
        if (!agree(bit(cpu), bit(gpu)))
          h[n] = expected[n];
      }
    compareFloats(kernel, expected, h);
  } else if (kernel == Kernel::ResidualGlu || kernel == Kernel::BaseExperts) {
    const size_t neurons = as<float>(cpu[0]).size() / launch.params.top, tiesBefore = ties;
    for (size_t first = 0; first < launch.params.top * neurons; first += neurons) {
      const std::vector<int> expected = roundedToInt8(as<float>(cpu[0]).subspan(first, neurons));
      const std::vector<int> actual = roundedToInt8(as<float>(gpu[0]).subspan(first, neurons));
      for (size_t n = 0; n < neurons; ++n)
        agree(expected[n], actual[n]);
    }
    if (ties == tiesBefore)
      compareFloats(kernel, as<float>(cpu[1]), as<float>(gpu[1]));
  }
}

void Replay::compareFloats(Kernel kernel, std::span<const float> cpu, std::span<const float> gpu) {
  double difference = 0, length = 0;
  for (size_t i = 0; i < cpu.size(); ++i) {
    difference += std::pow(double{gpu[i]} - cpu[i], 2);
    length += std::pow(double{cpu[i]}, 2);
  }
  const double error = difference == 0 ? 0 : std::sqrt(difference / length);
  errors[kernel] = std::max(errors[kernel], std::isnan(error) ? HUGE_VAL : error);
}

void Replay::compareRotated(Kernel kernel, std::span<const std::byte> cpu,
                            std::span<const std::byte> gpu) {
  const size_t width = cpu.size() - sizeof(Int8Trailer);
  int sum = 0;
  for (size_t i = 0; i < width; ++i) {
    agree(as<std::int8_t>(cpu)[i], as<std::int8_t>(gpu)[i]);
    sum += as<std::int8_t>(gpu)[i];
  }
  Int8Trailer expected, actual;
  std::memcpy(&expected, &cpu[width], sizeof(expected));
  std::memcpy(&actual, &gpu[width], sizeof(actual));
  EXPECT_EQ(actual.sum, sum);
  compareFloats(kernel, {&expected.step, 1}, {&actual.step, 1});
  compareFloats(kernel, {&expected.energy, 1}, {&actual.energy, 1});
}

bool Replay::agree(int cpu, int gpu) {
  EXPECT_LE(std::abs(cpu - gpu), 1);
  ++choices;
  ties += cpu != gpu;
  return cpu == gpu;
}

} // namespace moert::test
