// Errors as exceptions within our own code, and as diagnostics where it returns to MLIR, which is
// built without unwinding.
#pragma once

#include "runtime/system/Error.h"

#include <mlir/IR/Operation.h>

namespace moec {

/// An error that is about one op, and is reported at its place in the source.
class OpError : public moert::Error {
public:
  template <class... Args>
  OpError(mlir::Operation *op, fmt::format_string<Args...> format, Args &&...args)
      : Error("'{}' op {}", op->getName().getStringRef().str(),
              fmt::format(format, std::forward<Args>(args)...)),
        location(op->getLoc()) {}

  mlir::Location location;
};

/// Runs `work`. What it throws becomes a diagnostic, at `otherwise` unless it is an OpError.
template <class Work>
mlir::LogicalResult diagnose(mlir::Location otherwise, const Work &work) {
  try {
    work();
    return mlir::success();
  } catch (const OpError &error) {
    return mlir::emitError(error.location, error.what());
  } catch (const std::exception &error) {
    return mlir::emitError(otherwise, error.what());
  }
}

} // namespace moec
