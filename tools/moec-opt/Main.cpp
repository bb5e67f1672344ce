// moec-opt: reads the `moe` and `plan` dialects, runs the passes that it is given, and prints.
#include "moec/Transforms/Passes.h"

#include <mlir/IR/DialectRegistry.h>
#include <mlir/Tools/mlir-opt/MlirOptMain.h>

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  moec::registerDialects(registry);
  moec::registerPasses();
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "Runs moec's passes one at a time\n", registry));
}
