// How much a step reads and multiplies: for the cost model's predictions and the runtime's reports.
#pragma once

#include "runtime/plan/Plan.h"

namespace moert {

struct Load {
  double rows = 1;
  /// Positions that a row attends to.
  double depth = 1;
  /// Of the active neurons, and of the logits, those whose residual is read.
  double criticalShare = 0, refinedLogitShare = 0;
};

/// Weights and KV caches only: activations are small beside them.
struct Work {
  double streamedBytes = 0, gatheredBytes = 0;
  double int8MultiplyAdds = 0, floatMultiplyAdds = 0;
};

Work workOf(Kernel kernel, const ParamsT &params, const Load &load);

} // namespace moert
