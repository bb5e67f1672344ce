// One prefill of the whole batch, observed step by step.
#include "moec/Calibrate/Trial.h"

#include "lib/Quantize/Overlay.h"
#include "moec/Calibrate/BatchPlan.h"
#include "runtime/engine/Divergence.h"

#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include <numeric>

namespace moec {
namespace {

using namespace moert;

PlanT overlaid(PlanT plan) {
  const std::vector<const StepT *> steps = stepsOf(*plan.prefill);
  overlayBuffers(plan, steps, steps.size());
  return plan;
}

} // namespace

Trial::Trial(const ModelIR &model, const WeightSource &weights, Passages passages)
    : text(std::move(passages)), plan(overlaid(planForBatch(model, text.rows, text.scored))),
      executor(plan, weights,
               {.device = DeviceKind::Cpu,
                .threads = static_cast<unsigned>(tbb::this_task_arena::max_concurrency()),
                .observer = [this](const StepT &step, const Launch &launch, const auto &run) {
                  if (!current || !current(step, launch))
                    run();
                }}) {}

std::span<const float> Trial::run(const StandIn &standIn) {
  current = standIn;
  return executor.run(Phase::Prefill, text.rows, text.scored);
}

Logits Trial::keep(const StandIn &standIn) {
  const std::span<const float> logits = run(standIn);
  return {logits.begin(), logits.end()};
}

std::vector<double> Trial::divergences(const Logits &reference, const StandIn &standIn) {
  const std::span<const float> logits = run(standIn);
  const size_t width = plan.vocabulary;
  std::vector<double> kls(text.scored);
  tbb::parallel_for(tbb::blocked_range<size_t>(0, kls.size()), [&](const auto &rows) {
    Divergence divergence;
    for (size_t row = rows.begin(); row < rows.end(); ++row)
      kls[row] =
          divergence.add({&reference[row * width], width}, logits.subspan(row * width, width),
                         /*next, which only perplexity needs=*/0);
  });
  return kls;
}

WeightSource weightsInFile(const ModelIR &model, const std::filesystem::path &file) {
  std::map<std::string, Bytes> offsets;
  for (const Weight &weight : model.weights())
    offsets[weight.name] = weight.offset;
  return [offsets = std::move(offsets), pages = std::make_shared<Pages>(Pages::map(file))](
             const BufferT &buffer) { return pages->data() + offsets.at(buffer.name); };
}

double mean(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

} // namespace moec
