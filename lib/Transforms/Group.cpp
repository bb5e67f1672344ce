// --plan-group: moves each launch to the earliest stage of its subgraph, to save barriers.
#include "lib/Transforms/Dependences.h"
#include "moec/Transforms/Transforms.h"

using namespace mlir;
using namespace moec::plan;

namespace moec {
namespace {

void group(SubgraphOp subgraph) {
  Dependences dependences;
  DenseMap<Operation *, size_t> stageOf;
  std::vector<SmallVector<LaunchOp>> stages;
  for (const LaunchOp launch : subgraph.launches()) {
    size_t stage = 0;
    for (const LaunchOp earlier : dependences.add(launch))
      stage = std::max(stage, stageOf.at(earlier) + 1);
    stageOf[launch] = stage;
    stages.resize(std::max(stages.size(), stage + 1));
    stages[stage].push_back(launch);
  }

  const auto emptied = llvm::to_vector(subgraph.getOps<StageOp>());
  for (const auto &launches : stages) {
    Block *block = subgraph.getBody();
    if (launches.size() > 1) {
      auto stage = OpBuilder::atBlockEnd(block).create<StageOp>(launches.front()->getLoc());
      block = &stage.getRegion().emplaceBlock();
    }
    for (const LaunchOp launch : launches)
      launch->moveBefore(block, block->end());
  }
  for (StageOp stage : emptied)
    stage.erase();
}

} // namespace

void groupStages(ModuleOp module) {
  for (ProgramOp program : module.getOps<ProgramOp>())
    for (const SubgraphOp subgraph : program.getOps<SubgraphOp>())
      group(subgraph);
}

} // namespace moec
