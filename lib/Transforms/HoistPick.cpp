// --moe-hoist-pick: what only feeds outputs runs on the output rows alone. In a prefill that is all
// of the last layer after its attention.
#include "moec/Dialect/Moe.h"
#include "moec/Transforms/Transforms.h"
#include "runtime/system/Error.h"

using namespace mlir;
using namespace moec::moe;

namespace moec {
namespace {

bool canMoveToOutputs(Step step) {
  if (std::exchange(step.params.rows, moert::Rows::Outputs) != moert::Rows::Tokens)
    return false;
  try {
    moert::signature(step.kernel, step.params);
    return true;
  } catch (const moert::Error &) {
    return false;
  }
}

Type onOutputs(Type type) {
  if (const auto floats = dyn_cast<FloatsType>(type))
    return FloatsType::get(type.getContext(), moert::Rows::Outputs, floats.getWidth());
  if (const auto rotated = dyn_cast<RotatedType>(type))
    return RotatedType::get(type.getContext(), moert::Rows::Outputs, rotated.getWidth());
  return type;
}

/// The largest set of ops that feed only picks and each other, and take only floats from outside,
/// since a pick moves nothing else.
DenseSet<Operation *> opsToMove(const std::vector<KernelOp> &ops, const Scope &scope) {
  DenseSet<Operation *> moving;
  for (const KernelOp op : ops)
    if (canMoveToOutputs(scope.stepOf(op)))
      moving.insert(op);

  const auto wantsOutputs = [&](Operation *user) {
    return isa<PickOp>(user) || moving.contains(user);
  };
  const auto hasOutputs = [&](Value operand) {
    return isa<FloatsType>(operand.getType()) || moving.contains(operand.getDefiningOp());
  };
  for (bool shrank = true; std::exchange(shrank, false);)
    for (const KernelOp op : llvm::reverse(ops))
      if (!llvm::all_of(op->getUsers(), wantsOutputs) ||
          !llvm::all_of(op->getOperands(), hasOutputs))
        shrank |= moving.erase(op);
  return moving;
}

} // namespace

void hoistPicks(ModuleOp module) {
  requireFlat(module);
  const std::vector<KernelOp> ops = onlyModel(module).kernels();
  const DenseSet<Operation *> moving = opsToMove(ops, Scope(module));

  DenseMap<Value, Value> picked;
  for (Operation *op : ops) {
    if (isa<PickOp>(op) && moving.contains(op->getOperand(0).getDefiningOp())) {
      op->getResult(0).replaceAllUsesWith(op->getOperand(0));
      op->erase();
    } else if (moving.contains(op)) {
      for (OpOperand &operand : op->getOpOperands()) {
        const Value x = operand.get();
        if (moving.contains(x.getDefiningOp()))
          continue;
        Value &pick = picked[x];
        if (!pick)
          pick = OpBuilder(op).create<PickOp>(op->getLoc(), onOutputs(x.getType()), x);
        operand.set(pick);
      }
      for (Value result : op->getResults())
        result.setType(onOutputs(result.getType()));
    }
  }
}

} // namespace moec
