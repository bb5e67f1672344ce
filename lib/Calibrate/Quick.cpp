// β from a few tokens, and then Θ from a share or from the KL of grouped rounding.
#include "moec/Calibrate/Quick.h"

#include "moec/Calibrate/BatchPlan.h"

#include "moec/Calibrate/Judge.h"
#include "moec/Calibrate/Probe.h"

#include <fmt/format.h>

namespace moec {
namespace {

/// The search takes prompts to be refined whole, as on a CPU. Beside a GPU they are arbitrated, and
/// a lower threshold than decode's keeps their KV cache nearly as good.
constexpr float kPresetAlpha = 4;

} // namespace

Arbitration arbitrateQuickly(const ModelIR &split, const MappedWeights &weights,
                             std::span<const std::uint32_t> heldOut, const Preset &preset,
                             std::optional<double> criticalShare,
                             const std::function<Yardstick()> &yardstick) {
  Journal journal;
  const Profile profile =
      probeLayers(split, weights, {heldOut, kQuickProbe, defaultContext(split)}, journal);
  if (criticalShare)
    return profile.at(profile.thetaForShare(*criticalShare), 1);
  const bool ofExperts = split.arbitration().ofExperts();
  const float alpha = ofExperts ? kPaperAlpha : kPresetAlpha;
  if (preset.share)
    return profile.at(profile.thetaForShare(*preset.share) / alpha, alpha);

  Yardstick measured = yardstick();
  const double limit = measured.limit;
  Judge judge(split, weights, std::move(measured.passages), std::move(measured.exact), journal);
  const Judged found = fastestWithin(limit, profile, alpha, [&](const Arbitration &tried) {
    return judge.kl(tried, std::vector<bool>(tried.layers.size(), ofExperts), moert::Phase::Decode);
  });
  if (found.kl <= limit)
    fmt::print(stderr, "this model has KL {:.3g} there, with {:.1f}% of active rows critical\n",
               found.kl, 100 * found.arbitration.meanDecodeShare());
  else
    fmt::print(stderr,
               "this model cannot meet that: it has KL {:.3g} even with every neuron refined, as "
               "it now is; for more accuracy, give wider widths in bits, or --quality exact\n",
               found.kl);
  return found.arbitration;
}

} // namespace moec
