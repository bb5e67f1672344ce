// --plan-allocate: gives caches and activations their offsets. An activation reuses bytes only when
// every use of them happens before its first write, so allocation never calls for another wait.
// The programs never run together, and share each arena.
#include "moec/Dialect/Plan.h"
#include "moec/Transforms/Transforms.h"

#include <llvm/ADT/MapVector.h>

#include <map>

using namespace mlir;
using namespace moec::plan;
using moert::Bytes;
using moert::Space;

namespace moec {
namespace {

/// A number of stages of each lane, counted from the start of the program.
struct Progress {
  std::array<size_t, 2> stages{};

  bool covers(const Progress &other) const {
    return stages[0] >= other.stages[0] && stages[1] >= other.stages[1];
  }
};

struct Lifetime {
  /// What is known to have ended when it is first used, and what must end before it is free.
  Progress born, dead;
};

/// In the order of first use.
llvm::MapVector<StringAttr, Lifetime> lifetimes(ProgramOp program) {
  llvm::MapVector<StringAttr, Lifetime> lives;
  std::array<Progress, 2> known;
  DenseMap<Value, size_t> stagesAtEnd;
  for (SubgraphOp subgraph : program.getOps<SubgraphOp>()) {
    const auto lane = static_cast<size_t>(subgraph.getLane());
    Progress &now = known[lane];
    now.stages[1 - lane] = std::max(now.stages[1 - lane], stagesAtEnd.lookup(subgraph.getAfter()));
    for (const auto &stage : subgraph.stages()) {
      for (LaunchOp launch : stage)
        for (const BufferUse &use : launch.uses())
          if (use.rows)
            lives.try_emplace(use.buffer, Lifetime{now, {}}).first->second.dead.stages[lane] =
                now.stages[lane] + 1;
      ++now.stages[lane];
    }
    stagesAtEnd[subgraph.getDone()] = now.stages[lane];
  }
  lives[program.getLogitsAttr().getAttr()].dead.stages.fill(SIZE_MAX);
  return lives;
}

class Arena {
public:
  /// At the lowest offset that is free.
  Bytes place(Bytes size, const Lifetime &life) {
    Bytes offset = 0;
    for (const auto &[start, tenant] : tenants) {
      if (start >= offset + size)
        break;
      if (!life.born.covers(tenant.dead))
        offset = std::max(offset, tenant.end);
    }
    // Whatever follows the new tenant follows those that it wholly covers.
    std::erase_if(tenants, [&](const auto &entry) {
      return entry.first >= offset && entry.second.end <= offset + size;
    });
    tenants.insert({offset, {offset + size, life.dead}});
    return offset;
  }

private:
  struct Tenant {
    Bytes end;
    Progress dead;
  };
  std::multimap<Bytes, Tenant> tenants;
};

Bytes paddedBytes(BufferOp buffer) { return moert::roundUp(buffer.getBytes(), moert::kLineBytes); }

} // namespace

void allocateBuffers(ModuleOp module) {
  std::map<Space, Bytes> cacheBytes;
  for (BufferOp buffer : module.getOps<BufferOp>())
    if (const Space space = buffer.getSpace();
        space == Space::HostCache || space == Space::GpuCache)
      buffer.setOffset(std::exchange(cacheBytes[space], cacheBytes[space] + paddedBytes(buffer)));

  const SymbolTable symbols(module);
  for (const ProgramOp program : module.getOps<ProgramOp>()) {
    std::map<Space, Arena> arenas;
    for (const auto &[name, life] : lifetimes(program)) {
      auto buffer = symbols.lookup<BufferOp>(name);
      buffer.setOffset(arenas[buffer.getSpace()].place(paddedBytes(buffer), life));
    }
  }
}

} // namespace moec
