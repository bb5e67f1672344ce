// --moe-place: gives every op a lane, by the roofline and within the GPU's memory, and says why.
// A weight goes wherever an op uses it.
#include "lib/CostModel/Roofline.h"
#include "lib/Transforms/Parts.h"
#include "lib/Transforms/Timeline.h"
#include "moec/Dialect/OpError.h"
#include "moec/Dialect/Plan.h"
#include "moec/Transforms/Transforms.h"

#include <fmt/ranges.h>

using namespace mlir;
using namespace moec::moe;
using moert::Bytes;
using moert::formatBytes;
using moert::Lane;

namespace moec {
namespace {

constexpr uint32_t kDefaultContext = 4096;
/// The logits of a prefill chunk take much memory, and generation wants only one row of them. But
/// an unsplit model is the reference of `moert eval`, which wants them all.
constexpr uint32_t kPrefillOutputs = 32, kReferenceOutputs = 256;
/// The speed is predicted for the start of a conversation, where benchmarks measure it.
constexpr uint32_t kPredictionDepth = 64;
/// The arena is not laid out yet. With reuse it needs less than all the activations of its largest
/// part; the second share covers values that cross parts, and gaps.
constexpr Bytes kArenaShares = 2;
/// A base on the GPU frees host memory and cores, which a timeline of one decode step does not see.
/// So it stays there unless that loses more than a layer's fixed costs, which are estimates anyway.
constexpr double kBaseOnGpuMicroseconds = 150;

Target withLimits(Target target, ModelOp model) {
  const uint32_t positions = model.getPositions();
  if (target.context > positions)
    throw moert::Error(
        "a context of {} is above the model's limit of {} positions; lower --context",
        target.context, positions);
  if (target.sequences == 0 || target.prefillTokens == 0)
    throw moert::Error("a plan needs at least one sequence, and one token in a prefill chunk");
  if (target.context == 0)
    target.context = std::min(kDefaultContext, positions);
  target.prefillTokens =
      std::min<uint64_t>(target.prefillTokens, uint64_t{target.context} * target.sequences);
  if (target.prefillOutputs == 0)
    target.prefillOutputs = llvm::any_of(model.kernels(), llvm::IsaPred<ExpertsOp>)
                                ? kReferenceOutputs
                                : kPrefillOutputs;
  target.prefillOutputs =
      std::min(target.prefillTokens, std::max(target.prefillOutputs, target.sequences));
  return target;
}

/// Their weights are large and little of them is read, so the host is the place for them.
bool belongsOnHost(KernelOp op) {
  return isa<EmbedOp, ResidualGluOp>(op) || !moert::runsOn(op.kernel(), Lane::Gpu);
}

Lane laneWithin(Lane partLane, KernelOp op) {
  return laneOf(op).value_or(belongsOnHost(op) ? Lane::Cpu : partLane);
}

/// Empty for the small weights beside the matrices.
std::string formatOf(WeightOp weight) {
  switch (weight.getForm()) {
  case Form::Plain:
    return keywordOf(weight.getElement());
  case Form::Packed:
    return fmt::format("packed{}", weight.getBits().value_or(0));
  case Form::Base:
  case Form::ExpertGateUp:
  case Form::ExpertDown:
    return fmt::format("base{}", weight.getBits().value_or(0));
  case Form::Residual:
  case Form::ExpertResidual:
  case Form::ResidualGateUp:
    return fmt::format("residual{}", weight.getBits().value_or(moert::kMaxResidualBits));
  case Form::WideDown:
    return fmt::format("down{}", weight.getBits().value_or(0));
  case Form::ExpertPinned:
    return "pinned";
  case Form::Float:
  case Form::ExpertScales:
  case Form::CriticalScales:
    break;
  }
  return "";
}

/// The memory that some ops take.
struct Footprint {
  DenseMap<Operation *, Bytes> weights;
  Bytes caches = 0, arena = 0;
  SmallVector<std::string> formats;

