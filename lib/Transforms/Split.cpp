// --moe-split: rewrites experts into base, residual and pinned neurons, and packs dense matrices.
#include "moec/Dialect/Moe.h"
#include "moec/Transforms/Transforms.h"
#include "runtime/formats/SplitExperts.h"
#include "runtime/system/Error.h"

#include <cmath>
#include <map>

using namespace mlir;
using namespace moec::moe;

namespace moec {
namespace {

FloatsType rotatedType(FloatsType type) {
  return FloatsType::get(type.getContext(), type.getRows(), moert::rotatedWidth(type.getWidth()));
}

/// A rounding error in a router's logits changes which experts run.
bool feedsRoute(Value value) {
  return llvm::any_of(value.getUsers(), [](Operation *user) {
    return isa<RouteOp>(user) || (isa<ScaleOp>(user) && feedsRoute(user->getResult(0)));
  });
}

class Splitter {
public:
  Splitter(ModuleOp module, const SplitOptions &options)
      : options(options), model(onlyModel(module)), symbols(module), builder(module.getContext()) {}

  void run() {
    model.eraseDeadOps();
    layers = llvm::count_if(model.kernels(), llvm::IsaPred<ExpertsOp>);
    for (const KernelOp kernel : model.kernels()) {
      replaced = kernel;
      builder.setInsertionPoint(replaced);
      if (auto experts = dyn_cast<ExpertsOp>(replaced))
        replaceWith(split(experts));
      else if (auto linear = dyn_cast<LinearOp>(replaced); linear && !feedsRoute(linear))
        replaceWith(pack(linear));
      else if (auto append = dyn_cast<AppendOp>(replaced))
        append.setElement(moert::Element::F16);
    }
    eraseUnusedWeights();
  }

private:
  /// An op at the place of the one that is being replaced, and on its lane if that was set.
  template <class Op, class... Args>
  Op make(Args &&...args) {
    auto op = builder.create<Op>(replaced->getLoc(), std::forward<Args>(args)...);
    if (!llvm::is_one_of<Op, ResidualGluOp, CriticalExpertsOp>::value)
      setLane(op, laneOf(replaced));
    return op;
  }

  void replaceWith(Value value) {
    replaced->getResult(0).replaceAllUsesWith(value);
    replaced->erase();
  }

  /// One rotation serves all the users of a value within a block.
  Value rotated(TypedValue<FloatsType> x) {
    Value &q = rotations[x];
    if (!q || !q.getParentRegion()->isAncestor(replaced->getParentRegion()))
      q = make<RotateOp>(
          RotatedType::get(x.getContext(), x.getType().getRows(), x.getType().getWidth()), x);
    return q;
  }

  /// The symbol of a weight in another form, declared on first use.
  StringRef derive(WeightOp source, Form form, ArrayRef<int64_t> shape,
                   const std::vector<std::string> &tensors, unsigned bits = 0, size_t pinned = 0) {
    const auto count = [&](size_t value) {
      return value ? builder.getI32IntegerAttr(static_cast<int32_t>(value)) : nullptr;
    };
    WeightOp &weight = derived[{form, tensors}];
    if (!weight) {
      const SmallVector<StringRef> from(tensors.begin(), tensors.end());
      weight = OpBuilder(source.getContext())
                   .create<WeightOp>(source.getLoc(), tensors[0] + "." + keywordOf(form), form,
                                     source.getElement(), shape, count(pinned), count(bits),
                                     builder.getStrArrayAttr(from));
      symbols.insert(weight, source->getIterator());
    }
    return weight.getSymName();
  }

  Value pack(LinearOp linear) {
    auto matrix = symbols.lookup<WeightOp>(linear.getMatrix());
    const auto as = [&](Form form, unsigned bits = 0) {
      return derive(matrix, form, matrix.getShape(), matrix.tensors(), bits);
    };
    const Value q = rotated(linear.getX());
    if (linear.getY() != model.logits() || options.wholeExperts)
      return make<PackedLinearOp>(linear.getType(), q, as(Form::Packed, options.denseBits));
    const Value rough = make<PackedLinearOp>(linear.getType(), q, as(Form::Base, options.headBits));
    return make<RefineLogitsOp>(linear.getType(), q, rough, as(Form::Residual),
                                static_cast<float>(options.logitMargin));
  }

  /// Of the layer that is being split, for this mean over all.
  unsigned bitsFor(double mean) const {
    const double narrow = std::floor(mean);
    const bool wider =
        static_cast<double>(splitLayers) <= (mean - narrow) * static_cast<double>(layers) + 1e-6;
    return static_cast<unsigned>(narrow) + wider;
  }

