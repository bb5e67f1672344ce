// Chunks, sequences and rewinding, on a plan whose logits show what each sequence holds.
#include "runtime/engine/Model.h"

#include "runtime/plan/Folder.h"
#include "runtime/system/Error.h"
#include "runtime/system/Files.h"

#include <gmock/gmock.h>
#include <unistd.h>

namespace moert {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Tokens = std::vector<Token>;

constexpr std::uint32_t kVocabulary = 8, kContext = 12, kSequences = 2;
constexpr Bytes kBufferBytes = 1 << 16;
enum Slot : std::uint8_t { Table, Embedded, Cache, Attended, Logits };

/// Attends evenly to one-hot embeddings, so a logit is that token's share of the sequence so far.
std::unique_ptr<ProgramT> sharesProgram(std::uint32_t maxTokens, std::uint32_t maxOutputs) {
  auto program = std::make_unique<ProgramT>();
  program->maxTokens = maxTokens;
  program->maxOutputs = maxOutputs;
  program->logits = Logits;
  SubgraphT &subgraph = *program->subgraphs.emplace_back(std::make_unique<SubgraphT>());
  const auto add = [&](Kernel kernel, std::vector<std::uint32_t> operands) {
    StageT &stage = *subgraph.stages.emplace_back(std::make_unique<StageT>());
    StepT &step = *stage.steps.emplace_back(std::make_unique<StepT>());
    step.kernel = kernel;
    step.operands = std::move(operands);
    ParamsT &params = *(step.params = std::make_unique<ParamsT>());
    params.rows = kernel == Kernel::Pick ? Rows::Outputs : Rows::Tokens;
    params.scale = kernel == Kernel::Attention ? 0 : 1;
    params.width = params.outputs = params.headSize = kVocabulary;
    params.heads = params.kvHeads = 1;
    params.context = kContext;
    params.sequences = kSequences;
  };
  add(Kernel::Embed, {Table, Embedded});
  add(Kernel::Append, {Embedded, Embedded, Cache});
  add(Kernel::Attention, {Embedded, Cache, Attended});
  add(Kernel::Pick, {Attended, Logits});
  return program;
}

Model openSharesModel() {
  PlanT plan;
  plan.formatVersion = kFormatVersion;
  plan.vocabulary = kVocabulary;
  plan.context = kContext;
  plan.sequences = kSequences;
  plan.weightsFileBytes = kBufferBytes;
  for (const Space space : {Space::HostWeights, Space::HostArena, Space::HostCache,
                            Space::HostArena, Space::HostArena}) {
    auto buffer = std::make_unique<BufferT>();
    buffer->space = space;
    buffer->offset = spaceBytes(plan, space);
    buffer->bytes = kBufferBytes;
    plan.buffers.push_back(std::move(buffer));
  }
  plan.prefill = sharesProgram(4, 3);
  plan.decode = sharesProgram(kSequences, kSequences);
  std::vector<float> table(kBufferBytes / sizeof(float));
  for (size_t token = 0; token < kVocabulary; ++token)
    table[token * kVocabulary + token] = 1;

  const std::filesystem::path folder = testing::TempDir() + fmt::format("model-{}", getpid());
  const std::shared_ptr<void> cleanUp(nullptr,
                                      [&](void *) { std::filesystem::remove_all(folder); });
  std::filesystem::create_directories(folder);
  writePlan(folder, plan);
  writeFile(folder / kWeightsFile, {reinterpret_cast<const char *>(table.data()), kBufferBytes});
  return {folder, {.device = DeviceKind::Cpu, .threads = 1}};
}

/// Matches one row of logits for each of these sequences.
auto showSequences(const std::vector<Tokens> &sequences) {
  std::vector<float> shares(sequences.size() * kVocabulary);
  for (size_t row = 0; row < sequences.size(); ++row)
    for (const Token token : sequences[row])
      shares[row * kVocabulary + token] += 1.0F / static_cast<float>(sequences[row].size());
  return testing::Pointwise(testing::FloatNear(1e-5F), shares);
}

std::vector<float> copyOf(std::span<const float> logits) { return {logits.begin(), logits.end()}; }

TEST(Model, PrefillGivesTheLastRowWhereverChunksEnd) {
  Model model = openSharesModel();
  Tokens tokens;
  while (tokens.size() < kContext) {
    tokens.push_back(tokens.size() * 3 % kVocabulary);
    model.rewind();
    EXPECT_THAT(copyOf(model.prefill(tokens, Wanted::Last)), showSequences({tokens}));
  }
}

TEST(Model, PrefillGivesEveryRowInOrder) {
  Model model = openSharesModel();
  model.prefill(Tokens{7}, Wanted::None);
  std::vector<float> all;
  model.prefill(Tokens{1, 2, 2, 3}, Wanted::All, 0, [&](size_t, std::span<const float> logits) {
    all.insert(all.end(), logits.begin(), logits.end());
  });
  EXPECT_THAT(all, showSequences({{7, 1}, {7, 1, 2}, {7, 1, 2, 2}, {7, 1, 2, 2, 3}}));
}

TEST(Model, SequencesOfDifferentLengthsDecodeTogetherAndRewind) {
  Model model = openSharesModel();
  model.prefill(Tokens{1}, Wanted::None, 0);
  model.prefill(Tokens{4, 5, 5, 6, 6}, Wanted::None, 1);
  EXPECT_THAT(copyOf(model.decode(Tokens{2, 7})), showSequences({{1, 2}, {4, 5, 5, 6, 6, 7}}));
  model.rewind(3);
  EXPECT_THAT(copyOf(model.decode(Tokens{3, 0})), showSequences({{1, 2, 3}, {4, 5, 5, 0}}));
}

TEST(Model, ARefusedRequestChangesNoSequence) {
  Model model = openSharesModel();
  model.prefill(Tokens(kContext, 1), Wanted::None, 1);
  const auto refusesWith = [](const char *asked, const char *limit) {
    return ThrowsMessage<Error>(AllOf(HasSubstr(asked), HasSubstr(limit)));
  };
  EXPECT_THAT([&] { model.decode(Tokens{2, 2}); }, refusesWith("13 tokens", "context of 12"));
  EXPECT_THAT([&] { model.decode(Tokens{2, 2, 2}); }, refusesWith("3 sequences", "for 2"));
  EXPECT_THAT([&] { model.prefill(Tokens{2, 2, 2, 2, 8}, Wanted::Last); },
              refusesWith("id 8", "0 to 7"));
  EXPECT_THAT(copyOf(model.decode(5)), showSequences({{5}}));
}

} // namespace
} // namespace moert
