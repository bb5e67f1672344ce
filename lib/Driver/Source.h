// What a compile starts from: a checkpoint, or a compiled model that is planned again.
#pragma once

#include "OutputFolder.h"
#include "moec/Driver/Compile.h"
#include "moec/IR/ModelIR.h"
#include "runtime/system/Machine.h"

#include <tbb/task_arena.h>

namespace moec {

struct Planned : ModelIR::Lowered {
  /// Those of the model that was lowered.
  std::vector<Weight> weights;
};

class Source {
public:
  virtual ~Source() = default;

  /// As imported or stored.
  virtual const ModelIR &original() const = 0;
  /// With the limits that hold where the user gives none.
  virtual Target defaultTarget() const { return {}; }
  /// Does no long work. The plan is final once `writeWeights` has run.
  virtual Planned lower(const Target &target) const = 0;
  /// Writes the draft's weights file, and returns the model that goes with it. The draft has its
  /// tokenizer, and `planned` is `lower`'s so far.
  virtual const ModelIR &writeWeights(OutputFolder &output, const Target &target,
                                      const Planned &planned) = 0;
};

/// Each checks all that it can quickly.
std::unique_ptr<Source> openCheckpoint(const std::filesystem::path &folder,
                                       const CompileOptions &options);
std::unique_ptr<Source> openCompiled(const std::filesystem::path &folder,
                                     const CompileOptions &options);

/// Fills the output's draft, with the tokenizer in `folder`, and commits it.
Planned writeModel(Source &source, const std::filesystem::path &folder, const Target &target,
                   OutputFolder &output);

/// Runs `work` in a TBB arena of so many threads; 0 for all that the process may use.
auto onThreads(unsigned threads, const auto &work) {
  return tbb::task_arena(static_cast<int>(threads ? threads : moert::usableThreads()))
      .execute(work);
}

} // namespace moec
