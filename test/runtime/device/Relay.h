// A small hybrid program, built by hand, in which the lanes pass rows back and forth.
#pragma once

#include "runtime/device/Device.h"

namespace moert::test {

/// In each round the GPU doubles the rows and sends them to the CPU, which triples them while the
/// GPU multiplies its own by five; the GPU then adds the two. So a round multiplies by 16.
class Relay {
public:
  static constexpr std::uint32_t kWidth = 300, kMaxTokens = 4;
  static constexpr int kRounds = 3;
  static constexpr float kGain = 16 * 16 * 16;
  static constexpr Bytes kBufferBytes = kMaxTokens * kWidth * sizeof(float);

  explicit Relay(std::unique_ptr<Device> opened) : device(std::move(opened)) {
    batch = reinterpret_cast<Batch *>(keep(device->allocateShared(Batch::bytes(kMaxTokens))));
    input = pinned(), sent = pinned(), answer = pinned(), output = pinned();
    float *x = onDevice(), *doubled = onDevice(), *own = onDevice(), *received = onDevice();

    add("input", Lane::Gpu, -1, {{copy(input, x)}});
    for (int round = 0; round < kRounds; ++round) {
      const std::string suffix = std::to_string(round);
      const int send =
          add("send" + suffix, Lane::Gpu, -1, {{scale(x, 2, doubled)}, {copy(doubled, sent)}});
      add("overlap" + suffix, Lane::Gpu, -1, {{scale(doubled, 5, own)}});
      const int reply = add("answer" + suffix, Lane::Cpu, send, {{scale(sent, 3, answer)}});
      add("merge" + suffix, Lane::Gpu, reply,
          {{copy(answer, received)}, {step(Kernel::Add, kWidth, 1, {own, received, x})}});
    }
    add("output", Lane::Gpu, -1, {{copy(x, output)}});
  }

  float *pinned() { return reinterpret_cast<float *>(keep(device->allocateShared(kBufferBytes))); }
  float *onDevice() { return reinterpret_cast<float *>(keep(device->allocate(kBufferBytes))); }

  Launch scale(float *x, float factor, float *y) const {
    return step(Kernel::Scale, kWidth, factor, {x, y});
  }
  Launch copy(float *x, float *y) const {
    return step(Kernel::Copy, kWidth * sizeof(float), 1, {x, y});
  }

  /// Returns the subgraph's index.
  int add(std::string name, Lane lane, int waitsFor, std::vector<std::vector<Launch>> stages) {
    if (waitsFor >= 0)
      subgraphs[waitsFor].signals = true;
    subgraphs.push_back({std::move(name), lane, waitsFor, false, std::move(stages)});
    return static_cast<int>(subgraphs.size()) - 1;
  }

  std::unique_ptr<Graph> build() { return device->build(subgraphs, batch, kMaxTokens); }

  /// Fills the input with `first` and the numbers after it, clears the output, and launches.
  void launch(Graph &graph, std::uint32_t tokens = kMaxTokens, float first = 1) {
    *batch = {tokens, 0};
    for (size_t i = 0; i < kMaxTokens * kWidth; ++i)
      input[i] = first + i, output[i] = 0;
    graph.launch();
  }

  /// The CPU lane's part of a run.
  void follow(Graph &graph) {
    for (size_t index = 0; index < subgraphs.size(); ++index)
      if (subgraphs[index].lane == Lane::Cpu) {
        graph.begin(index);
        const Launch &launch = subgraphs[index].stages[0][0];
        for (size_t i = 0; i < batch->tokens * kWidth; ++i)
          launch.operand<float>(1)[i] = launch.params.scale * launch.operand<float>(0)[i];
        graph.end(index);
      }
    graph.finish();
  }

  std::vector<float> results() const { return {output, output + kMaxTokens * kWidth}; }

  static std::vector<float> expected(std::uint32_t tokens = kMaxTokens, float first = 1) {
    std::vector<float> values(kMaxTokens * kWidth);
    for (size_t i = 0; i < tokens * kWidth; ++i)
      values[i] = kGain * (first + i);
    return values;
  }

  /// The first round's subgraphs.
  static constexpr size_t kSend = 1, kAnswer = 3, kMerge = 4;

  std::unique_ptr<Device> device;
  Batch *batch;
  float *input, *sent, *answer, *output;
  std::vector<BoundSubgraph> subgraphs;

private:
  std::byte *keep(Memory memory) { return memories.emplace_back(std::move(memory)).get(); }

  Launch step(Kernel kernel, std::uint32_t width, float scale,
              std::initializer_list<float *> operands) const {
    Launch launch;
    launch.kernel = kernel;
    launch.params.width = width;
    launch.params.scale = scale;
    launch.maxRows = launch.maxTokens = kMaxTokens;
    launch.batch = batch;
    for (size_t index = 0; float *operand : operands)
      launch.operands[index++] = reinterpret_cast<std::byte *>(operand);
    return launch;
  }

  std::vector<Memory> memories;
};

} // namespace moert::test
