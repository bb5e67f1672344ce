// Compiling a checkpoint: import, split, calibrate and round.
#include "Source.h"

#include "moec/Quantize/Calibration.h"
#include "moec/Quantize/CalibrationBatch.h"
#include "moec/Quantize/Elements.h"
#include "runtime/plan/Folder.h"
#include "runtime/system/Error.h"
#include "runtime/tokenizer/Tokenizer.h"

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
    splitOptions.criticalShare = options.criticalShare.value_or(splitOptions.criticalShare);
    if (!isExact())
      model.split(splitOptions);
    else if (options.criticalShare || !options.calibrationText.empty())
      throw Error("--quality exact rounds nothing, so it takes neither --critical-share nor "
                  "--calibration-text");
  }

  const ModelIR &original() const override { return imported; }

  ModelIR::Lowered lower(const Target &target) const override {
    ModelIR::Lowered lowered = model.lower(target);
    lowered.plan.model = fs::exists(options.model)
                             ? fs::canonical(options.model).filename().string()
                             : options.model;
    lowered.plan.quality = isExact() ? kExact : kBalanced;
    return lowered;
  }

  const ModelIR &writeWeights(const fs::path &path, const moert::PlanT &plan) override {
    // Also at `exact`: a model whose tokenizer cannot be read cannot be run.
    const moert::Tokenizer tokenizer(checkpoint.folder() / moert::kTokenizerFile);
    std::optional<Calibration> calibration;
    if (!isExact())
      calibration = prepareCalibration(calibrationTokens(tokenizer, plan.vocabulary));
    const std::vector<Weight> weights = model.weights();
    WeightsFile file(path, plan.weightsFileBytes);
    checkValues(weights);

    file.copyUnrounded(weights, checkpoint);
    if (calibration)
      for (const auto &[gateUp, threshold] :
           roundWeights(std::move(*calibration), checkpoint, weights, file))
        model.setThreshold(gateUp, threshold);
    return model;
  }

private:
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

  std::vector<std::uint32_t> calibrationTokens(const moert::Tokenizer &tokenizer,
                                               std::uint32_t vocabulary) const {
    const bool isDefault = options.calibrationText.empty();
    const std::string name = isDefault ? "the calibration text" : options.calibrationText.string();
    const std::string text =
        isDefault ? std::string(defaultCalibrationText()) : moert::readText(name);
    std::vector<std::uint32_t> tokens;
    try {
      tokens = tokenizer.encode(text);
    } catch (const Error &error) {
      throw Error("{}: {}", name, error.what());
    }
    // A tokenizer may have added tokens that the model has no embedding for.
    std::erase_if(tokens, [&](std::uint32_t token) { return token >= vocabulary; });
    if (tokens.empty())
      throw Error("{}: has no text to calibrate on; give --calibration-text a file of some "
                  "thousands of words",
                  name);
    return tokens;
  }

  Calibration prepareCalibration(std::span<const std::uint32_t> tokens) const {
    // The plan is cut down before it runs, so it is the executor that checks the fit.
    const std::string unlimited[] = {"cpu.memory_gb=1e6"};
    Target target{.hardware = loadHardware("", unlimited), .fuse = false};
    std::vector<moert::BatchRow> batch =
        calibrationBatch(tokens, imported.lower(target).plan.context);
    target.context = std::ranges::max(batch, {}, &moert::BatchRow::position).position + 1;
    target.sequences = batch.back().sequence + 1;
    target.prefillTokens = target.prefillOutputs = batch.size();
    return {imported.lower(target).plan, imported.weights(), std::move(batch),
            splitOptions.criticalShare};
  }

  const CompileOptions &options;
  Checkpoint checkpoint;
  ModelIR imported, model;
  SplitOptions splitOptions;
};

} // namespace

std::unique_ptr<Source> openCheckpoint(const fs::path &folder, const CompileOptions &options) {
  return std::make_unique<CheckpointSource>(folder, options);
}

} // namespace moec
