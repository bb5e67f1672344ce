// The transformations as MLIR passes, and the pipeline that lowers a model to a plan.
#pragma once

#include "moec/IR/ModelIR.h"

namespace mlir {
class DialectRegistry;
class OpPassManager;
} // namespace mlir

namespace moec {

void addSplit(mlir::OpPassManager &manager, const SplitOptions &options);

/// From the `moe` dialect to a verified module of the `plan` dialect.
void addLowering(mlir::OpPassManager &manager, const Target &target);

void registerDialects(mlir::DialectRegistry &registry);

/// For the command line: each pass, and --moe-lower for the whole of `addLowering`.
void registerPasses();

} // namespace moec
