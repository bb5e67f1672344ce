// Cases for the kernels that read no matrix: copies, sums, gates, norms and rotations.
#include "test/runtime/kernels/Case.h"
#include "test/runtime/kernels/Reference.h"

#include <algorithm>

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
  ParamsT params = rowParams(width, rows);
  params.shift = width == 768 ? 1 : 0;
  const Vector weight = Random(2).normal(width);
  Vector shifted(width, params.shift);
  addScaled(shifted, 1, weight);
  return mapCase(Kernel::RmsNorm, params, width, {encode(weight)}, [&](size_t, const Vector &x) {
    return nearly(rmsNorm(x, shifted, params.epsilon), kFloatError / 10);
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

/// The same data, as rows of three heads.
Case inHeads(Case made) {
  constexpr size_t kHeads = 3;
  made.name += ", 3 heads";
  made.params.heads = kHeads;
  made.rows.resize(kSomeRows / kHeads);
  for (size_t i = 0; i < (made.kernel == Kernel::Join ? 2U : 1U); ++i)
    made.inputs[i].resize(made.inputs[i].size() / kSomeRows * made.rows.size() * kHeads);
  made.check = [check = made.check](const Operands &operands, size_t count) {
    check(operands, count * kHeads);
  };
  return made;
}

Case sliceCase(std::uint32_t width, Rows rows) {
  const ParamsT params{.rows = rows, .width = width, .outputs = width / 2, .first = width / 3};
  return mapCase(Kernel::Slice, params, width, {}, [&](size_t, const Vector &x) {
    return exactly(Vector(x.begin() + params.first, x.begin() + params.first + params.outputs));
  });
}

Case joinCase(std::uint32_t width, Rows rows) {
  const Table b = Random(1).activations(kSomeRows, 21);
  return mapCase(Kernel::Join, {.rows = rows, .width = width, .outputs = 21}, width, {encode(b)},
                 [&](size_t row, Vector a) {
                   a.insert(a.end(), b[row].begin(), b[row].end());
                   return exactly(a);
                 });
}

Case gateCase(std::uint32_t width, Rows rows) {
  const ParamsT params{
      .rows = rows, .width = width, .outputs = width == 100 ? 1 : width, .sigmoid = width < 600};
  Random random(1);
  Table g;
  while (g.size() < kSomeRows)
    g.push_back(random.normal(params.outputs, 4));
  return mapCase(Kernel::Gate, params, width, {encode(g)}, [&](size_t row, Vector x) {
    for (size_t i = 0; i < width; ++i) {
      const double a = g[row][i % params.outputs];
      x[i] = params.sigmoid ? x[i] * sigmoid(a) : glu(a, x[i]);
    }
    return nearly(x);
  });
}

Case biasCase(std::uint32_t width, Rows rows) {
  const Vector bias = Random(1).normal(width);
  return mapCase(Kernel::Bias, rowParams(width, rows), width, {encode(bias)},
                 [&](size_t, Vector x) {
                   addScaled(x, 1, bias);
                   return nearly(x, kFloatError / 10);
                 });
}

Case expertBiasCase(std::uint32_t width, Rows rows) {
  Random random(1);
  const Table biases = random.activations(7, width);
  const std::vector<Routes> routes = random.routes(kSomeRows, 7, 3);
  return mapCase(Kernel::ExpertBias, {.rows = rows, .width = width, .experts = 7, .top = 3}, width,
                 {encode(routes), encode(biases)}, [&](size_t row, Vector x) {
                   for (const auto [expert, gate] : routes[row])
                     addScaled(x, gate, biases[expert]);
                   return nearly(x);
                 });
}

} // namespace

void addRowCases(std::vector<Case> &cases, Kernel kernel) {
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
    else if (kernel == Kernel::Slice)
      cases.push_back(sliceCase(width, rows));
    else if (kernel == Kernel::Join)
      cases.push_back(joinCase(width, rows));
    else if (kernel == Kernel::Gate)
      cases.push_back(gateCase(width, rows));
    else if (kernel == Kernel::Bias)
      cases.push_back(biasCase(width, rows));
    else if (kernel == Kernel::ExpertBias)
      cases.push_back(expertBiasCase(width, rows));

    for (const Kernel byHead :
         {Kernel::RmsNorm, Kernel::Rotate, Kernel::NormRotate, Kernel::Slice, Kernel::Join})
      if (kernel == byHead && width == 100)
        cases.push_back(inHeads(cases.back()));
  }
}

} // namespace moert::test
