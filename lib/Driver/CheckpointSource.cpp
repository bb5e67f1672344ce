// Compiling a checkpoint: import, split, calibrate and round.
#include "Source.h"

#include "Strategy.h"
#include "Texts.h"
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
        imported(options.ir.empty() ? ModelIR::import(checkpoint) : ModelIR::parse(options.ir)),
        model(imported.clone()) {
    if (imported.isSplit())
      throw Error("{}: is split already, so it cannot be calibrated; start from `moec compile {} "
                  "--emit moe`, or give the compiled model as MODEL",
                  options.ir.string(), options.model);
    imported.checkTensors(checkpoint);
    if (!isExact()) {
      SplitOptions splitOptions = presetFor(options).split;
      splitOptions.criticalShare = options.criticalShare.value_or(splitOptions.criticalShare);
      splitOptions.baseBits = options.baseBits.value_or(splitOptions.baseBits);
      splitOptions.residualBits = options.residualBits.value_or(splitOptions.residualBits);
      splitOptions.denseBits = options.denseBits.value_or(splitOptions.denseBits);
      splitOptions.headBits = options.headBits.value_or(splitOptions.headBits);
      model.split(splitOptions);
    } else if (options.steersRounding()) {
      throw Error("--quality exact rounds nothing, so it takes no --critical-share, "
                  "--calibration-text or width in bits");
    }
    applyStrategy(model, options);
  }

  const ModelIR &original() const override { return imported; }

  ModelIR::Lowered lower(const Target &target) const override {
    ModelIR::Lowered lowered = model.lower(target);
    lowered.plan.model = fs::exists(options.model)
                             ? fs::canonical(options.model).filename().string()
                             : options.model;
    lowered.plan.quality = quality();
    return lowered;
  }

  const ModelIR &writeWeights(const fs::path &path, const moert::PlanT &plan) override {
    // Also at `exact`: a model whose tokenizer cannot be read cannot be run.
    const Texts texts(checkpoint.folder(), plan.vocabulary, options.calibrationText);
    const Texts::Divided text = isExact() ? Texts::Divided() : texts.divide();
    const std::vector<Weight> weights = model.weights();
    WeightsFile file(path, plan.weightsFileBytes);
    checkValues(weights);

    file.copyUnrounded(weights, checkpoint);
    if (isExact())
      return model;
    roundWeights(prepareCalibration(text.forRounding), checkpoint, weights, file);
    if (!options.criticalExperts)
      model.setArbitration(arbitrateQuickly({checkpoint, imported, model, path}, text.heldOut,
                                            presetFor(options), options.criticalShare));
    return model;
  }

private:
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

  Calibration prepareCalibration(std::span<const std::uint32_t> tokens) const {
    const std::vector<moert::BatchRow> batch = calibrationBatch(tokens, defaultContext(imported));
    return {planForBatch(imported, batch, batch.size()), imported.weights(), batch};
  }

  const CompileOptions &options;
  Checkpoint checkpoint;
  ModelIR imported, model;
};

} // namespace

std::unique_ptr<Source> openCheckpoint(const fs::path &folder, const CompileOptions &options) {
  return std::make_unique<CheckpointSource>(folder, options);
}

} // namespace moec
