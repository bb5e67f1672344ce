// --moe-phases: makes one copy of a placed model for prefill and one for decode.
#include "lib/Transforms/SplitChain.h"
#include "moec/Dialect/Plan.h"
#include "moec/Transforms/Transforms.h"

using namespace mlir;
using namespace moec::moe;

namespace moec {

void separatePhases(ModuleOp module) {
  requireFlat(module);
  plan::targetOf(module);
  ModelOp decode = onlyModel(module);
  auto prefill = cast<ModelOp>(OpBuilder(decode).clone(*decode));
  prefill.setPhase(moert::Phase::Prefill);
  decode.setPhase(moert::Phase::Decode);

  // A CPU's prefill is bound by arithmetic, so choosing neurons would save nothing. This changes
  // the answer, and therefore is no part of fusion.
  for (SplitChain chain : splitChains(prefill, Scope(module)))
    if (chain.isOnCpu())
      chain.replaceWith<RefinedExpertsOp>();
}

} // namespace moec
