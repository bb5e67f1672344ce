// --moe-partition: turns values into buffers, copies those that cross lanes, and cuts each lane's
// work into subgraphs, so that every wait can be at the start of one and every signal at the end.
#include "lib/Transforms/Parts.h"
#include "moec/Dialect/OpError.h"
#include "moec/Dialect/Plan.h"
#include "moec/Transforms/Transforms.h"

#include <map>

using namespace mlir;
using moert::Access;
using moert::Lane;
using moert::Space;

namespace moec {
namespace {

/// Declares the buffers of both programs, which share weights and caches.
class Buffers {
public:
  Buffers(ModuleOp module, OpBuilder &builder) : module(module), builder(builder) {
    for (const Weight &weight : moe::layOutWeights(module)) {
      offsets[weight.name] = weight.offset;
      fileBytes = weight.offset + weight.bytes;
    }
  }

  FlatSymbolRefAttr weight(moe::WeightOp weight, Lane lane, moert::Bytes bytes) {
    const std::string name = weight.getSymName().str();
    const IntegerAttr offset = builder.getI64IntegerAttr(static_cast<int64_t>(offsets.at(name)));
    if (lane == Lane::Cpu)
      return declare(name, Space::HostWeights, bytes, offset);
    return declare("gpu." + name, Space::GpuWeights, bytes, offset, weight.getSymNameAttr());
  }

  FlatSymbolRefAttr declare(const std::string &name, Space space, moert::Bytes bytes,
                            IntegerAttr offset = {}, StringAttr weight = {}) {
    plan::BufferOp &buffer = declared[name];
    if (!buffer)
      buffer = builder.create<plan::BufferOp>(module.getLoc(), name, space, bytes, offset, weight);
    else if (buffer.getSpace() != space || buffer.getBytes() != bytes)
      throw moert::Error("@{} would be two different buffers; rename the weight of that name, and "
                         "keep each KV cache the same in both phases",
                         name);
    return FlatSymbolRefAttr::get(buffer.getSymNameAttr());
  }

  moert::Bytes fileBytes = 0;

private:
  ModuleOp module;
  OpBuilder &builder;
  llvm::StringMap<moert::Bytes> offsets;
  llvm::StringMap<plan::BufferOp> declared;
};

/// A launch that is not yet in a subgraph.
struct Task {
  moert::Kernel kernel;
  moert::ParamsT params;
  Lane lane;
  Operation *source;
  SmallVector<Attribute> buffers{};
  /// The tasks that make what it reads.
  SmallVector<size_t> inputs{};
  /// The most times that any chain of tasks up to it changes lane.
  unsigned round = 0;
  /// Whether the other lane needs its result in the next round, directly or not.
  bool urgent = false;
};

class Partitioner {
public:
  Partitioner(moe::ModelOp model, moert::Phase phase, plan::TargetOp target, Buffers &buffers)
      : model(model), phase(phase), buffers(buffers),
        tokens(phase == moert::Phase::Decode ? target.getSequences() : target.getPrefillTokens()),
        outputs(phase == moert::Phase::Decode ? target.getSequences()
                                              : target.getPrefillOutputs()) {}

  void run(const moe::Scope &scope) {
    for (const moe::KernelOp op : model.kernels())
      lower(op, scope.stepOf(op));
    const Value logits = model.logits();
    const FlatSymbolRefAttr result = onLane(logits, Lane::Cpu).buffer;
    schedule();

    auto program = OpBuilder(model).create<plan::ProgramOp>(model.getLoc(), phase, tokens, outputs,
                                                            result.getValue());
    outline(program.getRegion().emplaceBlock());
  }

private:
  /// A value in one lane's memory.
  struct Home {
    FlatSymbolRefAttr buffer;
    size_t task = 0;
  };
  struct Homes {
    moert::Operand operand{};
    Home cpu, gpu;

    Home &on(Lane lane) { return lane == Lane::Cpu ? cpu : gpu; }
  };

  FlatSymbolRefAttr newBuffer(const moert::Operand &operand, Lane lane) {
    const bool host = lane == Lane::Cpu;
    if (operand.access == Access::Update)
      return buffers.declare(fmt::format("cache.{}", caches++),
                             host ? Space::HostCache : Space::GpuCache, operand.bytes);
    return buffers.declare(fmt::format("{}.{}.{}", keywordOf(phase), tasks.size(), operand.name),
                           host ? Space::HostArena : Space::GpuArena,
                           operand.totalBytes(tokens, outputs));
  }

  Home onLane(Value value, Lane lane) {
    Homes &homes = values[value];
    if (homes.on(lane).buffer)
      return homes.on(lane);
    if (!homes.operand.rows)
      throw OpError(value.getDefiningOp(), "needs the same lane as the attention over its cache");

    const Home from = lane == Lane::Cpu ? homes.gpu : homes.cpu;
    const Home to{newBuffer(homes.operand, lane), tasks.size()};
    moert::ParamsT params;
    params.rows = *homes.operand.rows;
    params.width = homes.operand.bytes;
    tasks.push_back({moert::Kernel::Copy,
                     params,
                     Lane::Gpu,
                     value.getDefiningOp(),
                     {from.buffer, to.buffer},
                     {from.task}});
    return homes.on(lane) = to;
  }

