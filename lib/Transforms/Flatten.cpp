// --moe-flatten: erases dead ops, and replaces each layer with its body.
#include "moec/Dialect/Moe.h"
#include "moec/Transforms/Transforms.h"

using namespace mlir;
using namespace moec::moe;

namespace moec {

void flattenLayers(ModuleOp module) {
  ModelOp model = onlyModel(module);
  model.eraseDeadOps();
  for (LayerOp layer : llvm::make_early_inc_range(model.getOps<LayerOp>())) {
    Block &body = *layer.getBody();
    body.getArgument(0).replaceAllUsesWith(layer.getX());
    layer.getY().replaceAllUsesWith(body.back().getOperand(0));
    body.back().erase();
    model.getBody()->getOperations().splice(layer->getIterator(), body.getOperations());
    layer.erase();
  }
}

} // namespace moec