  void add(const Step &step, const Target &target) {
    for (const Binding &binding : step.bindings) {
      if (binding.weight) {
        weights[binding.weight] = moert::roundUp(binding.bytes, moert::kLineBytes);
        if (const std::string format = formatOf(binding.weight);
            !format.empty() && !llvm::is_contained(formats, format))
          formats.push_back(format);
      } else if (binding.access == moert::Access::Update) {
        caches += binding.bytes;
      } else if (moert::writes(binding.access)) {
        const size_t tokens = std::max(target.prefillTokens, target.sequences);
        const size_t outputs = std::max(target.prefillOutputs, target.sequences);
        arena +=
            kArenaShares * moert::roundUp(binding.totalBytes(tokens, outputs), moert::kLineBytes);
      }
    }
  }

  /// Parts may share weights, and run one after the other in one arena.
  void merge(const Footprint &other) {
    weights.insert(other.weights.begin(), other.weights.end());
    caches += other.caches;
    arena = std::max(arena, other.arena);
  }

  Bytes weightBytes() const {
    Bytes bytes = 0;
    for (const auto &weight : weights)
      bytes += weight.second;
    return bytes;
  }
  Bytes lasting() const { return weightBytes() + caches; }
  Bytes total() const { return lasting() + arena; }
};

struct Choice : Part {
  Lane lane = Lane::Cpu;
  /// Why the lane is not the cost model's to choose; empty if it is.
  std::string fixedBy;
  double cpuMicroseconds = 0, gpuMicroseconds = 0;
  /// By the part's lane, and then by the lane whose memory is taken.
  std::array<std::array<Footprint, 2>, 2> footprints;

  const Footprint &takes(Lane memory, Lane partLane) const {
    return footprints[static_cast<size_t>(partLane)][static_cast<size_t>(memory)];
  }
  bool hasBase() const { return llvm::any_of(ops, llvm::IsaPred<SplitRouteOp, BaseExpertsOp>); }
  const Footprint &onGpu() const { return takes(Lane::Gpu, Lane::Gpu); }

  std::vector<PlacedOp> on(Lane partLane) const {
    std::vector<PlacedOp> placed;
    placed.reserve(ops.size());
    for (const KernelOp op : ops)
      placed.push_back({op, laneWithin(partLane, op)});
    return placed;
  }
};

class Placer {
public:
  Placer(ModuleOp module, const Target &given)
      : model(onlyModel(module)), target(withLimits(given, model)),
        scope(module, target.context, target.sequences), capacity(gpuCapacity(target.hardware)),
        depth(std::max(target.context / 2, 1U)),
        timeline(model, scope, target, depth, /*fused=*/true), builder(model) {
    for (Part &part : partsOf(model))
      weigh(std::move(part));
  }

  void run() {
    choose();
    const Timeline fresh(model, scope, target, std::min(kPredictionDepth, depth), target.fuse);
    builder.create<plan::TargetOp>(
        model.getLoc(), target.hardware.name, hostCapacity(target.hardware), capacity,
        target.context, target.sequences, target.prefillTokens, target.prefillOutputs,
        static_cast<float>(1e6 * target.sequences / fresh.microseconds(placedOps())));
    const Bytes left = capacity - std::min(capacity, footprintOn(Lane::Gpu).total());
    for (const Choice &choice : choices)
      explain(choice, left);
    for (const auto [op, lane] : placedOps())
      setLane(op, lane);
  }

  Fit fit() {
    Footprint all;
    for (const Choice &choice : choices)
      all.merge(choice.takes(Lane::Gpu, choice.fixedBy.empty() ? Lane::Gpu : choice.lane));
    choose();
    return {static_cast<size_t>(llvm::count_if(model.kernels(), llvm::IsaPred<SplitRouteOp>)),
            hasGpu() && all.total() <= capacity, hostFits()};
  }

private:
  bool hasGpu() const { return target.hardware.gpuCount > 0; }

