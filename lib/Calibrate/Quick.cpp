// β from a few tokens, and then Θ from a share or from the KL of grouped rounding.
#include "moec/Calibrate/Quick.h"

#include "moec/Calibrate/BatchPlan.h"
#include "moec/Calibrate/Grouped.h"
#include "moec/Calibrate/Judge.h"
#include "moec/Calibrate/Probe.h"

#include <fmt/format.h>

namespace moec {
namespace {

/// The search takes prompts to be refined whole, as on a CPU. Beside a GPU they are arbitrated, and
/// a lower threshold than decode's keeps their KV cache nearly as good.
constexpr float kPresetAlpha = 4;

struct Yardstick {
  Logits exact;
  double groupedKl;
};

Yardstick measureYardstick(const RoundedModel &model, const Passages &passages, double bits) {
  CheckpointBinding binding(model.checkpoint, model.unsplit.weights());
  Trial trial(model.unsplit, std::bind_front(&CheckpointBinding::bind, &binding), passages);
  Logits exact = trial.keep();
  const double kl =
      mean(trial.divergences(exact, grouped(trial, binding, model.split.weights(), bits)));
  return {std::move(exact), kl};
}

} // namespace

Arbitration arbitrateQuickly(const RoundedModel &model, std::span<const std::uint32_t> heldOut,
                             const Preset &preset, std::optional<double> criticalShare) {
  const std::uint32_t context = defaultContext(model.unsplit);
  const moert::WeightSource weights = weightsInFile(model.split, model.weightsFile);
  Journal journal;
  const Profile profile =
      probeLayers(model.split, weights, {heldOut, kQuickProbe, context}, journal);
  if (criticalShare)
    return profile.at(profile.thetaForShare(*criticalShare), 1);
  const bool ofExperts = model.split.arbitration().ofExperts();
  const float alpha = ofExperts ? kPaperAlpha : kPresetAlpha;
  if (preset.share)
    return profile.at(profile.thetaForShare(*preset.share) / alpha, alpha);

  const Passages passages(heldOut, kJudgedPassages, context);
  Yardstick yardstick = measureYardstick(model, passages, preset.groupedBits);
  const double limit = preset.multiple * yardstick.groupedKl;
  fmt::print(stderr,
             "on held-out text, rounding in groups at {} bits has KL {:.3g}; {} allows {} times "
             "that, {:.3g}\n",
             preset.groupedBits, yardstick.groupedKl, preset.name, preset.multiple, limit);

  Judge judge(model.split, weights, passages, std::move(yardstick.exact), journal);
  const Judged found = fastestWithin(limit, profile, alpha, [&](const Arbitration &tried) {
    return judge.kl(tried, std::vector<bool>(tried.layers.size(), ofExperts), moert::Phase::Decode);
  });
  if (found.kl <= limit)
    fmt::print(stderr, "this model has KL {:.3g} there, with {:.1f}% of active neurons critical\n",
               found.kl, 100 * found.arbitration.meanDecodeShare());
  else
    fmt::print(stderr,
               "this model cannot meet that: it has KL {:.3g} even with every neuron refined, as "
               "it now is; for more accuracy, give wider widths in bits, or --quality exact\n",
               found.kl);
  return found.arbitration;
}

} // namespace moec
