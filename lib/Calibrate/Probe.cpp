// A layer's sensitivity is its typical KL over its typical sum of scores.
#include "moec/Calibrate/Probe.h"

#include "ExpertRows.h"
#include "runtime/system/Progress.h"

#include <fmt/format.h>

#include <numeric>

namespace moec {
namespace {

using namespace moert;

Histogram histogramOf(const std::vector<std::vector<float>> &scores) {
  Histogram histogram;
  for (const std::vector<float> &row : scores)
    for (const float score : row)
      histogram.add(score);
  return histogram;
}

} // namespace

Profile probeLayers(const ModelIR &model, const MappedWeights &weights, Passages passages,
                    Journal &journal, size_t mostProbes, const Trial::StandIn &watch) {
  Trial trial(model, weights, std::move(passages));
  const size_t scored = trial.passages().scored, count = trial.passages().count;

  // A static r has no threshold to search.
  Arbitration pattern = model.arbitration();
  if (pattern.rule == Rule::Rank)
    pattern.rule = Rule::Token;

  std::vector<LayerProfile> layers;
  std::vector<double> typicalScores;
  const Logits refined = trial.keep([&](const StepT &step, const Launch &launch) {
    if (watch && watch(step, launch))
      return true;
    if (!ExpertRows::isAt(launch))
      return false;
    LayerProfile &layer = layers.emplace_back();
    std::vector<double> sums;
    for (size_t passage = 0; passage < count; ++passage) {
      const ExpertRows rows = ExpertRows::last(launch, scored).part(passage, count);
      const std::vector<std::vector<float>> scores = rows.scores();
      for (const std::vector<float> &row : scores)
        sums.push_back(std::accumulate(row.begin(), row.end(), 0.0));
      layer.scores.push_back(histogramOf(scores));
      if (pattern.rule == Rule::Average)
        layer.prefillScores.push_back(histogramOf(rows.scores(Rule::Average)));
    }
    typicalScores.push_back(typical(std::move(sums)));
    return false;
  });

  const size_t bands = std::min(mostProbes, layers.size());
  Progress progress("weighing layers", bands);
  for (size_t band = 0; band < bands; ++band) {
    const size_t first = band * layers.size() / bands, end = (band + 1) * layers.size() / bands;
    size_t layer = 0;
    const auto withoutResidual = [&](const StepT &, const Launch &launch) {
      if (!ExpertRows::isAt(launch))
        return false;
      if (const size_t index = layer++; index < first || index >= end)
        return false;
      ExpertRows::allButLast(launch, scored).run(0);
      ExpertRows::last(launch, scored).run(std::numeric_limits<float>::infinity());
      return true;
    };
    const double kl = journal.recall(fmt::format("layer {}", first), [&] {
      return typical(trial.divergences(refined, withoutResidual));
    });
    const double score =
        std::accumulate(typicalScores.data() + first, typicalScores.data() + end, 0.0);
    for (size_t i = first; i < end; ++i)
      layers[i].sensitivity = kl / score;
    progress.advance();
  }
  return Profile(std::move(layers), std::move(pattern));
}

} // namespace moec
