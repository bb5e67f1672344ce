// Runs a case on a back end, in buffers that show any stray write.
#pragma once

#include "test/runtime/kernels/Case.h"

#include <memory>

namespace moert::test {

/// Which rows of a case make the batch, and what the program allows.
struct Slice {
  size_t first = 0, count = 0, maxRows = 0;
  Phase phase = Phase::Decode;
};

class Backend {
public:
  virtual ~Backend() = default;

  /// Returns the operands afterwards, those with rows cut to the batch's. Whatever has no meaning
  /// (workspaces, padding) is cleared. A write to anything but a result fails the test.
  Operands run(const Case &test, const Slice &slice);

protected:
  /// Runs the launch on copies of `batch` and `buffers`, and copies the buffers back.
  virtual void execute(Launch launch, const Blob &batch, Operands &buffers) = 0;
};

/// The names of the SIMD targets that this machine can run.
std::vector<std::string> simdTargets();

std::unique_ptr<Backend> cpuBackend(const std::string &simdTarget, unsigned threads);
std::unique_ptr<Backend> deviceBackend(const std::string &name, std::uint64_t seed);

} // namespace moert::test
