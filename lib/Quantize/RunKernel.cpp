// Binds a launch to fresh memory, and runs it on the CPU back end.
#include "moec/Quantize/RunKernel.h"

#include "runtime/plan/Signature.h"

#include <tbb/task_arena.h>

#include <algorithm>

namespace moec {

using namespace moert;

KernelRunner::KernelRunner() : cpu(tbb::this_task_arena::max_concurrency()) {}

void KernelRunner::run(Kernel kernel, const ParamsT &params, std::uint32_t tokens,
                       const std::vector<const void *> &operands) {
  const Batch batch{tokens, 0}; // Without its rows, which no product reads.
  std::vector<Launch> stage{{.kernel = kernel,
                             .phase = Phase::Prefill,
                             .params = params,
                             .maxRows = tokens,
                             .maxTokens = tokens,
                             .batch = &batch}};
  stage[0].params.rows = Rows::Tokens;
  std::ranges::transform(operands, stage[0].operands, [](const void *operand) {
    return static_cast<std::byte *>(const_cast<void *>(operand));
  });
  cpu.reserve(stage[0]);
  cpu.run({&stage, 1});
}

Pages runKernel(Kernel kernel, const ParamsT &params, std::uint32_t tokens,
                std::initializer_list<const void *> inputs) {
  const std::vector<Operand> operands = signature(kernel, params);
  std::vector<Pages> written(operands.size());
  std::vector<const void *> addresses(inputs);
  for (size_t i = inputs.size(); i < operands.size(); ++i) {
    written[i] = Pages::allocate(operands[i].totalBytes(tokens, 0));
    addresses.push_back(written[i].data());
  }
  KernelRunner().run(kernel, params, tokens, addresses);
  const auto result = std::ranges::find(operands, Access::Write, &Operand::access);
  return std::move(written[result - operands.begin()]);
}

} // namespace moec
