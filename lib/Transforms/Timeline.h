// Predicts how long ops take in one step, on two lanes that work at the same time.
#pragma once

#include "moec/Dialect/Moe.h"

namespace moec {

struct PlacedOp {
  mlir::Operation *op;
  moert::Lane lane;
};

class Timeline {
public:
  /// For a batch of one token a sequence, or in a prefill model for a chunk with one output. Each
  /// token attends to `depth` positions.
  Timeline(moe::ModelOp model, const moe::Scope &scope, const Target &target, double depth,
           bool fused);

  /// Runs the ops in order. What they read from others is taken to be on their lane already.
  double microseconds(llvm::ArrayRef<PlacedOp> ops) const;

  /// Handing one value to the other lane.
  double crossingMicroseconds(mlir::Value value) const;

private:
  const Hardware &hardware;
  mlir::Value logits;
  /// Indexed by lane.
  llvm::DenseMap<mlir::Operation *, std::array<double, 2>> durations;
  llvm::DenseMap<mlir::Value, double> copies;
};

/// r* of RapidMoE's equation 1: with this many critical experts a token, the CPU's result reaches
/// the GPU just as that ends the other experts of a decode step. 0 if it is always later.
double balancePoint(moe::CriticalExpertsOp critical, const moe::Scope &scope, const Target &target);

} // namespace moec
