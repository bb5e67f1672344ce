// The pre-tokenizers of byte-level models, each as a pattern.
#include "runtime/tokenizer/PreTokenizer.h"

#include "runtime/tokenizer/Steps.h"

namespace moert {
namespace {

/// GPT-2's, which ByteLevel implies.
constexpr std::string_view kByteLevelPattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

} // namespace

PreTokenizer::PreTokenizer(const nlohmann::json &description) {
  const std::vector<nlohmann::json> listed = flatSteps(description, "pretokenizers");
  if (listed.empty())
    throw unsupported("the pre-tokenizer", description);
  for (const nlohmann::json &step : listed)
    steps.push_back(readStep(step, &step == &listed.back()));
}

PreTokenizer::Step PreTokenizer::readStep(const nlohmann::json &step, bool last) {
  const nlohmann::json &type = step.at("type");
  if (last && type == "ByteLevel")
    return {step.value("use_regex", true) ? std::optional(Pattern(kByteLevelPattern))
                                          : std::nullopt,
            step.at("add_prefix_space").get<bool>()};
  if (!last && type == "Digits")
    return {Pattern(step.at("individual_digits").get<bool>() ? R"(\p{N})" : R"(\p{N}+)")};
  if (!last && type == "Split" && step.at("behavior") == "Isolated" &&
      step.at("pattern").contains("Regex"))
    return {Pattern(step.at("pattern").at("Regex").get<std::string>())};
  throw unsupported(last ? "the last pre-tokenizer" : "the pre-tokenizer", step);
}

bool PreTokenizer::split(std::span<const Step> steps, std::string_view text,
                         const PieceSink &sink) {
  if (steps.empty())
    return sink(text);
  const Step &step = steps.front();
  std::string spaced;
  if (step.prefixSpace && !text.starts_with(' '))
    text = spaced.append(" ").append(text);
  const auto next = [&](std::string_view piece) { return split(steps.subspan(1), piece, sink); };
  return step.pattern ? step.pattern->isolate(text, next) : next(text);
}

} // namespace moert
