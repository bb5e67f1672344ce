// The options that belong to the paper's strategy, and those that do not.
#include "Strategy.h"

#include "runtime/system/Error.h"

namespace moec {
namespace {

using moert::Error;

void refusePaperOptions(const CompileOptions &options) {
  if (options.criticalExperts || options.batchRule || options.downBits)
    throw Error("--critical-experts, --batch-rule and --down-bits are for whole experts; compile "
                "the checkpoint with --strategy paper");
}

} // namespace

Preset presetFor(const CompileOptions &options) {
  if (options.strategy != kPaper)
    return presetNamed(options.quality.value_or(kBalanced));
  if (options.headBits)
    throw Error("--strategy paper does not split the head, so it takes no --head-bits; "
                "--dense-bits gives the head's width");
  Preset preset = options.quality ? presetNamed(*options.quality) : paperPreset();
  preset.split = paperPreset().split;
  preset.split.downBits = options.downBits.value_or(preset.split.downBits);
  return preset;
}

void applyStrategy(ModelIR &model, const CompileOptions &options) {
  Arbitration arbitration = model.arbitration();
  if (options.strategy == kPaper && model.isSplit() && arbitration.layers.empty())
    throw Error("{}: has no routed experts for --strategy paper to choose among; leave it out",
                options.model);
  if (options.strategy && (options.strategy == kPaper) != arbitration.ofExperts())
    throw Error("{}: the weights {} not those of --strategy {}; compile the checkpoint with it, at "
                "another --quality than exact",
                options.model, model.isSplit() ? "are" : "of the exact model are",
                *options.strategy);
  if (!arbitration.ofExperts()) {
    refusePaperOptions(options);
    return;
  }
  if (options.batchRule == kAverage)
    arbitration.rule = moert::Rule::Average;
  if (const std::optional<unsigned> count = options.criticalExperts) {
    const unsigned top = std::ranges::max(arbitration.layers, {}, &Arbitration::Layer::top).top;
    if (*count > top)
      throw Error("{}: has {} experts a token, so {} cannot be critical; lower --critical-experts",
                  options.model, top, *count);
    arbitration = arbitration.byRank(*count, *count);
  }
  model.setArbitration(arbitration);
}

} // namespace moec
