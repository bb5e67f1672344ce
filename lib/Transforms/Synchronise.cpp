// --plan-synchronise: derives each subgraph's wait from the buffers that it reads and writes.
//
// Lanes run in order, so a wait for one subgraph covers all before it, for the rest of the waiting
// lane. A wait is added only beyond that point, and therefore no wait is needless.
#include "lib/Transforms/Dependences.h"
#include "moec/Transforms/Transforms.h"

using namespace mlir;
using namespace moec::plan;

namespace moec {

void synchroniseLanes(ModuleOp module) {
  for (ProgramOp program : module.getOps<ProgramOp>()) {
    Dependences dependences;
    // For each lane, the last subgraph of the other that it knows to have ended.
    std::array<SubgraphOp, 2> awaited;
    for (SubgraphOp subgraph : program.getOps<SubgraphOp>()) {
      SubgraphOp &last = awaited[static_cast<size_t>(subgraph.getLane())];
      subgraph.getAfterMutable().clear();
      for (const LaunchOp launch : subgraph.launches())
        for (const LaunchOp earlier : dependences.add(launch)) {
          auto other = earlier->getParentOfType<SubgraphOp>();
          if (other.getLane() != subgraph.getLane() && (!last || last->isBeforeInBlock(other))) {
            last = other;
            subgraph.getAfterMutable().assign(other.getDone());
          }
        }
    }
  }
}

} // namespace moec
