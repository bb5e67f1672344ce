// Runs a model on passages as often as wanted, with some of its steps computed in another way.
#pragma once

#include "moec/Calibrate/Passages.h"
#include "moec/IR/ModelIR.h"
#include "runtime/executor/Executor.h"

namespace moec {

/// [scored token][vocabulary].
using Logits = std::vector<float>;

/// One layer's activations exist at a time. Uses the threads of the caller's TBB arena; no result
/// depends on their number.
class Trial {
public:
  /// Writes the step's result and returns true, or leaves the step to the runtime.
  using StandIn = std::function<bool(const moert::StepT &, const moert::Launch &)>;

  Trial(const ModelIR &model, const moert::WeightSource &weights, Passages passages);

  /// The logits last until the next run.
  std::span<const float> run(const StandIn &standIn = {});
  /// A run's logits, to compare others with.
  Logits keep(const StandIn &standIn = {});
  /// KL(reference || a run) at each scored token.
  std::vector<double> divergences(const Logits &reference, const StandIn &standIn);

  const Passages &passages() const { return text; }
  const moert::BufferT &buffer(size_t index) const { return *plan.buffers[index]; }

private:
  Passages text;
  moert::PlanT plan;
  StandIn current;
  moert::Executor executor;
};

/// The weights of `model` in its weights file, which is mapped for as long as the result lives.
moert::WeightSource weightsInFile(const ModelIR &model, const std::filesystem::path &file);

double mean(std::span<const double> values);

} // namespace moec
