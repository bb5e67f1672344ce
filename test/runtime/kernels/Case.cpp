// Collects the cases of each kernel.
#include "test/runtime/kernels/Case.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <map>

namespace moert::test {

Case makeCase(Kernel kernel, const ParamsT &params, size_t rows) {
  Case made;
  made.kernel = kernel;
  made.params = params;
  made.name = fmt::format("{} on {}, {}, {}", EnumNameKernel(kernel), EnumNameRows(params.rows),
                          EnumNameElement(params.element), fmt::format("{} bits", params.bits));
  const std::pair<const char *, double> constants[] = {
      {"width", params.width},      {"outputs", params.outputs},    {"heads", params.heads},
      {"KV heads", params.kvHeads}, {"head size", params.headSize}, {"experts", params.experts},
      {"top", params.top},          {"neurons", params.neurons},    {"threshold", params.threshold},
      {"window", params.window},    {"latent", params.latent},      {"groups", params.groups},
      {"limit", params.limit}};
  for (const auto &[name, value] : constants)
    if (value != 0)
      made.name += fmt::format(", {} {:g}", name, value);
  for (std::uint32_t row = 0; row < rows; ++row)
    made.rows.push_back({.token = 0, .position = row, .sequence = 0, .pick = row});
  return made;
}

std::function<void(const Operands &, size_t)>
expectFloats(std::vector<std::pair<size_t, ExpectedRows>> results) {
  return [results = std::move(results)](const Operands &operands, size_t count) {
    for (const auto &[index, expected] : results)
      EXPECT_TRUE(matches(operands[index], expected, count)) << "in operand " << index;
  };
}

const std::vector<Case> &casesOf(Kernel kernel) {
  static std::map<Kernel, std::vector<Case>> made;
  const auto [entry, isNew] = made.try_emplace(kernel);
  if (isNew)
    for (const auto add : {addRowCases, addRouteCases, addAttentionCases, addRecurrentCases,
                           addPlainCases, addPackedCases, addSplitCases, addWholeCases})
      add(entry->second, kernel);
  return entry->second;
}

} // namespace moert::test
