// A part ends after the embedding, and before each norm that reads the only value to leave it.
#include "lib/Transforms/Parts.h"

#include <fmt/ranges.h>

using namespace mlir;
using namespace moec::moe;

namespace moec {
namespace {

template <class... Ops>
bool has(const Part &part) {
  return llvm::any_of(part.ops, [](Operation *op) { return isa<Ops...>(op); });
}

bool startsAfter(const Part &part, Operation *next) {
  if (part.ops.size() == 1 && has<EmbedOp>(part))
    return true;
  if (!isa<RmsNormOp, NormRotateOp>(next) ||
      !has<LinearOp, PackedLinearOp, AttentionOp, RouteOp>(part))
    return false;
  const auto isDone = [&](Operation *user) { return user->isBeforeInBlock(next); };
  for (Operation *op : part.ops)
    for (const Value result : op->getResults())
      if (!isa<AnglesOp>(op) && result != next->getOperand(0) &&
          !llvm::all_of(result.getUsers(), isDone))
        return false;
  return true;
}

void nameParts(std::vector<Part> &parts) {
  llvm::StringMap<unsigned> counts;
  for (Part &part : parts) {
    std::vector<std::string> names;
    const auto number = [&](const char *kind) {
      names.push_back(fmt::format("{} {}", kind, counts[kind]++));
    };
    if (has<EmbedOp>(part))
      names.emplace_back("embedding");
    if (has<AttentionOp, LatentAttentionOp, DeltaRuleOp>(part))
      number("attention");
    if (has<RouteOp>(part))
      number("experts");
    if (&part == &parts.back())
      names.emplace_back("head");
    if (names.empty())
      number("dense");
    part.name = fmt::to_string(fmt::join(names, " + "));
  }
}

} // namespace

std::vector<Part> partsOf(ModelOp model) {
  std::vector<Part> parts;
  // Every layer reads the angles, so they go with their first user and hold no cut back.
  DenseSet<Operation *> waiting;
  for (const KernelOp op : model.kernels()) {
    if (isa<AnglesOp>(op) && !op->use_empty()) {
      waiting.insert(op);
      continue;
    }
    if (parts.empty() || startsAfter(parts.back(), op))
      parts.emplace_back();
    for (const Value operand : op->getOperands())
      if (waiting.erase(operand.getDefiningOp()))
        parts.back().ops.push_back(operand.getDefiningOp<KernelOp>());
    parts.back().ops.push_back(op);
  }
  nameParts(parts);
  return parts;
}

} // namespace moec