  void lower(moe::KernelOp op, const moe::Step &step) {
    const std::optional<Lane> lane = moe::laneOf(op);
    if (!lane)
      throw OpError(op, "has no lane; run --moe-place first");
    Task task{step.kernel, step.params, *lane, op};
    for (const Value operand : op->getOperands())
      task.inputs.push_back(onLane(operand, *lane).task);

    for (const moe::Binding &binding : step.bindings) {
      if (binding.weight) {
        task.buffers.push_back(buffers.weight(binding.weight, *lane, binding.bytes));
      } else if (!moert::writes(binding.access)) {
        task.buffers.push_back(onLane(binding.value, *lane).buffer);
      } else {
        const FlatSymbolRefAttr buffer = newBuffer(binding, *lane);
        task.buffers.push_back(buffer);
        if (binding.value) {
          Homes &homes = values[binding.value];
          homes.operand = static_cast<const moert::Operand &>(binding);
          homes.on(*lane) = {buffer, tasks.size()};
        }
      }
    }
    tasks.push_back(std::move(task));
  }

  void schedule() {
    for (Task &task : tasks)
      for (const size_t input : task.inputs)
        task.round = std::max(task.round, tasks[input].round + (tasks[input].lane != task.lane));
    for (const Task &task : llvm::reverse(tasks))
      for (const size_t input : task.inputs)
        tasks[input].urgent |=
            tasks[input].lane != task.lane || (task.urgent && tasks[input].round == task.round);
  }

  /// In each round a lane first does what the other is waiting for, and then, while the other
  /// works, the rest.
  void outline(Block &body) {
    std::map<std::tuple<unsigned, bool, Lane>, std::vector<const Task *>> subgraphs;
    for (const Task &task : tasks)
      subgraphs[{task.round, !task.urgent, task.lane}].push_back(&task);

    DenseMap<Operation *, StringRef> partNames;
    const std::vector<Part> parts = partsOf(model);
    for (const Part &part : parts)
      for (Operation *op : part.ops)
        partNames[op] = part.name;

    OpBuilder builder = OpBuilder::atBlockEnd(&body);
    for (const auto &[key, members] : subgraphs) {
      const auto [round, later, lane] = key;
      const StringRef first = partNames.at(members.front()->source);
      const StringRef last = partNames.at(members.back()->source);
      std::string label = first == last ? first.str() : (first + " to " + last).str();
      if (members.back()->kernel == moert::Kernel::ResidualGlu ||
          members.back()->kernel == moert::Kernel::CriticalExperts)
        label += " residual";
      else if (later && subgraphs.contains({round, false, lane}))
        label += " overlap";

      auto subgraph = builder.create<plan::SubgraphOp>(
          members.front()->source->getLoc(), builder.getType<plan::TokenType>(), label, lane,
          /*after=*/Value());
      OpBuilder inside = OpBuilder::atBlockEnd(&subgraph.getRegion().emplaceBlock());
      for (const Task *task : members)
        inside.create<plan::LaunchOp>(task->source->getLoc(), task->kernel, task->params,
                                      ArrayRef<Attribute>(task->buffers));
    }
  }

  moe::ModelOp model;
  moert::Phase phase;
  Buffers &buffers;
  uint32_t tokens, outputs;
  unsigned caches = 0;
  std::vector<Task> tasks;
  DenseMap<Value, Homes> values;
};

} // namespace

void partitionLanes(ModuleOp module) {
  moe::requireFlat(module);
  plan::TargetOp target = plan::targetOf(module);
  auto models = llvm::to_vector(module.getOps<moe::ModelOp>());
  if (models.size() != 2 || models[0].getPhase() != moert::Phase::Prefill ||
      models[1].getPhase() != moert::Phase::Decode)
    throw moert::Error("the module needs a model for prefill and one for decode; run --moe-phases "
                       "first");

  const moe::Scope scope(module, target.getContext(), target.getSequences());
  OpBuilder builder(models[0]);
  Buffers buffers(module, builder);
  auto facts = builder.create<plan::ModelOp>(models[0].getLoc(), models[0].getVocabulary(),
                                             models[0].getEndTokens(), buffers.fileBytes);
  builder.setInsertionPoint(facts);
  Partitioner(models[0], moert::Phase::Prefill, target, buffers).run(scope);
  Partitioner(models[1], moert::Phase::Decode, target, buffers).run(scope);

  for (Operation &op : llvm::make_early_inc_range(*module.getBody()))
    if (isa<moe::ModelOp, moe::WeightOp>(op))
      op.erase();
}

} // namespace moec
