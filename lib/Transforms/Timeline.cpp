// A clock for each lane, moved on by the roofline of each op and by the values that cross.
#include "lib/Transforms/Timeline.h"

#include "lib/CostModel/Roofline.h"
#include "lib/Transforms/SplitChain.h"

using namespace mlir;
using namespace moec::moe;
using moert::Lane;

namespace moec {
namespace {

/// About 500 of 49,000 logits lie within the default margin of the largest.
constexpr double kRefinedLogitShare = 0.01;

/// Enough for two decimals of r*.
constexpr int kBalanceSteps = 14;

constexpr auto kCpu = static_cast<size_t>(Lane::Cpu);
constexpr auto kGpu = static_cast<size_t>(Lane::Gpu);

} // namespace

Timeline::Timeline(ModelOp model, const Scope &scope, const Target &target, double depth,
                   bool fused)
    : hardware(target.hardware), logits(model.logits()) {
  const auto rowCount = [&](moert::Rows rows) {
    if (model.getPhase() != moert::Phase::Prefill)
      return target.sequences;
    return rows == moert::Rows::Tokens ? target.prefillTokens : 1;
  };
  const auto duration = [&](const Step &step, const Processor &processor) {
    const moert::Load load{static_cast<double>(rowCount(step.params.rows)), depth,
                           step.criticalShare, kRefinedLogitShare};
    return stepMicroseconds(processor, moert::workOf(step.kernel, step.params, load));
  };
  for (const KernelOp op : model.kernels()) {
    const Step step = scope.stepOf(op);
    durations[op] = {duration(step, hardware.cpu), duration(step, hardware.gpu)};
    for (const Binding &binding : step.bindings)
      if (binding.value && binding.rows)
        copies[binding.value] = copyMicroseconds(hardware, binding.bytes * rowCount(*binding.rows));
  }
  if (!fused)
    return;

  // A chain whose base is on the CPU will be one kernel, which reads the base of down only once.
  for (const SplitChain &chain : splitChains(model, scope)) {
    Step whole = scope.stepOf(chain.glu);
    whole.kernel = moert::Kernel::SplitExperts;
    whole.params.bits = scope.stepOf(chain.base).params.bits;
    for (Operation *op : chain.ops())
      if (op != chain.glu)
        durations[op][kCpu] = 0;
    durations[chain.base][kCpu] = duration(whole, hardware.cpu) - durations[chain.glu][kCpu];
  }
}

double Timeline::crossingMicroseconds(Value value) const {
  return copies.lookup(value) + hardware.syncMicroseconds;
}

double Timeline::microseconds(ArrayRef<PlacedOp> ops) const {
  struct Made {
    Lane lane;
    double at;
  };
  DenseMap<Value, Made> uncopied;
  std::array<double, 2> clock{};
  for (const auto [op, lane] : ops) {
    for (const Value operand : op->getOperands()) {
      const auto made = uncopied.find(operand);
      if (made == uncopied.end() || made->second.lane == lane)
        continue;
      // The GPU does the copy in both directions.
      if (lane == Lane::Gpu)
        clock[kGpu] = std::max(clock[kGpu], made->second.at + hardware.syncMicroseconds);
      clock[kGpu] += copies.lookup(operand);
      if (lane == Lane::Cpu)
        clock[kCpu] = std::max(clock[kCpu], clock[kGpu] + hardware.syncMicroseconds);
      uncopied.erase(made);
    }
    double &now = clock[static_cast<size_t>(lane)];
    now += durations.at(op)[static_cast<size_t>(lane)];
    for (const Value result : op->getResults()) {
      uncopied[result] = {lane, now};
      if (result == logits && lane == Lane::Gpu)
        now += crossingMicroseconds(result);
    }
  }
  return std::max(clock[kCpu], clock[kGpu]);
}

double balancePoint(CriticalExpertsOp critical, const Scope &scope, const Target &target) {
  const Hardware &hardware = target.hardware;
  const auto duration = [&](Operation *op, const Processor &processor, double share) {
    const Step step = scope.stepOf(cast<KernelOp>(op));
    const moert::Load load{.rows = static_cast<double>(target.sequences), .criticalShare = share};
    return stepMicroseconds(processor, moert::workOf(step.kernel, step.params, load));
  };
  const Value others = critical.getRoutes().getDefiningOp<ArbitrateOp>().getOthers();
  double balanced = 0;
  for (int halvings = 1; halvings <= kBalanceSteps; ++halvings) {
    const double share = balanced + std::exp2(-halvings);
    double slack = -2 * hardware.syncMicroseconds - duration(critical, hardware.cpu, share);
    for (Operation *op : others.getUsers())
      slack += duration(op, hardware.gpu, share);
    if (slack >= 0)
      balanced = share;
  }
  return balanced * scope.stepOf(critical).params.top;
}

} // namespace moec