  Value split(ExpertsOp experts) {
    auto gateUp = symbols.lookup<WeightOp>(experts.getGateUp());
    auto down = symbols.lookup<WeightOp>(experts.getDown());
    const int64_t shape[] = {down.getShape()[0], down.getShape()[2], down.getShape()[1]};
    const auto as = [&](Form form, unsigned bits = 0, size_t pinned = 0) {
      return derive(gateUp, form, shape, {gateUp.tensors()[0], down.tensors()[0]}, bits, pinned);
    };
    const StringRef scales = as(Form::ExpertScales);
    ++splitLayers;
    const unsigned bits = bitsFor(options.baseBits);
    const StringRef baseGateUp = as(Form::ExpertGateUp, bits);
    const StringRef baseDown = as(Form::ExpertDown, bits);
    if (options.wholeExperts)
      return arbitrateWhole(experts, {scales, baseGateUp, baseDown},
                            {as(Form::CriticalScales),
                             as(Form::ResidualGateUp, bitsFor(options.residualBits)),
                             as(Form::WideDown, bitsFor(options.downBits))});
    const StringRef residual = as(Form::ExpertResidual, bitsFor(options.residualBits));
    const size_t pinnedCount = std::max<size_t>(1, shape[0] * shape[1] / options.neuronsPerPinned);
    const StringRef pinned = as(Form::ExpertPinned, 0, pinnedCount);

    const FloatsType type = experts.getType();
    const FloatsType wide = rotatedType(type);
    const auto neurons = builder.getType<NeuronsType>();
    const Value routes = experts.getRoutes();
    const Value q = rotated(experts.getX());

    // Until calibration sets the threshold, every neuron is critical.
    auto base = make<SplitRouteOp>(builder.getType<ProductsType>(), builder.getType<CriticalType>(),
                                   neurons, q, routes, scales, baseGateUp, 0.0F);
    auto glu =
        make<ResidualGluOp>(neurons, wide, q, routes, base.getAu(), base.getCritical(), scales,
                            residual, static_cast<float>(options.criticalShare), FloatAttr());
    // These two need nothing of the residual, so that a GPU can run them meanwhile.
    const Value others = make<BaseDownOp>(wide, base.getH(), routes, baseDown);
    const Value exact = make<PinnedGluOp>(type, experts.getX(), routes, pinned);

    const Value partial = make<AddOp>(wide, others, glu.getY());
    const Value critical = make<BaseDownOp>(wide, glu.getH(), routes, baseDown);
    const Value sum = make<AddOp>(wide, partial, critical);
    return make<AddOp>(type, make<UnrotateOp>(type, sum), exact);
  }

  struct GluWeights {
    StringRef scales, gateUp, down;
  };

  /// Figure 9 of RapidMoE: the CPU can start as soon as the critical experts' gate and up are done.
  Value arbitrateWhole(ExpertsOp experts, const GluWeights &base, const GluWeights &host) {
    const FloatsType wide = rotatedType(experts.getType());
    const Value q = rotated(experts.getX());
    auto routes =
        make<ArbitrateOp>(builder.getType<CriticalRoutesType>(), builder.getType<OtherRoutesType>(),
                          experts.getRoutes(), moert::Rule::Token, 0.0F,
                          static_cast<float>(options.criticalShare), FloatAttr());
    const Value au = make<BaseGateUpOp>(builder.getType<CriticalProductsType>(), q,
                                        routes.getCritical(), base.scales, base.gateUp);
    const Value critical = make<CriticalExpertsOp>(wide, q, routes.getCritical(), au, host.scales,
                                                   host.gateUp, host.down);
    const Value others =
        make<BaseExpertsOp>(wide, q, routes.getOthers(), base.scales, base.gateUp, base.down);
    return make<UnrotateOp>(experts.getType(), make<AddOp>(wide, others, critical));
  }

  void eraseUnusedWeights() {
    auto module = cast<ModuleOp>(symbols.getOp());
    DenseSet<Operation *> used;
    for (const Weight &weight : layOutWeights(module))
      used.insert(symbols.lookup(weight.name));
    for (WeightOp weight : llvm::make_early_inc_range(module.getOps<WeightOp>()))
      if (!used.contains(weight))
        symbols.erase(weight);
  }

  const SplitOptions &options;
  ModelOp model;
  SymbolTable symbols;
  OpBuilder builder;
  Operation *replaced = nullptr;
  size_t layers = 0, splitLayers = 0;
  DenseMap<Value, Value> rotations;
  std::map<std::pair<Form, std::vector<std::string>>, WeightOp> derived;
};

} // namespace

void splitExperts(ModuleOp module, const SplitOptions &options) {
  if (options.neuronsPerPinned == 0)
    throw moert::Error("one neuron in 0 cannot be pinned; choose 1 or more");
  if (!(options.baseBits >= 1 && options.baseBits <= moert::kMaxBaseBits))
    throw moert::Error("a base has from 1 to {} bits, not {}", moert::kMaxBaseBits,
                       options.baseBits);
  if (!(options.residualBits >= moert::kMinResidualBits &&
        options.residualBits <= moert::kMaxResidualBits))
    throw moert::Error("a residual has from {} to {} bits, not {}", moert::kMinResidualBits,
                       moert::kMaxResidualBits, options.residualBits);
  if (!(options.downBits >= moert::kMaxBaseBits && options.downBits <= moert::kMaxWideBits))
    throw moert::Error("a wide down has from {} to {} bits, not {}", moert::kMaxBaseBits,
                       moert::kMaxWideBits, options.downBits);
  Splitter(module, options).run();
}

} // namespace moec
