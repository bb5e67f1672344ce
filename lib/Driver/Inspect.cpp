// A plan's decisions, memory and programs, as text and as JSON.
#include "moec/Driver/Inspect.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <regex>

namespace moec {
namespace {

using namespace moert;

struct LaneSpaces {
  const char *name;
  Lane lane;
  Space weights, cache, arena;
};
constexpr LaneSpaces kLanes[] = {
    {"cpu", Lane::Cpu, Space::HostWeights, Space::HostCache, Space::HostArena},
    {"gpu", Lane::Gpu, Space::GpuWeights, Space::GpuCache, Space::GpuArena}};
constexpr std::pair<const char *, Phase> kPhases[] = {{"prefill", Phase::Prefill},
                                                      {"decode", Phase::Decode}};

const char *nameOf(Lane lane) { return std::ranges::find(kLanes, lane, &LaneSpaces::lane)->name; }

struct ProgramCounts {
  size_t cpuSubgraphs = 0, gpuSubgraphs = 0, waits = 0, kernels = 0;

  explicit ProgramCounts(const ProgramT &program) {
    for (const auto &subgraph : program.subgraphs) {
      ++(subgraph->lane == Lane::Cpu ? cpuSubgraphs : gpuSubgraphs);
      waits += subgraph->waitsFor >= 0;
      for (const auto &stage : subgraph->stages)
        kernels += stage->steps.size();
    }
  }
};

/// The same decision for subjects that are numbered in a row, such as "experts 0" to "experts 23".
struct Run {
  const DecisionT *decision;
  std::string before, after;
  std::optional<int> first, last;

  explicit Run(const DecisionT &only) : decision(&only), before(only.subject) {
    static const std::regex kNumber(R"(\b\d{1,9}\b)");
    if (std::smatch number; std::regex_search(only.subject, number, kNumber)) {
      before = number.prefix();
      after = number.suffix();
      first = last = std::stoi(number.str());
    }
  }

  auto allButNumber() const {
    return std::tie(before, after, decision->lane, decision->format, decision->weightBytes,
                    decision->reason);
  }
  std::string subject() const {
    return first == last ? decision->subject
                         : fmt::format("{}{}-{}{}", before, *first, *last, after);
  }
};

std::string describeDecisions(const PlanT &plan) {
  std::vector<Run> runs;
  for (const auto &decision : plan.decisions) {
    const Run next(*decision);
    const auto continued = std::ranges::find_if(runs, [&](const Run &run) {
      return run.last && *run.last + 1 == next.first && run.allButNumber() == next.allButNumber();
    });
    if (continued == runs.end())
      runs.push_back(next);
    else
      continued->last = next.first;
  }

  size_t subjectWidth = 0, formatWidth = 0;
  for (const Run &run : runs) {
    subjectWidth = std::max(subjectWidth, run.subject().size());
    formatWidth = std::max(formatWidth, run.decision->format.size());
  }
  std::string text = "placement, with the weights and times of one layer\n";
  for (const Run &run : runs)
    text += fmt::format("  {:{}}  {}  {:{}}  {:>9}  {}\n", run.subject(), subjectWidth,
                        nameOf(run.decision->lane), run.decision->format, formatWidth,
                        formatBytes(run.decision->weightBytes), run.decision->reason);
  return text;
}

std::string describeMemory(const PlanT &plan) {
  constexpr const char *kRow = "{:9}{:>11}{:>11}{:>13}{:>11}\n";
  std::string text = fmt::format(kRow, "memory", "weights", "KV cache", "activations", "total");
  for (const LaneSpaces &lane : kLanes)
    text += fmt::format(
        kRow, std::string("  ") + lane.name, formatBytes(spaceBytes(plan, lane.weights)),
        formatBytes(spaceBytes(plan, lane.cache)), formatBytes(spaceBytes(plan, lane.arena)),
        formatBytes(laneBytes(plan, lane.lane)));
  return text;
}

std::string describePrograms(const PlanT &plan) {
  constexpr const char *kRow = "{:9}{:>12}{:>15}{:>15}{:>7}{:>9}\n";
  std::string text = fmt::format(kRow, "a step of", "max tokens", "CPU subgraphs", "GPU subgraphs",
                                 "waits", "kernels");
  for (const auto &[name, phase] : kPhases) {
    const ProgramCounts counts(programOf(plan, phase));
    text += fmt::format(kRow, std::string("  ") + name, programOf(plan, phase).maxTokens,
                        counts.cpuSubgraphs, counts.gpuSubgraphs, counts.waits, counts.kernels);
  }
  return text;
}

} // namespace

std::string summarize(const PlanT &plan) {
  const Bytes gpuBytes = laneBytes(plan, Lane::Gpu);
  return fmt::format("needs {} of host memory and {}; decode is predicted (not measured) at {:.0f} "
                     "tokens/s",
                     formatBytes(laneBytes(plan, Lane::Cpu)),
                     gpuBytes ? formatBytes(gpuBytes) + " of GPU memory" : "no GPU",
                     plan.predictedDecodeTokensPerS);
}

std::string describe(const PlanT &plan) {
  return fmt::format("{} at {} quality, for {}\ncontext {}, batch {}, format version {}\n{}\n\n"
                     "{}\n{}\n{}",
                     plan.model, plan.quality, plan.hardware, plan.context, plan.sequences,
                     plan.formatVersion, summarize(plan), describeDecisions(plan),
                     describeMemory(plan), describePrograms(plan));
}

std::string describeAsJson(const PlanT &plan) {
  using Json = nlohmann::ordered_json;
  Json report = {{"format_version", plan.formatVersion},
                 {"model", plan.model},
                 {"quality", plan.quality},
                 {"hardware", plan.hardware},
                 {"context", plan.context},
                 {"max_batch", plan.sequences},
                 {"host_bytes", laneBytes(plan, Lane::Cpu)},
                 {"gpu_bytes", laneBytes(plan, Lane::Gpu)},
                 {"predicted_decode_tokens_per_s", plan.predictedDecodeTokensPerS},
                 {"placement", Json::array()}};
  for (const auto &decision : plan.decisions)
    report["placement"].push_back({{"subject", decision->subject},
                                   {"lane", nameOf(decision->lane)},
                                   {"format", decision->format},
                                   {"weight_bytes", decision->weightBytes},
                                   {"reason", decision->reason}});
  for (const LaneSpaces &lane : kLanes)
    report["memory"][lane.name] = {{"weight_bytes", spaceBytes(plan, lane.weights)},
                                   {"cache_bytes", spaceBytes(plan, lane.cache)},
                                   {"activation_bytes", spaceBytes(plan, lane.arena)}};
  for (const auto &[name, phase] : kPhases) {
    const ProgramCounts counts(programOf(plan, phase));
    report[name] = {{"max_tokens", programOf(plan, phase).maxTokens},
                    {"cpu_subgraphs", counts.cpuSubgraphs},
                    {"gpu_subgraphs", counts.gpuSubgraphs},
                    {"waits", counts.waits},
                    {"kernels", counts.kernels}};
  }
  // A model is named after its folder, which need not be UTF-8.
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

} // namespace moec
