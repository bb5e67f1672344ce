// --plan-verify: proves that a plan has no race, reads only what was written for it, and fits.
//
// It trusts no earlier pass: it knows only byte ranges, lanes and waits. It replays a program in
// the order written and keeps the last accesses of every byte. That order is a schedule, as waits
// only point back, which rules out deadlock; and if each access is ordered after the conflicting
// ones before it, every other schedule computes the same.
#include "moec/Dialect/OpError.h"
#include "moec/Dialect/Plan.h"
#include "moec/Emit/Emit.h"
#include "moec/Transforms/Transforms.h"

#include <map>

using namespace mlir;
using namespace moec::plan;
using moert::Access;
using moert::Bytes;
using moert::formatBytes;
using moert::Lane;

namespace moec {
namespace {

struct Event {
  /// Null for none.
  LaunchOp launch;
  Lane lane = Lane::Cpu;
  /// Stages are numbered through the whole program, from 1.
  size_t stage = 0;
};

/// What is known of a run of bytes.
struct Span {
  /// The buffer whose value they hold, if any.
  BufferOp holder;
  Event write;
  std::array<Event, 2> lastRead;
};

/// One space, as spans that each reach to the start of the next.
class Memory {
public:
  auto spans(Bytes offset, Bytes size) {
    const auto first = cutAt(offset);
    return llvm::make_second_range(llvm::make_range(first, cutAt(offset + size)));
  }

  void assign(Bytes offset, Bytes size, const Span &span) {
    const auto end = cutAt(offset + size);
    byStart.erase(byStart.lower_bound(offset), end);
    byStart.emplace(offset, span);
  }

private:
  std::map<Bytes, Span>::iterator cutAt(Bytes offset) {
    return byStart.try_emplace(offset, std::prev(byStart.upper_bound(offset))->second).first;
  }

  std::map<Bytes, Span> byStart{{0, {}}};
};

class Replay {
public:
  Replay(ModuleOp module, ProgramOp program) : symbols(module), program(program) {
    // Caches hold what earlier runs left.
    for (BufferOp buffer : module.getOps<BufferOp>())
      if (buffer.getSpace() == moert::Space::HostCache ||
          buffer.getSpace() == moert::Space::GpuCache)
        memory[buffer.getSpace()].assign(offsetOf(buffer), buffer.getBytes(), {buffer, {}, {}});
  }

  void run(Bytes logitBytes) {
    DenseMap<Value, size_t> lastStageOf;
    for (SubgraphOp subgraph : program.getOps<SubgraphOp>()) {
      now.lane = subgraph.getLane();
      size_t &seen = awaited[static_cast<size_t>(now.lane)];
      seen = std::max(seen, lastStageOf.lookup(subgraph.getAfter()));
      for (const auto &stage : subgraph.stages()) {
        ++now.stage;
        for (LaunchOp launch : stage) {
          now.launch = launch;
          for (const BufferUse &use : launch.uses())
            if (use.access != Access::Weight)
              access(use);
        }
      }
      lastStageOf[subgraph.getDone()] = now.stage;
    }

    auto logits = symbols.lookup<BufferOp>(program.getLogits());
    for (const Span &span : memory[logits.getSpace()].spans(offsetOf(logits), logitBytes))
      requireValue(program, logits, span);
  }

private:
  static Bytes offsetOf(BufferOp buffer) { return buffer.getOffsetAttr().getInt(); }

  static void requireValue(Operation *reader, BufferOp buffer, Span span) {
    if (span.holder == buffer)
      return;
    const std::string name = buffer.getSymName().str();
    if (!span.holder)
      throw OpError(reader, "reads bytes of @{} that hold no result", name);
    throw OpError(reader, "reads bytes of @{} that hold @{}", name, span.holder.getSymName().str());
  }

  void requireAfter(Event earlier, BufferOp buffer) const {
    const bool sameLane = earlier.lane == now.lane;
    if (!earlier.launch || (sameLane ? earlier.stage < now.stage
                                     : earlier.stage <= awaited[static_cast<size_t>(now.lane)]))
      return;
    const std::string where =
        sameLane ? "in the same stage"
                 : fmt::format("in \"{}\" on the {} lane, which it does not wait for",
                               earlier.launch->getParentOfType<SubgraphOp>().getLabel().str(),
                               keywordOf(earlier.lane));
    throw OpError(now.launch, "races on the bytes of @{} with {} {}", buffer.getSymName().str(),
                  keywordOf(earlier.launch.getKernel()), where);
  }

  void access(const BufferUse &use) {
    auto buffer = symbols.lookup<BufferOp>(use.buffer);
    Memory &space = memory[buffer.getSpace()];
    const Bytes size = use.totalBytes(program.getTokens(), program.getOutputs());
    const bool writes = moert::writes(use.access);
    for (Span &span : space.spans(offsetOf(buffer), size)) {
      requireAfter(span.write, buffer);
      if (!writes || use.access == Access::Update)
        requireValue(now.launch, buffer, span);
      if (writes)
        for (const Event &read : span.lastRead)
          requireAfter(read, buffer);
      else
        span.lastRead[static_cast<size_t>(now.lane)] = now;
    }
    if (writes)
      space.assign(offsetOf(buffer), size,
                   {use.access == Access::Workspace ? BufferOp() : buffer, now, {}});
  }

  SymbolTable symbols;
  ProgramOp program;
  std::map<moert::Space, Memory> memory;
  Event now;
  /// For each lane, the last stage that the other had reached when it signalled.
  std::array<size_t, 2> awaited{};
};

void requireFit(const moert::PlanT &plan, Lane lane, Bytes capacity) {
  const Bytes needed = moert::laneBytes(plan, lane);
  if (needed <= capacity)
    return;
  const bool host = lane == Lane::Cpu;
  const Bytes weights =
      moert::spaceBytes(plan, host ? moert::Space::HostWeights : moert::Space::GpuWeights);
  const char *remedy = weights < capacity ? "lower --context or --max-batch"
                       : host             ? "choose a smaller model or --quality"
                                          : "set fewer ops to the GPU";
  throw moert::Error("the plan does not fit {}: it needs {} of {} memory ({} of weights, {} of KV "
                     "cache and activations) and there is {}, {} too little; {}, or plan for more "
                     "memory with --set {}.memory_gb=N",
                     plan.hardware, formatBytes(needed), host ? "host" : "GPU",
                     formatBytes(weights), formatBytes(needed - weights), formatBytes(capacity),
                     formatBytes(needed - capacity), remedy, keywordOf(lane));
}

} // namespace

void verifyPlan(ModuleOp module) {
  // This checks that each buffer has an offset, suits its steps and is large enough for them.
  const moert::PlanT plan = emitPlan(module);
  for (ProgramOp program : module.getOps<ProgramOp>())
    Replay(module, program).run(sizeof(float) * program.getOutputs() * plan.vocabulary);

  TargetOp target = targetOf(module);
  requireFit(plan, Lane::Cpu, target.getHostBytes());
  requireFit(plan, Lane::Gpu, target.getGpuBytes());
}

} // namespace moec
