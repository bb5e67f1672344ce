// Cases for the kernels that read no matrix: copies, sums, norms, routing and rotations.
#include "test/runtime/kernels/Case.h"
#include "test/runtime/kernels/Reference.h"

#include <algorithm>
#include <numeric>

namespace moert::test {
namespace {

ParamsT rowParams(std::uint32_t width, Rows rows) {
  return {.rows = rows, .width = width, .scale = 0.22F, .epsilon = 1e-5F};
}

/// A case whose first input is activations, and whose last operand is `expect(row, x)`.
template <class Expect>
Case mapCase(Kernel kernel, const ParamsT &params, size_t inputWidth, Operands more,
             const Expect &expect) {
  Case made = makeCase(kernel, params, kSomeRows);
  const Table x = Random(inputWidth).activations(kSomeRows, inputWidth);
  made.inputs = {encode(x)};
  made.inputs.insert(made.inputs.end(), more.begin(), more.end());
  ExpectedRows y;
  for (size_t row = 0; row < kSomeRows; ++row)
    y.push_back(expect(row, x[row]));
  made.check = expectFloats({{made.inputs.size(), y}});
  return made;
}

Case copyCase(std::uint32_t width, Rows rows) {
  return mapCase(Kernel::Copy, rowParams(width * sizeof(float), rows), width, {},
                 [](size_t, const Vector &x) { return exactly(x); });
}

Case scaleCase(std::uint32_t width, Rows rows) {
  const ParamsT params = rowParams(width, rows);
  return mapCase(Kernel::Scale, params, width, {}, [&](size_t, Vector x) {
    for (double &value : x)
      value = params.scale * float(value);
    return exactly(x);
  });
}

Case addCase(std::uint32_t width, Rows rows) {
  const ParamsT params = rowParams(width, rows);
  const Table b = Random(1).activations(kSomeRows, width);
  return mapCase(Kernel::Add, params, width, {encode(b)}, [&](size_t row, Vector a) {
    for (size_t i = 0; i < width; ++i)
      a[i] = float(a[i] + float(params.scale * b[row][i]));
    return exactly(a);
  });
}

Case normCase(std::uint32_t width, Rows rows) {
  const ParamsT params = rowParams(width, rows);
  const Vector weight = Random(2).normal(width);
  return mapCase(Kernel::RmsNorm, params, width, {encode(weight)}, [&](size_t, const Vector &x) {
    return nearly(rmsNorm(x, weight, params.epsilon), kFloatError / 10);
  });
}

Case unrotateCase(std::uint32_t width, Rows rows) {
  return mapCase(Kernel::Unrotate, rowParams(width, rows), rotatedWidth(width), {},
                 [&](size_t, const Vector &x) { return nearly(unrotate(x, width)); });
}

Case pickCase(std::uint32_t width) {
  Random random(width);
  Case made = makeCase(Kernel::Pick, rowParams(width, Rows::Outputs), kSomeRows);
  const Table x = random.activations(kSomeRows, width);
  ExpectedRows y;
  for (BatchRow &row : made.rows) {
    row.pick = random.below(kSomeRows);
    y.push_back(exactly(x[row.pick]));
  }
  made.inputs = {encode(x)};
  made.check = expectFloats({{1, y}});
  return made;
}

void checkRotated(const Blob &q, size_t offset, const Int8Row &expected) {
  const size_t width = expected.integers.size();
  int sum = 0;
  for (size_t i = 0; i < width; ++i) {
    const auto integer = read<std::int8_t>(q, offset + i);
    ASSERT_NEAR(integer, expected.unrounded[i], expected.isTie(i) ? 0.51 : 0.5) << "element " << i;
    sum += integer;
  }
  const auto trailer = read<Int8Trailer>(q, offset + width);
  ASSERT_EQ(trailer.sum, sum);
  ASSERT_NEAR(trailer.step, expected.step, kFloatError * expected.step);
  ASSERT_NEAR(trailer.energy, expected.energy, kFloatError * expected.energy);
}

Case rotateCase(Kernel kernel, std::uint32_t width, Rows rows) {
  Random random(width);
  Case made = makeCase(kernel, rowParams(width, rows), kSomeRows);
  const Table x = random.activations(kSomeRows, width);
  const Vector weight = random.normal(width);
  const bool norms = kernel == Kernel::NormRotate;
  made.inputs = {encode(x)};
  if (norms)
    made.inputs.push_back(encode(weight));
  std::vector<Int8Row> q;
  for (const Vector &row : x)
    q.emplace_back(rotate(norms ? rmsNorm(row, weight, made.params.epsilon) : row));
  made.check = [q, width](const Operands &operands, size_t count) {
    for (size_t row = 0; row < count; ++row)
      ASSERT_NO_FATAL_FAILURE(checkRotated(operands.back(), row * rotatedRowBytes(width), q[row]))
          << "row " << row;
  };
  return made;
}

void checkRoutes(const Blob &routes, size_t row, size_t top, const Vector &logits) {
  std::vector<int> ranked(logits.size());
  std::iota(ranked.begin(), ranked.end(), 0);
  std::ranges::stable_sort(ranked, std::greater{}, [&](int expert) { return logits[expert]; });
  Vector chosen;
  for (size_t i = 0; i < top; ++i)
    chosen.push_back(logits[ranked[i]]);
  const Vector gates = softmax(chosen);
  for (size_t i = 0; i < top; ++i) {
    const auto route = read<Route>(routes, (row * top + i) * sizeof(Route));
    ASSERT_EQ(route.expert, ranked[i]) << "route " << i;
    ASSERT_NEAR(route.gate, gates[i], kFloatError / 10) << "route " << i;
  }
}

Case routeCase(std::uint32_t experts, std::uint32_t top, Rows rows) {
  Case made = makeCase(Kernel::Route, {.rows = rows, .experts = experts, .top = top}, kSomeRows);
  Table logits = Random(experts).activations(kSomeRows, experts);
  for (size_t row = 4; row < kSomeRows; row += 2) // Many ties, all below zero.
    for (double &logit : logits[row])
      logit = std::round(2 * logit) / 2 - 9;
  made.inputs = {encode(logits)};
  made.check = [logits, top](const Operands &operands, size_t count) {
    for (size_t row = 0; row < count; ++row)
      ASSERT_NO_FATAL_FAILURE(checkRoutes(operands[1], row, top, logits[row])) << "row " << row;
  };
  return made;
}

} // namespace

void addRowCases(std::vector<Case> &cases, Kernel kernel) {
  if (kernel == Kernel::Route)
    cases = {routeCase(5, 5, Rows::Tokens), routeCase(32, 8, Rows::Tokens),
             routeCase(77, 1, Rows::Outputs), routeCase(300, 40, Rows::Tokens)};

  // Between them, every size of rotation block.
  for (const std::uint32_t width : {3, 100, 500, 768, 1100, 2047}) {
    const Rows rows = width == 500 ? Rows::Outputs : Rows::Tokens;
    if (kernel == Kernel::Copy)
      cases.push_back(copyCase(width, rows));
    else if (kernel == Kernel::Pick)
      cases.push_back(pickCase(width));
    else if (kernel == Kernel::Scale)
      cases.push_back(scaleCase(width, rows));
    else if (kernel == Kernel::Add)
      cases.push_back(addCase(width, rows));
    else if (kernel == Kernel::RmsNorm)
      cases.push_back(normCase(width, rows));
    else if (kernel == Kernel::Rotate || kernel == Kernel::NormRotate)
      cases.push_back(rotateCase(kernel, width, rows));
    else if (kernel == Kernel::Unrotate)
      cases.push_back(unrotateCase(width, rows));
  }
}

} // namespace moert::test
