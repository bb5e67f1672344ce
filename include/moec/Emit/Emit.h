// From the `plan` dialect to the runtime's plan.
#pragma once

#include "runtime/plan/Plan.h"

namespace mlir {
class ModuleOp;
} // namespace mlir

namespace moec {

/// Complete but for `model` and `quality`. Throws unless it passes moert::checkPlan.
moert::PlanT emitPlan(mlir::ModuleOp module);

} // namespace moec
