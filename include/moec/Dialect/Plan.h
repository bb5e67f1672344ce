// The `plan` dialect.
#pragma once

#include "moec/Dialect/Keywords.h"
#include "runtime/plan/Signature.h"
#include "runtime/system/Error.h"

#include <mlir/IR/Builders.h>
#include <mlir/IR/BuiltinOps.h>
#include <mlir/Interfaces/SideEffectInterfaces.h>

namespace moec::plan {

/// An operand of a launch, with the symbol of its buffer.
struct BufferUse : moert::Operand {
  mlir::StringAttr buffer;
};

} // namespace moec::plan

#include "PlanDialect.h.inc"
#define GET_TYPEDEF_CLASSES
#include "PlanTypes.h.inc"
#define GET_OP_CLASSES
#include "PlanOps.h.inc"

namespace moec::plan {

/// The module's one op of this kind; throws, naming the pass that makes it, if there is none.
template <class Op>
Op madeBy(mlir::ModuleOp module, const char *pass) {
  auto ops = module.getOps<Op>();
  if (!llvm::hasSingleElement(ops))
    throw moert::Error("the module needs one {}; run --{} first, once",
                       Op::getOperationName().str(), pass);
  return *ops.begin();
}

inline TargetOp targetOf(mlir::ModuleOp module) { return madeBy<TargetOp>(module, "moe-place"); }

} // namespace moec::plan
