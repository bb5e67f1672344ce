// --moe-split: rewrites experts into base, residual and pinned neurons, and packs dense matrices.
#include "moec/Dialect/Moe.h"
#include "moec/Transforms/Transforms.h"
#include "runtime/formats/Rotation.h"
#include "runtime/system/Error.h"

#include <map>

using namespace mlir;
using namespace moec::moe;

namespace moec {
namespace {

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
    if (!std::is_same_v<Op, ResidualGluOp>)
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
                   const std::vector<std::string> &tensors, IntegerAttr pinned = {}) {
    WeightOp &weight = derived[{form, tensors}];
    if (!weight) {
      const SmallVector<StringRef> from(tensors.begin(), tensors.end());
      weight =
          OpBuilder(source.getContext())
              .create<WeightOp>(source.getLoc(), tensors[0] + "." + keywordOf(form), form,
                                source.getElement(), shape, pinned, builder.getStrArrayAttr(from));
      symbols.insert(weight, source->getIterator());
    }
    return weight.getSymName();
  }

  Value pack(LinearOp linear) {
    auto matrix = symbols.lookup<WeightOp>(linear.getMatrix());
    const auto as = [&](Form form) {
      return derive(matrix, form, matrix.getShape(), matrix.tensors());
    };
    const Value q = rotated(linear.getX());
    if (linear.getY() != model.logits())
      return make<PackedLinearOp>(linear.getType(), q, as(Form::Uniform6));
    const Value rough = make<PackedLinearOp>(linear.getType(), q, as(Form::Base));
    return make<RefineLogitsOp>(linear.getType(), q, rough, as(Form::Residual),
                                static_cast<float>(options.logitMargin));
  }

  Value split(ExpertsOp experts) {
    auto gateUp = symbols.lookup<WeightOp>(experts.getGateUp());
    auto down = symbols.lookup<WeightOp>(experts.getDown());
    const int64_t shape[] = {down.getShape()[0], down.getShape()[2], down.getShape()[1]};
    const auto as = [&](Form form, IntegerAttr pinned = {}) {
      return derive(gateUp, form, shape, {gateUp.tensors()[0], down.tensors()[0]}, pinned);
    };
    const StringRef scales = as(Form::ExpertScales);
    const StringRef baseGateUp = as(Form::ExpertGateUp);
    const StringRef baseDown = as(Form::ExpertDown);
    const StringRef residual = as(Form::ExpertResidual);
    const size_t pinnedCount = std::max<size_t>(1, shape[0] * shape[1] / options.neuronsPerPinned);
    const StringRef pinned =
        as(Form::ExpertPinned, builder.getI32IntegerAttr(static_cast<int32_t>(pinnedCount)));

    const FloatsType type = experts.getType();
    const auto wide =
        builder.getType<FloatsType>(type.getRows(), moert::rotatedWidth(type.getWidth()));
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
  DenseMap<Value, Value> rotations;
  std::map<std::pair<Form, std::vector<std::string>>, WeightOp> derived;
};

} // namespace

void splitExperts(ModuleOp module, const SplitOptions &options) {
  if (options.neuronsPerPinned == 0)
    throw moert::Error("one neuron in 0 cannot be pinned; choose 1 or more");
  Splitter(module, options).run();
}

} // namespace moec
