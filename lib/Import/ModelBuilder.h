// What an importer writes a model with: one call an op, with weights named by their tensors.
#pragma once

#include "moec/Dialect/Moe.h"

namespace moec {

/// Widths come from the config; `checkTensors` then holds the checkpoint to them.
class ModelBuilder {
public:
  ModelBuilder(const Checkpoint &checkpoint, mlir::ModuleOp module);

  /// Comes before any op.
  void begin(std::uint32_t vocabulary, std::uint32_t positions,
             llvm::ArrayRef<std::int32_t> endTokens);
  void finish(mlir::Value logits);

  /// The first of these spellings that the checkpoint has, or else the first.
  std::string either(std::initializer_list<std::string> tensors) const;

  mlir::Value layer(mlir::Value x, llvm::function_ref<mlir::Value(mlir::Value)> body);

  mlir::Value embed(const std::string &table, std::uint32_t width, double scale);
  mlir::Value pick(mlir::Value x);
  /// Adds no op for a factor of 1.
  mlir::Value scale(mlir::Value x, double factor);
  mlir::Value add(mlir::Value a, mlir::Value b);
  mlir::Value rmsNorm(mlir::Value x, const std::string &weight, double epsilon);
  mlir::Value linear(mlir::Value x, const std::string &matrix, std::uint64_t outputs);
  mlir::Value angles(std::uint32_t headSize, double theta);
  mlir::Value rope(mlir::Value x, mlir::Value angles);
  mlir::Value attention(mlir::Value q, mlir::Value k, mlir::Value v, std::uint32_t kvHeads,
                        double scale);
  /// Routes by `logits`, which has one for each expert.
  mlir::Value experts(mlir::Value x, mlir::Value logits, std::uint32_t top,
                      const std::string &gateUp, const std::string &down, std::uint32_t neurons);

private:
  template <class Op, class... Args>
  Op make(Args &&...args) {
    return builder.create<Op>(model.getLoc(), std::forward<Args>(args)...);
  }
  llvm::StringRef declare(const std::string &tensor, Form form, llvm::ArrayRef<std::int64_t> shape);

  const Checkpoint &checkpoint;
  mlir::ModuleOp module;
  mlir::SymbolTable symbols;
  mlir::OpBuilder builder;
  moe::ModelOp model;
};

} // namespace moec
