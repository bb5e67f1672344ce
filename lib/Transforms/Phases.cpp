// --moe-phases: makes one copy of a placed model for prefill and one for decode, each with its
// own thresholds.
#include "lib/Transforms/SplitChain.h"
#include "moec/Dialect/Plan.h"
#include "moec/Transforms/Transforms.h"

using namespace mlir;
using namespace moec::moe;

namespace moec {
namespace {

void enter(ModelOp model, moert::Phase phase) {
  const Arbitration arbitration{model.getTheta(), model.getAlpha()};
  model.setPhase(phase);
  model.removeThetaAttr();
  model.removeAlphaAttr();
  const auto modulate = [&](auto op) {
    if (op)
      op.setThreshold(arbitration.threshold(op.getThreshold(), phase));
  };
  const auto chooseShare = [&](auto op) {
    if (!op)
      return;
    if (phase == moert::Phase::Prefill)
      op.setShare(op.getPrefillShare().value_or(op.getShare()));
    op.removePrefillShareAttr();
  };
  for (Operation *op : model.kernels()) {
    modulate(dyn_cast<SplitRouteOp>(op));
    modulate(dyn_cast<SplitExpertsOp>(op));
    modulate(dyn_cast<ArbitrateOp>(op));
    chooseShare(dyn_cast<ResidualGluOp>(op));
    chooseShare(dyn_cast<ArbitrateOp>(op));
  }
}

} // namespace

void separatePhases(ModuleOp module) {
  requireFlat(module);
  plan::targetOf(module);
  ModelOp decode = onlyModel(module);
  auto prefill = cast<ModelOp>(OpBuilder(decode).clone(*decode));
  enter(prefill, moert::Phase::Prefill);
  enter(decode, moert::Phase::Decode);

  // A CPU's prefill is bound by arithmetic, so choosing neurons would save nothing. This changes
  // the answer, and therefore is no part of fusion.
  for (SplitChain chain : splitChains(prefill, Scope(module)))
    if (chain.isOnCpu())
      chain.replaceWith<RefinedExpertsOp>();
}

} // namespace moec
