// A compiled model's GPU lane against the same plan on the CPU.
//
// MOEC_TEST_MODEL is the model's folder. For a large one, MOEC_TEST_SEEDS and MOEC_TEST_TOKENS cut
// down the number of orders that are tried and the length of the prompt.
#include "runtime/executor/Executor.h"
#include "runtime/plan/Folder.h"
#include "runtime/plan/Signature.h"
#include "test/runtime/device/Devices.h"
#include "test/runtime/device/Replay.h"

#include <gmock/gmock.h>

#include <cmath>
#include <random>
#include <set>

namespace moert::test {
namespace {

constexpr Phase kPhases[] = {Phase::Prefill, Phase::Decode};

size_t setting(const char *variable, size_t otherwise) {
  const char *value = std::getenv(variable);
  return value ? std::stoul(value) : otherwise;
}

std::vector<const StepT *> stepsOn(const ProgramT &program, Lane lane) {
  std::vector<const StepT *> steps;
  for (const auto &subgraph : program.subgraphs)
    for (const auto &stage : subgraph->stages)
      for (const auto &step : stage->steps)
        if (subgraph->lane == lane)
          steps.push_back(step.get());
  return steps;
}

class Plan : public testing::Test {
protected:
  void SetUp() override {
    const char *folder = std::getenv("MOEC_TEST_MODEL");
    ASSERT_NE(folder, nullptr) << "set MOEC_TEST_MODEL to a model that was compiled for a GPU";
    plan = readPlan(folder);
    weights = mapWeights(folder, plan);
  }

  /// Prefills a prompt in two chunks and decodes a few tokens; returns the logits of each run.
  std::vector<float> converse(const ExecutorOptions &options) const {
    constexpr size_t kDecodedTokens = 3;
    Executor executor(
        plan, [&](const BufferT &buffer) { return weights.data() + buffer.offset; }, options);
    std::mt19937 random(1);
    std::vector<float> logits;
    std::uint32_t position = 0;
    const auto run = [&](Phase phase, size_t tokens, size_t outputs) {
      tokens = std::min<size_t>(tokens, programOf(plan, phase).maxTokens);
      std::vector<BatchRow> rows;
      while (rows.size() < tokens)
        rows.push_back({std::uint32_t(random() % plan.vocabulary), position++, plan.sequences - 1,
                        std::uint32_t(tokens - 1)});
      std::ranges::copy(executor.run(phase, rows, outputs), std::back_inserter(logits));
    };
    const size_t prompt = setting("MOEC_TEST_TOKENS", 36);
    run(Phase::Prefill, prompt / 4 + 1, 0);
    run(Phase::Prefill, prompt - prompt / 4, 1);
    for (size_t i = 0; i < kDecodedTokens; ++i)
      run(Phase::Decode, 1, 1);
    return logits;
  }

  PlanT plan;
  Pages weights;
};

TEST_F(Plan, IsHybrid) {
  for (const Phase phase : kPhases) {
    const auto has = [&](Lane lane, Kernel kernel) {
      return std::ranges::count(stepsOn(programOf(plan, phase), lane), kernel, &StepT::kernel) > 0;
    };
    EXPECT_TRUE(has(Lane::Gpu, Kernel::SplitRoute));
    EXPECT_TRUE(has(Lane::Gpu, Kernel::BaseDown));
    EXPECT_TRUE(has(Lane::Cpu, Kernel::ResidualGlu));
  }
}

TEST_F(Plan, TheSimulatorCatchesEachDeletedWait) {
  std::uint64_t deleted = 0;
  for (const Phase phase : kPhases)
    for (const auto &subgraph : programOf(plan, phase).subgraphs)
      if (const int awaited = std::exchange(subgraph->waitsFor, -1); awaited >= 0) {
        const ExecutorOptions options{.device = DeviceKind::Sim,
                                      .deviceOptions = {.seed = ++deleted}};
        EXPECT_THAT([&] { converse(options); },
                    testing::ThrowsMessage<Error>(testing::HasSubstr("race")))
            << "without the wait of " << subgraph->name;
        subgraph->waitsFor = awaited;
      }
  EXPECT_GT(deleted, 0);
  fmt::print("deleted {} waits, one at a time\n", deleted);
}

class PlanOnDevice : public Plan, public testing::WithParamInterface<std::string> {
protected:
  void SetUp() override {
    requireDevice(GetParam());
    Plan::SetUp();
  }
};

/// On a real GPU the order is the hardware's, and the seeds are only repeats.
TEST_P(PlanOnDevice, GivesTheSameBitsInAnyOrder) {
  const auto logitsWith = [&](std::uint64_t seed) {
    return converse({.device = parseDeviceKind(GetParam()),
                     .threads = unsigned(1 + seed % 2),
                     .deviceOptions = {.seed = seed}});
  };
  const std::vector<float> first = logitsWith(0);
  ASSERT_FALSE(first.empty());
  ASSERT_TRUE(std::ranges::all_of(first, [](float logit) { return std::isfinite(logit); }));
  for (std::uint64_t seed = 1; seed < setting("MOEC_TEST_SEEDS", 24); ++seed)
    ASSERT_TRUE(std::ranges::equal(std::as_bytes(std::span(first)),
                                   std::as_bytes(std::span<const float>(logitsWith(seed)))))
        << "seed " << seed;
}

/// Steps of the CPU lane are replayed too, since another plan may put them on the GPU.
TEST_P(PlanOnDevice, MatchesTheCpuStepByStep) {
  constexpr double kMostError = 1e-3, kMostTies = 1e-3;
  std::set<const StepT *> unseen;
  for (const Phase phase : kPhases)
    std::ranges::copy(stepsOn(programOf(plan, phase), Lane::Gpu),
                      std::inserter(unseen, unseen.end()));
  ASSERT_FALSE(unseen.empty());

  Replay replay(openDevice(GetParam(), {}));
  const auto observe = [&](const StepT &step, const Launch &launch,
                           const std::function<void()> &run) {
    unseen.erase(&step);
    if (runsOn(step.kernel, Lane::Gpu))
      replay.step(launch, run);
    else
      run();
  };
  converse({.device = DeviceKind::Cpu, .observer = observe});

  EXPECT_TRUE(unseen.empty());
  for (const auto &[kernel, error] : replay.errors) {
    fmt::print("{:<14}{:.1e}\n", EnumNameKernel(kernel), error);
    EXPECT_LE(error, kMostError) << EnumNameKernel(kernel);
  }
  fmt::print("{} of {} roundings and critical bits differ\n", replay.ties, replay.choices);
  EXPECT_LE(replay.ties, kMostTies * replay.choices);
}

INSTANTIATE_TEST_SUITE_P(Devices, PlanOnDevice, testing::ValuesIn(kDeviceNames),
                         [](const auto &info) { return info.param; });

} // namespace
} // namespace moert::test
