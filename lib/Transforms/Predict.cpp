// Predicts the latency of both phases, with only as much lowering as the timeline needs.
#include "lib/Transforms/Timeline.h"
#include "moec/Dialect/Plan.h"
#include "moec/Transforms/Transforms.h"

using namespace mlir;
using namespace moec::moe;

namespace moec {

Latency predictLatency(ModuleOp module, Target target) {
  flattenLayers(module);
  hoistPicks(module);
  placeOps(module, target);
  separatePhases(module);
  plan::TargetOp placed = plan::targetOf(module);
  target.prefillTokens = placed.getPrefillTokens();

  ModelOp prefill = *module.getOps<ModelOp>().begin();
  std::vector<PlacedOp> ops;
  for (const KernelOp op : prefill.kernels())
    ops.push_back({op, laneOf(op).value_or(moert::Lane::Cpu)});
  const Timeline timeline(prefill, Scope(module, placed.getContext(), target.sequences), target,
                          target.prefillTokens / 2.0, target.fuse);
  return {timeline.microseconds(ops) / 1e3 / target.prefillTokens,
          1e3 * target.sequences / placed.getTokensPerS()};
}

} // namespace moec