  void weigh(Part part) {
    Choice &choice = choices.emplace_back();
    static_cast<Part &>(choice) = std::move(part);
    if (llvm::all_of(choice.ops, belongsOnHost))
      choice.fixedBy = "a token reads one row of it";
    else if (!hasGpu())
      choice.fixedBy = "there is no GPU";

    for (const KernelOp op : llvm::reverse(choice.ops)) {
      const std::optional<Lane> byHand = laneOf(op);
      if (byHand == Lane::Gpu && !hasGpu())
        throw OpError(op, "is set to the GPU, but {} has none; choose other --hardware",
                      target.hardware.name);
      if (byHand && (!belongsOnHost(op) || choice.ops.size() == 1)) {
        choice.lane = *byHand;
        choice.fixedBy = "set by hand";
      }
    }
    for (const KernelOp op : choice.ops) {
      const Step step = scope.stepOf(op);
      for (const Lane lane : moert::EnumValuesLane())
        choice.footprints[static_cast<size_t>(lane)][static_cast<size_t>(laneWithin(lane, op))].add(
            step, target);
    }
    choice.cpuMicroseconds = timeline.microseconds(choice.on(Lane::Cpu));
    choice.gpuMicroseconds = timeline.microseconds(choice.on(Lane::Gpu));
  }

  std::vector<PlacedOp> placedOps() const {
    std::vector<PlacedOp> placed;
    for (const Choice &choice : choices)
      llvm::append_range(placed, choice.on(choice.lane));
    return placed;
  }

  Footprint footprintOn(Lane memory) const {
    Footprint all;
    for (const Choice &choice : choices)
      all.merge(choice.takes(memory, choice.lane));
    return all;
  }

  bool gpuFits() const { return footprintOn(Lane::Gpu).total() <= capacity; }
  bool hostFits() const { return footprintOn(Lane::Cpu).total() <= hostCapacity(target.hardware); }

  /// The microseconds that a part saves on the GPU, given where its neighbours are.
  double gain(const Choice &choice) const {
    double saved = choice.cpuMicroseconds - choice.gpuMicroseconds +
                   (choice.hasBase() ? kBaseOnGpuMicroseconds : 0);
    const auto border = [&](const Choice &neighbour, const Choice &earlier) {
      const double crossing = timeline.crossingMicroseconds(earlier.ops.back()->getResult(0));
      saved += neighbour.lane == Lane::Gpu ? crossing : -crossing;
    };
    if (&choice != &choices.front())
      border((&choice)[-1], (&choice)[-1]);
    if (&choice != &choices.back())
      border((&choice)[1], choice);
    return saved;
  }

  double gainPerByte(const Choice &choice) const {
    return gain(choice) / static_cast<double>(choice.onGpu().lasting() + 1);
  }

  /// Starts from all parts on the GPU, since one alone rarely pays for its two crossings.
  void choose() {
    std::vector<Choice *> onGpu;
    for (Choice &choice : choices)
      if (choice.fixedBy.empty())
        onGpu.push_back(&choice);
    const double withoutGpu =
        hostFits() ? timeline.microseconds(placedOps()) : std::numeric_limits<double>::infinity();
    for (Choice *choice : onGpu)
      choice->lane = Lane::Gpu;

    std::vector<Choice *> evicted;
    while (!onGpu.empty()) {
      const auto worst = std::ranges::min_element(
          onGpu, {}, [&](const Choice *choice) { return gainPerByte(*choice); });
      Choice &choice = **worst;
      const bool fitted = gpuFits();
      if (fitted && gain(choice) > 0)
        break;
      onGpu.erase(worst);
      choice.lane = Lane::Cpu;
      if (fitted && !hostFits()) {
        choice.lane = Lane::Gpu;
        choice.fixedBy = "the host has no room for it";
      } else {
        evicted.push_back(&choice);
      }
    }

    // The last to go may have left room for smaller ones that went earlier.
    for (Choice *choice : llvm::reverse(evicted)) {
      choice->lane = Lane::Gpu;
      if (gain(*choice) > 0 && gpuFits())
        onGpu.push_back(choice);
      else
        choice->lane = Lane::Cpu;
    }

    const auto bases = static_cast<double>(llvm::count_if(onGpu, std::mem_fn(&Choice::hasBase)));
    if (timeline.microseconds(placedOps()) - bases * kBaseOnGpuMicroseconds >= withoutGpu)
      for (Choice *choice : onGpu)
        choice->lane = Lane::Cpu;
  }

