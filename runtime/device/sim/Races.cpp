// Happens-before over the addresses of a bound program.
#include "runtime/device/sim/Races.h"

#include "runtime/system/Error.h"

#include <algorithm>

namespace moert::sim {
namespace {

class Order {
public:
  explicit Order(std::span<const BoundSubgraph> subgraphs) : subgraphs(subgraphs) {
    int latest[] = {-1, -1};
    for (const BoundSubgraph &subgraph : subgraphs) {
      int &ofLane = latest[static_cast<size_t>(subgraph.lane)];
      ofLane = std::max(ofLane, subgraph.waitsFor);
      awaited.push_back(ofLane);
    }
  }

  bool happensBefore(const Touch &first, const Touch &second) const {
    if (subgraphs[first.subgraph].lane == subgraphs[second.subgraph].lane)
      return std::pair(first.subgraph, first.stage) < std::pair(second.subgraph, second.stage);
    return static_cast<int>(first.subgraph) <= awaited[second.subgraph];
  }

private:
  std::span<const BoundSubgraph> subgraphs;
  /// For each subgraph, the last of the other lane that has surely ended when it begins. With two
  /// lanes, this is the whole of a vector clock.
  std::vector<int> awaited;
};

} // namespace

std::vector<Touch> touchesOf(std::span<const BoundSubgraph> subgraphs) {
  std::vector<Touch> touches;
  for (size_t subgraph = 0; subgraph < subgraphs.size(); ++subgraph)
    for (size_t stage = 0; stage < subgraphs[subgraph].stages.size(); ++stage)
      for (const Launch &launch : subgraphs[subgraph].stages[stage])
        for (size_t index = 0; const Operand &operand : signature(launch.kernel, launch.params)) {
          const auto begin = reinterpret_cast<std::uintptr_t>(launch.operands[index++]);
          touches.push_back({subgraph, stage, &launch, operand, begin,
                             begin + operand.totalBytes(launch.maxTokens, launch.maxRows)});
        }
  return touches;
}

std::string describe(const Touch &touch, std::span<const BoundSubgraph> subgraphs) {
  return fmt::format("{}'s {} in subgraph {}", EnumNameKernel(touch.launch->kernel),
                     touch.operand.name, subgraphs[touch.subgraph].name);
}

void checkRaces(std::span<const BoundSubgraph> subgraphs) {
  const Order order(subgraphs);
  std::vector<Touch> touches = touchesOf(subgraphs);
  std::ranges::stable_sort(touches, {}, &Touch::begin);
  for (auto a = touches.begin(); a != touches.end(); ++a)
    for (auto b = a + 1; b != touches.end() && b->begin < a->end; ++b)
      if ((writes(a->operand.access) || writes(b->operand.access)) &&
          !order.happensBefore(*a, *b) && !order.happensBefore(*b, *a))
        throw Error("race: {} and {} share memory, one writes it, and nothing orders them; the "
                    "plan lacks a wait, so compile the model again",
                    describe(*a, subgraphs), describe(*b, subgraphs));
}

} // namespace moert::sim
