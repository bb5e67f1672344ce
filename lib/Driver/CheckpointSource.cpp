// Compiling a checkpoint: import, split, calibrate and round.
#include "Source.h"

#include "Strategy.h"
#include "Texts.h"
#include "Widths.h"
#include "moec/Calibrate/BatchPlan.h"
#include "moec/Calibrate/Quick.h"
#include "moec/Quantize/Calibration.h"
#include "moec/Quantize/CalibrationBatch.h"
#include "moec/Quantize/Elements.h"
#include "runtime/system/Error.h"

#include <fmt/ranges.h>

#include <ranges>
#include <set>

namespace moec {
namespace {

namespace fs = std::filesystem;
using moert::Error;

class CheckpointSource : public Source {
public:
  CheckpointSource(const fs::path &folder, const CompileOptions &options)
      : options(options), checkpoint(folder),
        imported(options.ir.empty() ? ModelIR::import(checkpoint) : ModelIR::parse(options.ir)) {
    if (imported.isSplit())
      throw Error("{}: is split already, so it cannot be calibrated; start from `moec compile {} "
                  "--emit moe`, or give the compiled model as MODEL",
                  options.ir.string(), options.model);
    imported.checkTensors(checkpoint);
    if (isExact() && options.steersRounding())
      throw Error("--quality exact rounds nothing, so it takes no --critical-share, "
                  "--calibration-text or width in bits");
    if (isExact())
      applyStrategy(imported, options);
  }

  const ModelIR &original() const override { return imported; }

  ModelIR::Lowered lower(const Target &target) const override {
    ModelIR::Lowered lowered = isExact() ? imported.lower(target)
                               : rounded ? rounded->lower(target)
                                         : splitBy(Widths(imported, options, target)).lower(target);
    lowered.plan.model = fs::exists(options.model)
                             ? fs::canonical(options.model).filename().string()
                             : options.model;
    lowered.plan.quality = quality();
    return lowered;
  }

  const ModelIR &writeWeights(const fs::path &path, const Target &target,
                              const moert::PlanT &plan) override {
    // Also at `exact`: a model whose tokenizer cannot be read cannot be run.
    const Texts texts(checkpoint.folder(), plan.vocabulary, options.calibrationText);
    const Texts::Divided text = isExact() ? Texts::Divided() : texts.divide();
    WeightsFile file(path, plan.weightsFileBytes);
    checkValues(imported.weights());
    if (isExact()) {
      file.copyUnrounded(imported.weights(), checkpoint);
      return imported;
    }

    const Preset preset = presetFor(options);
    Widths widths(imported, options, target);
    const Original original{checkpoint, imported, splitBy(widths).weights(), text.heldOut};
    std::optional<Yardstick> measured;
    const auto yardstick = [&]() -> Yardstick & {
      return measured ? *measured : measured.emplace(original, preset);
    };
    widths.measure(original, [&] { return yardstick().limit; });

    ModelIR model = splitBy(widths);
    const std::vector<Weight> weights = model.weights();
    file = WeightsFile(path, model.lower(target).plan.weightsFileBytes);
    file.copyUnrounded(weights, checkpoint);
    roundWeights(prepareCalibration(text.forRounding, widths.chosen().criticalShare), checkpoint,
                 weights, file);
    file.checkWhole(weights);
    if (!options.criticalExperts)
      model.setArbitration(arbitrateQuickly(model, {model, path}, text.heldOut, preset,
                                            options.criticalShare,
                                            [&] { return std::move(yardstick()); }));
    return rounded.emplace(std::move(model));
  }

private:
  ModelIR splitBy(const Widths &widths) const {
    ModelIR model = imported.clone();
    model.split(widths.chosen());
    applyStrategy(model, options);
    return model;
  }

  std::string quality() const {
    return options.quality ? *options.quality : presetFor(options).name;
  }
  bool isExact() const { return options.quality == kExact; }

  /// Lists the tensors that no weight comes from, and checks that the others are finite.
  void checkValues(std::span<const Weight> weights) const {
    constexpr size_t kListed = 8;
    std::set<std::string> used;
    for (const Weight &weight : weights)
      used.insert(weight.tensors.begin(), weight.tensors.end());
    std::vector<std::string_view> unused;
    for (const auto &[name, tensor] : checkpoint.tensors())
      if (used.contains(name))
        checkFinite(tensor);
      else
        unused.push_back(name);
    if (!unused.empty())
      fmt::print(
          stderr, "unused tensors: {}{}\n", fmt::join(unused | std::views::take(kListed), ", "),
          unused.size() > kListed ? fmt::format(" and {} more", unused.size() - kListed) : "");
  }

  Calibration prepareCalibration(std::span<const std::uint32_t> tokens,
                                 double criticalShare) const {
    const std::vector<moert::BatchRow> batch = calibrationBatch(tokens, defaultContext(imported));
    return {planForBatch(imported, batch, batch.size()), imported.weights(), batch, criticalShare};
  }

  const CompileOptions &options;
  Checkpoint checkpoint;
  ModelIR imported;
  /// Once its weights are written.
  std::optional<ModelIR> rounded;
};

} // namespace

std::unique_ptr<Source> openCheckpoint(const fs::path &folder, const CompileOptions &options) {
  return std::make_unique<CheckpointSource>(folder, options);
}

} // namespace moec
