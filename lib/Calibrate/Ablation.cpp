// Each variant is an Arbitration, which the judge runs while its steps are watched.
#include "moec/Calibrate/Ablation.h"

#include "ExpertRows.h"
#include "moec/Calibrate/BatchPlan.h"
#include "moec/Calibrate/Presets.h"
#include "moec/Calibrate/Probe.h"
#include "runtime/system/Progress.h"

#include <fmt/format.h>

#include <cmath>
#include <set>

namespace moec {
namespace {

using namespace moert;
using Variant = Ablations::Variant;

/// Static r, in eighths of a token's experts; and the mean r at which neurons are compared.
constexpr unsigned kStaticEighths[] = {0, 1, 2, 3, 4, 6, 8}, kComparedEighths[] = {1, 2, 4};
/// The text is cut into parts, and each is calibrated on with so many short passages.
constexpr size_t kTextParts = 3, kPassageCounts[] = {2, 4, 8}, kPassageTokens = 80;

/// Leaves out NaNs.
double meanOver(const auto &layers, const auto &valueOf) {
  std::vector<double> values;
  for (const auto &layer : layers)
    if (const double value = std::invoke(valueOf, layer); !std::isnan(value))
      values.push_back(value);
  return mean(values);
}

Outcome::Layer observeExperts(const Launch &launch, size_t scored, double baseBits) {
  const ParamsT &params = launch.params;
  const std::span routes(launch.operand<Route>(1), size_t{launch.rowCount()} * params.top);
  const auto share = [](std::span<const Route> some) {
    return 1 - static_cast<double>(std::ranges::count(some, Route::kAbsent, &Route::expert)) /
                   static_cast<double>(some.size());
  };
  return {share(routes.first(routes.size() - scored * params.top)),
          share(routes.last(scored * params.top)), baseBits,
          (2.0 * params.residualBits + params.bits) / 3};
}

Outcome::Layer observeNeurons(const Launch &launch, size_t scored, float threshold) {
  std::vector<double> shares;
  for (const std::vector<float> &scores : ExpertRows::last(launch, scored).scores())
    shares.push_back(
        static_cast<double>(std::ranges::count_if(scores, [&](float s) { return s > threshold; })) /
        static_cast<double>(scores.size()));
  return {NAN, mean(shares), static_cast<double>(launch.params.bits),
          static_cast<double>(launch.params.residualBits)};
}

/// A model that is judged on the passages. Prompts are arbitrated, as they are beside a GPU.
class Subject {
public:
  Subject(const ModelWithWeights &given, const Passages &passages, Logits exact)
      : model(given.model.clone()), weights(given.weights), scored(passages.scored),
        judge(model, weights, passages, std::move(exact), unused) {
    Arbitration byToken = model.arbitration();
    byToken.rule = Rule::Token;
    model.setArbitration(byToken);
  }

  Profile profile(const Passages &passages) const {
    Journal journal;
    return probeLayers(model, weights, passages, journal);
  }

