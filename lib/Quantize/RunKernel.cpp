// Binds a launch to fresh memory, and runs it on the CPU back end.
#include "moec/Quantize/RunKernel.h"

#include "runtime/cpu/Cpu.h"
#include "runtime/plan/Signature.h"

#include <tbb/task_arena.h>

#include <algorithm>

namespace moec {

using namespace moert;

Pages runKernel(Kernel kernel, const ParamsT &params, std::uint32_t tokens,
                std::initializer_list<const void *> inputs) {
  const Pages batch = Pages::allocate(Batch::bytes(tokens));
  std::vector<Launch> stage{{.kernel = kernel,
                             .phase = Phase::Prefill,
                             .params = params,
                             .maxRows = tokens,
                             .maxTokens = tokens,
                             .batch = new (batch.data()) Batch{tokens, 0}}};
  const std::vector<Operand> operands = signature(kernel, params);
  std::vector<Pages> written(operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    if (i >= inputs.size())
      written[i] = Pages::allocate(operands[i].totalBytes(tokens, 0));
    stage[0].operands[i] = i < inputs.size()
                               ? static_cast<std::byte *>(const_cast<void *>(inputs.begin()[i]))
                               : written[i].data();
  }

  Cpu cpu(tbb::this_task_arena::max_concurrency());
  cpu.reserve(stage[0]);
  cpu.run({&stage, 1});
  const auto result = std::ranges::find(operands, Access::Write, &Operand::access);
  return std::move(written[result - operands.begin()]);
}

} // namespace moec
