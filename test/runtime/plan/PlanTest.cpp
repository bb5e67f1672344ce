// Reading and checking plans.
#include "runtime/plan/Folder.h"
#include "runtime/plan/Work.h"
#include "runtime/system/Error.h"
#include "runtime/system/Files.h"
#include "test/runtime/plan/EveryKernelPlan.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <random>

namespace moert {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

StepT &stepOf(PlanT &plan, Kernel kernel) {
  return *plan.decode->subgraphs[0]->stages[static_cast<size_t>(kernel)]->steps[0];
}

BufferT &operandOf(PlanT &plan, Kernel kernel, size_t index) {
  return *plan.buffers[stepOf(plan, kernel).operands[index]];
}

void expectRefused(const char *cause, void (*damage)(PlanT &)) {
  PlanT plan = everyKernelPlan();
  damage(plan);
  EXPECT_THAT([&] { checkPlan(plan); }, ThrowsMessage<Error>(HasSubstr(cause)));
}

TEST(CheckPlan, RefusesWhatWouldLeaveABuffer) {
  expectRefused("does not fit", [](PlanT &plan) { --operandOf(plan, Kernel::Linear, 1).bytes; });
  expectRefused("does not fit", [](PlanT &plan) { ++plan.decode->maxTokens; });
  expectRefused("outside its space", [](PlanT &plan) { plan.weightsFileBytes /= 2; });
  expectRefused("misaligned", [](PlanT &plan) { plan.buffers[0]->offset = 4; });
  expectRefused("is no buffer", [](PlanT &plan) { stepOf(plan, Kernel::Add).operands[0] = 1e6; });
  expectRefused("3 operands", [](PlanT &plan) { stepOf(plan, Kernel::Add).operands.pop_back(); });
  expectRefused("context", [](PlanT &plan) { plan.context *= 4; });
  expectRefused("vocabulary", [](PlanT &plan) { stepOf(plan, Kernel::Embed).params->outputs = 9; });
}

TEST(CheckPlan, RefusesWhatALaneCannotDo) {
  expectRefused("cannot be in GpuArena",
                [](PlanT &plan) { operandOf(plan, Kernel::Add, 0).space = Space::GpuArena; });
  expectRefused("cannot be in HostWeights",
                [](PlanT &plan) { stepOf(plan, Kernel::Add).operands[2] = 2; });
  expectRefused("waits for", [](PlanT &plan) { plan.decode->subgraphs[0]->waitsFor = 0; });
  expectRefused("more experts", [](PlanT &plan) { stepOf(plan, Kernel::Route).params->top = 9; });
}

class PlanFile : public testing::Test {
protected:
  void SetUp() override { std::filesystem::create_directories(folder); }
  void TearDown() override { std::filesystem::remove_all(folder); }

  std::filesystem::path folder = fmt::format("{}plan-{}", testing::TempDir(), getpid());
  PlanT plan = everyKernelPlan();
};

TEST_F(PlanFile, ReadsBackWhatWasWritten) {
  writePlan(folder, plan);
  PlanT read = readPlan(folder);
  EXPECT_EQ(read.buffers.size(), plan.buffers.size());
  EXPECT_EQ(stepOf(read, Kernel::Experts).operands, stepOf(plan, Kernel::Experts).operands);
}

TEST_F(PlanFile, NamesAVersionFromALaterRelease) {
  plan.formatVersion = 99;
  writePlan(folder, plan);
  EXPECT_THAT([&] { readPlan(folder); }, ThrowsMessage<Error>(HasSubstr("format version 99")));
}

TEST_F(PlanFile, RefusesATruncatedFile) {
  writePlan(folder, plan);
  const std::string whole = readFile(folder / kPlanFile);
  std::mt19937 random(1);
  for (int trial = 0; trial < 20; ++trial) {
    writeFile(folder / kPlanFile, whole.substr(0, trial ? random() % (whole.size() - 8) : 0));
    EXPECT_THAT([&] { readPlan(folder); }, ThrowsMessage<Error>(HasSubstr("truncated")));
  }
}

TEST(Work, CountsTheBitsOfActiveAndCriticalNeurons) {
  ParamsT params;
  params.width = 1024;
  params.neurons = 512;
  params.experts = 32;
  params.top = 8;
  params.bits = 3;
  params.residualBits = 4;
  const double weights = 8.0 * 512 * 3 * 1024;
  const double scaleBytes = 8.0 * 512 * 3 * 4;
  const Work work = workOf(Kernel::SplitExperts, params, {.criticalShare = 0.25});
  EXPECT_DOUBLE_EQ(work.streamedBytes, weights * 3 / 8 + scaleBytes);
  EXPECT_DOUBLE_EQ(work.gatheredBytes, weights * 0.25 * 4 / 8);
}

} // namespace
} // namespace moert