  Variant run(std::string name, const Arbitration &arbitration, bool skipsOthers = false) {
    Outcome outcome;
    double baseBits = 0;
    const auto watch = [&](const StepT &step, const Launch &launch) {
      if (step.kernel == Kernel::BaseGateUp)
        baseBits = launch.params.bits;
      if (step.kernel == Kernel::CriticalExperts)
        outcome.layers.push_back(observeExperts(launch, scored, baseBits));
      if (step.kernel == Kernel::RefinedExperts) {
        const float beta = arbitration.layers.at(outcome.layers.size()).beta;
        outcome.layers.push_back(
            observeNeurons(launch, scored, arbitration.threshold(beta, Phase::Decode)));
      }
      if (step.kernel != Kernel::BaseExperts || !skipsOthers)
        return false;
      std::fill_n(launch.operand<float>(6), launch.rowCount() * launch.split().width, 0.0F);
      return true;
    };
    outcome.kl = judge.kl(arbitration, std::vector<bool>(arbitration.layers.size(), true),
                          Phase::Decode, watch);
    return {std::move(name), arbitration, std::move(outcome)};
  }

private:
  ModelIR model;
  MappedWeights weights;
  size_t scored;
  Journal unused;
  Judge judge;
};

std::vector<Variant> skipOrPreserve(Subject &subject, const Arbitration &like, unsigned top) {
  std::set<unsigned> counts;
  for (const unsigned eighths : kStaticEighths)
    counts.insert(divideUp(eighths * top, 8));
  std::vector<Variant> variants;
  Progress progress("skipping and preserving", counts.size());
  for (const unsigned count : counts) {
    variants.push_back(subject.run("preserved", like.byRank(count, count)));
    if (count > 0 && count < top)
      variants.push_back(subject.run("skipped", like.byRank(count, count), /*skipsOthers=*/true));
    progress.advance();
  }
  return variants;
}

/// A static r for each layer, near its share of `thresholds`, with a mean of `count`.
Arbitration staticByLayer(const Arbitration &thresholds, unsigned count) {
  std::vector<double> owed;
  owed.reserve(thresholds.layers.size());
  for (const Arbitration::Layer &layer : thresholds.layers)
    owed.push_back(static_cast<double>(layer.decodeShare) * layer.top);
  std::vector<unsigned> counts(owed.size());
  for (size_t dealt = 0; dealt < count * counts.size(); ++dealt) {
    const auto most = std::ranges::max_element(owed);
    --*most;
    ++counts[most - owed.begin()];
  }
  Arbitration fixed{1, 1, thresholds.layers, Rule::Rank};
  for (size_t i = 0; i < counts.size(); ++i)
    fixed.layers[i].beta = Arbitration::rankThreshold(counts[i]);
  return fixed;
}

/// With this share as the mean of both phases, which have equally many tokens here.
Arbitration withAllThree(const Profile &profile, double share) {
  return profile.giving(share, kPaperAlpha, [](const Arbitration &tried) {
    return (meanOver(tried.layers, &Arbitration::Layer::prefillShare) + tried.meanDecodeShare()) /
           2;
  });
}

std::vector<Variant> modulate(Subject &subject, const Profile &profile, unsigned count,
                              unsigned top) {
  const double share = static_cast<double>(count) / top;
  const Profile even = profile.withoutBetas();
  const Arbitration spatial = profile.at(profile.thetaForShare(share), 1);
  const unsigned shift = count < top ? 1 : 0;
  const std::pair<const char *, Arbitration> settings[] = {
      {"static r", spatial.byRank(count, count)},
      {"local only", even.at(even.thetaForShare(share), 1)},
      {"spatial only", staticByLayer(spatial, count)},
      {"temporal only", spatial.byRank(count + shift, count - shift)},
      {"local and spatial", spatial},
      {"all three", withAllThree(profile, share)}};
  std::vector<Variant> variants;
  Progress progress("modulators", std::size(settings));
  for (const auto &[name, arbitration] : settings) {
    variants.push_back(subject.run(name, arbitration));
    progress.advance();
  }
  return variants;
}

std::vector<Ablations::Recalibrated> recalibrate(Subject &subject, const Arbitration &whole,
                                                 double share, TokenText text,
                                                 std::uint32_t context) {
  std::vector<Ablations::Recalibrated> variants;
  const size_t partTokens = text.size() / kTextParts;
  for (size_t part = 0; part < kTextParts; ++part)
    for (const size_t count : kPassageCounts) {
      const Passages passages({text.tokens.subspan(part * partTokens, partTokens), text.start},
                              {count, kPassageTokens, kQuickProbe.promptTokens}, context);
      const Arbitration found = withAllThree(subject.profile(passages), share);
      std::vector<double> changes;
      changes.reserve(found.layers.size());
      for (size_t i = 0; i < found.layers.size(); ++i)
        changes.push_back(std::abs(found.layers[i].beta / whole.layers[i].beta - 1));
      variants.push_back({subject.run(fmt::format("part {} of {}", part + 1, kTextParts), found),
                          passages.rows.size(), mean(changes)});
    }
  return variants;
}

/// Puts after each of `experts` the neurons for which the CPU reads as much.
std::vector<Variant> matchWithNeurons(Subject &subject, const Profile &profile,
                                      const std::vector<Variant> &experts) {
  const Variant all = subject.run("", profile.at(0, 1));
  const auto cpuBits = [&](const Arbitration &tried) {
    Outcome expected = all.outcome;
    for (size_t i = 0; i < tried.layers.size(); ++i)
      expected.layers[i].decodeShare = tried.layers[i].decodeShare;
    return expected.cpuBits();
  };
  std::vector<Variant> variants;
  Progress progress("neurons", experts.size());
  for (const Variant &whole : experts) {
    variants.push_back(whole);
    variants.push_back(subject.run("neurons", profile.giving(whole.outcome.cpuBits(), 1, cpuBits)));
    progress.advance();
  }
  return variants;
}

} // namespace

double Outcome::meanShare(Phase phase) const {
  return meanOver(layers, phase == Phase::Prefill ? &Layer::prefillShare : &Layer::decodeShare);
}

double Outcome::baseBits() const { return meanOver(layers, &Layer::baseBits); }

double Outcome::cpuBits() const {
  return meanOver(layers,
                  [](const Layer &layer) { return layer.decodeShare * layer.criticalBits; });
}

Ablations measureAblations(const ModelWithWeights &experts, const ModelWithWeights &exact,
                           const std::optional<ModelWithWeights> &neurons, TokenText text) {
  const std::uint32_t context = defaultContext(experts.model);
  const Passages judged(text, kJudgedPassages, context), probed(text, kQuickProbe, context);
  Logits reference = Trial(exact.model, exact.weights, judged).keep();
  Ablations found;
  found.scoredTokens = judged.scored;
  found.top = experts.model.arbitration().layers.front().top;
  const auto count = static_cast<unsigned>(std::ceil(*paperPreset().share * found.top));

  std::optional<Subject> subject(std::in_place, experts, judged, reference);
  const Profile profile = subject->profile(probed);
  found.skipping = skipOrPreserve(*subject, profile.at(0, 1), found.top);
  found.modulators = modulate(*subject, profile, count, found.top);
  found.sensitivity = recalibrate(*subject, found.modulators.back().arbitration,
                                  static_cast<double>(count) / found.top, text, context);
  if (!neurons)
    return found;

  std::vector<Variant> whole;
  for (const unsigned eighths : kComparedEighths)
    whole.push_back(subject->run("experts", profile.at(profile.thetaForShare(eighths / 8.0), 1)));
  subject.emplace(*neurons, judged, std::move(reference));
  found.units = matchWithNeurons(*subject, subject->profile(probed), whole);
  return found;
}

} // namespace moec
