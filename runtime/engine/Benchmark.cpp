// Timed repetitions of each phase, and the bytes that decode reads.
#include "runtime/engine/Benchmark.h"

#include "runtime/engine/Pace.h"
#include "runtime/plan/Work.h"
#include "runtime/system/Error.h"
#include "runtime/system/Progress.h"

#include <algorithm>

namespace moert {
namespace {

/// The median speed of `repetitions` runs, after one that brings the weights into memory.
double medianTokensPerS(size_t repetitions, const std::function<Pace()> &run) {
  run();
  std::vector<double> speeds(repetitions);
  std::ranges::generate(speeds, [&] { return run().tokensPerS(); });
  std::ranges::sort(speeds);
  return (speeds[(repetitions - 1) / 2] + speeds[repetitions / 2]) / 2;
}

double shareOf(std::uint64_t part, std::uint64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

double bytesRead(const ProgramT &program, const Load &load) {
  double bytes = 0;
  for (const auto &subgraph : program.subgraphs)
    for (const auto &stage : subgraph->stages)
      for (const auto &step : stage->steps) {
        const Work work = workOf(step->kernel, *step->params, load);
        bytes += work.streamedBytes + work.gatheredBytes;
      }
  return bytes;
}

ChunkSink advancing(Progress &progress) {
  return [&progress](size_t tokens, std::span<const float>) { progress.advance(tokens); };
}

double measurePrefill(Model &model, std::span<const Token> prompt, size_t repetitions) {
  Progress progress("prefill", (repetitions + 1) * prompt.size());
  return medianTokensPerS(repetitions, [&] {
    model.rewind();
    Pace pace;
    pace.measure(prompt.size(),
                 [&] { model.prefill(prompt, Wanted::Last, 0, advancing(progress)); });
    return pace;
  });
}

void fillToDepth(Model &model, std::span<const Token> text, const BenchmarkOptions &options) {
  Progress progress("depth", size_t{options.batch} * options.depth);
  model.rewind();
  for (size_t sequence = 0; sequence < options.batch; ++sequence)
    model.prefill(text.subspan(sequence * options.sequenceTokens(), options.depth), Wanted::None,
                  sequence, advancing(progress));
}

BenchmarkResult measureDecode(Model &model, std::span<const Token> text,
                              const BenchmarkOptions &options) {
  fillToDepth(model, text, options);
  const ResidualCounts before = model.counts();
  BenchmarkResult result;
  Progress progress("decode", (size_t{options.repetitions} + 1) * options.decodeTokens);
  std::vector<Token> tokens(options.batch);
  result.decodeTokensPerS = medianTokensPerS(options.repetitions, [&] {
    model.rewind(options.depth);
    Pace pace;
    for (size_t position = options.depth; position < options.sequenceTokens(); ++position) {
      for (size_t sequence = 0; sequence < tokens.size(); ++sequence)
        tokens[sequence] = text[sequence * options.sequenceTokens() + position];
      pace.measure(tokens.size(), [&] { model.decode(tokens); });
      progress.advance();
    }
    return pace;
  });

  const ResidualCounts after = model.counts();
  result.criticalShare =
      shareOf(after.criticalRows - before.criticalRows, after.activeRows - before.activeRows);
  result.refinedLogitShare =
      shareOf(after.refinedLogits - before.refinedLogits, after.logits - before.logits);
  const double rows = options.batch;
  // workOf counts the bytes of one KV cache, and each of these rows has its own.
  const Load load{.rows = rows,
                  .depth = rows * (options.depth + (options.decodeTokens + 1.0) / 2),
                  .criticalShare = result.criticalShare,
                  .refinedLogitShare = result.refinedLogitShare};
  result.bytesPerToken = bytesRead(*model.plan().decode, load) / rows;
  return result;
}

} // namespace

BenchmarkResult benchmark(Model &model, std::span<const Token> text,
                          const BenchmarkOptions &options) {
  if (options.textTokens() == 0)
    throw Error("there is nothing to measure; give --prompt-tokens or --decode-tokens above 0");
  if (text.empty())
    throw Error("the text is empty; give a file of real text");
  model.checkLength("the prompt", options.promptTokens);
  model.checkLength("a sequence of --depth and --decode-tokens", options.sequenceTokens());
  model.checkBatch(options.batch);
  std::vector<Token> repeated(options.textTokens());
  for (size_t i = 0; i < repeated.size(); ++i)
    repeated[i] = text[i % text.size()];

  const std::span<const Token> prompt = std::span(repeated).first(options.promptTokens);
  const double prefill = prompt.empty() ? 0 : measurePrefill(model, prompt, options.repetitions);
  BenchmarkResult result =
      options.decodeTokens == 0 ? BenchmarkResult() : measureDecode(model, repeated, options);
  result.prefillTokensPerS = prefill;
  return result;
}

} // namespace moert