  std::string verdict(const Choice &choice, Bytes left) const {
    if (!choice.fixedBy.empty())
      return choice.fixedBy;
    const bool faster = choice.gpuMicroseconds < choice.cpuMicroseconds;
    if (choice.lane == Lane::Gpu) {
      const char *otherwise =
          choice.hasBase() ? "frees the host at little cost" : "saves crossings";
      return fmt::format("{}, with {} of GPU memory left", faster ? "faster" : otherwise,
                         formatBytes(left));
    }
    if (!faster)
      return "no faster on the GPU";
    const Bytes arena = footprintOn(Lane::Gpu).arena;
    const Bytes needed = choice.onGpu().lasting() + std::max(arena, choice.onGpu().arena) - arena;
    if (needed <= left)
      return "crossing to the GPU costs more than it saves";
    return fmt::format("needs {} of GPU memory and {} is left", formatBytes(needed),
                       formatBytes(left));
  }

  void explain(const Choice &choice, Bytes left) {
    Footprint main;
    Footprint residual;
    std::vector<PlacedOp> residualOps;
    for (const PlacedOp placed : choice.on(choice.lane)) {
      const bool apart =
          isa<ResidualGluOp, CriticalExpertsOp>(placed.op) && placed.lane == Lane::Cpu;
      (apart ? residual : main).add(scope.stepOf(cast<KernelOp>(placed.op)), target);
      if (apart)
        residualOps.push_back(placed);
    }

    std::string reason =
        fmt::format("{}: {:.1f} us on the CPU", verdict(choice, left), choice.cpuMicroseconds);
    if (hasGpu() && !llvm::all_of(choice.ops, belongsOnHost))
      reason += fmt::format(", {:.1f} us on the GPU", choice.gpuMicroseconds);
    if (main.caches > 0)
      reason += fmt::format(" at position {}; {} of KV cache", depth, formatBytes(main.caches));
    record(choice.name, choice.lane, main, reason);

    if (residualOps.empty())
      return;
    for (const auto &shared : main.weights)
      if (choice.lane == Lane::Cpu)
        residual.weights.erase(shared.first);
    auto whole = dyn_cast<CriticalExpertsOp>(residualOps.front().op);
    reason = fmt::format("only critical {} are read: {:.1f} us of the above",
                         whole ? "experts" : "neurons", timeline.microseconds(residualOps));
    if (whole && choice.lane == Lane::Gpu)
      reason +=
          fmt::format("; the lanes balance at r* = {:.2f}", balancePoint(whole, scope, target));
    record(choice.name + " residual", Lane::Cpu, residual, reason);
  }

  void record(const std::string &subject, Lane lane, const Footprint &footprint,
              const std::string &reason) {
    builder.create<plan::DecisionOp>(model.getLoc(), subject, lane,
                                     fmt::to_string(fmt::join(footprint.formats, " + ")),
                                     footprint.weightBytes(), reason);
  }

  ModelOp model;
  Target target;
  Scope scope;
  Bytes capacity;
  /// The mean position of a conversation that fills the context.
  uint32_t depth;
  /// Always with fusion: if turning that off moved an op, it would change the answer.
  Timeline timeline;
  OpBuilder builder;
  std::vector<Choice> choices;
};

} // namespace

void placeOps(ModuleOp module, const Target &target) {
  requireFlat(module);
  Placer(module, target).run();
}

Fit fitOf(ModuleOp module, const Target &target) { return Placer(module, target).fit(); }

} // namespace moec
