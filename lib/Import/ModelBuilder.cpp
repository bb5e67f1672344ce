// Works out each op's types, and declares its weights.
#include "lib/Import/ModelBuilder.h"

using namespace mlir;
using namespace moec::moe;
using moert::Rows;

namespace moec {
namespace {

FloatsType typeOf(Value value) { return cast<FloatsType>(value.getType()); }

} // namespace

ModelBuilder::ModelBuilder(const Checkpoint &checkpoint, ModuleOp module)
    : checkpoint(checkpoint), module(module), symbols(module),
      builder(OpBuilder::atBlockEnd(module.getBody())) {}

void ModelBuilder::begin(uint32_t vocabulary, uint32_t positions, ArrayRef<int32_t> endTokens) {
  model = builder.create<ModelOp>(module.getLoc(), vocabulary, positions, endTokens,
                                  /*phase=*/StringAttr());
  builder.createBlock(&model.getRegion());
}

void ModelBuilder::finish(Value logits) { make<YieldOp>(logits); }

std::string ModelBuilder::either(std::initializer_list<std::string> tensors) const {
  for (const std::string &tensor : tensors)
    if (checkpoint.tensors().contains(tensor))
      return tensor;
  return *tensors.begin();
}

StringRef ModelBuilder::declare(const std::string &tensor, Form form, ArrayRef<int64_t> shape) {
  auto weight = symbols.lookup<WeightOp>(tensor);
  if (!weight) {
    const moert::Element element =
        checkpoint.isConfigAlone() ? moert::Element::BF16 : checkpoint.tensor(tensor).element;
    weight = OpBuilder(model).create<WeightOp>(model.getLoc(), tensor, form, element, shape,
                                               /*pinned=*/IntegerAttr(), /*bits=*/IntegerAttr(),
                                               /*from=*/ArrayAttr());
    symbols.insert(weight);
  }
  return weight.getSymName();
}

Value ModelBuilder::layer(Value x, function_ref<Value(Value)> body) {
  auto layer = make<LayerOp>(x.getType(), x);
  const OpBuilder::InsertionGuard guard(builder);
  Block *block = builder.createBlock(&layer.getRegion(), {}, x.getType(), model.getLoc());
  make<YieldOp>(body(block->getArgument(0)));
  return layer;
}

Value ModelBuilder::embed(const std::string &table, uint32_t width, double scale) {
  return make<EmbedOp>(builder.getType<FloatsType>(Rows::Tokens, width),
                       declare(table, Form::Plain, {model.getVocabulary(), width}),
                       static_cast<float>(scale));
}

Value ModelBuilder::pick(Value x) {
  return make<PickOp>(builder.getType<FloatsType>(Rows::Outputs, typeOf(x).getWidth()), x);
}

Value ModelBuilder::scale(Value x, double factor) {
  return factor == 1 ? x : make<ScaleOp>(x.getType(), x, static_cast<float>(factor));
}

Value ModelBuilder::add(Value a, Value b) { return make<AddOp>(a.getType(), a, b); }

Value ModelBuilder::rmsNorm(Value x, const std::string &weight, double epsilon) {
  return make<RmsNormOp>(x.getType(), x, declare(weight, Form::Float, {typeOf(x).getWidth()}),
                         static_cast<float>(epsilon));
}

Value ModelBuilder::linear(Value x, const std::string &matrix, uint64_t outputs) {
  return make<LinearOp>(
      builder.getType<FloatsType>(typeOf(x).getRows(), static_cast<uint32_t>(outputs)), x,
      declare(matrix, Form::Plain, {static_cast<int64_t>(outputs), typeOf(x).getWidth()}));
}

Value ModelBuilder::angles(uint32_t headSize, double theta) {
  return make<AnglesOp>(builder.getType<FloatsType>(Rows::Tokens, headSize),
                        static_cast<float>(theta));
}

Value ModelBuilder::rope(Value x, Value angles) { return make<RopeOp>(x.getType(), x, angles); }

Value ModelBuilder::attention(Value q, Value k, Value v, uint32_t kvHeads, double scale) {
  const Value cache =
      make<AppendOp>(builder.getType<CacheType>(), k, v, kvHeads, moert::Element::F32);
  return make<AttentionOp>(q.getType(), q, cache, static_cast<float>(scale));
}

Value ModelBuilder::experts(Value x, Value logits, uint32_t top, const std::string &gateUp,
                            const std::string &down, uint32_t neurons) {
  const int64_t count = typeOf(logits).getWidth();
  const int64_t width = typeOf(x).getWidth();
  const Value routes = make<RouteOp>(builder.getType<RoutesType>(), logits, top);
  const StringRef first = declare(gateUp, Form::Plain, {count, int64_t{2} * neurons, width});
  const StringRef second = declare(down, Form::Plain, {count, width, neurons});
  return make<ExpertsOp>(x.getType(), x, routes, first, second);
}

} // namespace moec
