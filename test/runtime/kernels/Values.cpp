// Makes, encodes and compares the numbers of the kernel tests.
#include "test/runtime/kernels/Values.h"

#include "test/runtime/kernels/Reference.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>

namespace moert::test {
namespace {

float rounded(float value, Element element) {
  if (element == Element::F16)
    return static_cast<_Float16>(value);
  if (element == Element::F32)
    return value;
  // Not by masking the low bits: GCC 14.4 drops that mask when it optimises.
  constexpr int kBFloatDigits = 8;
  int exponent = 0;
  const float digits = std::ldexp(std::frexp(value, &exponent), kBFloatDigits);
  return std::ldexp(std::trunc(digits), exponent - kBFloatDigits);
}

void appendElements(Blob &blob, const Vector &values, Element element) {
  for (const float value : values)
    if (element == Element::F16)
      append(blob, static_cast<_Float16>(value));
    else if (element == Element::BF16)
      append<std::uint16_t>(blob, std::bit_cast<std::uint32_t>(value) >> 16);
    else
      append(blob, value);
}

} // namespace

Blob encode(const Vector &values, Element element) { return encode(Table{values}, element); }

Blob encode(const Table &rows, Element element) {
  Blob blob;
  for (const Vector &row : rows)
    appendElements(blob, row, element);
  return blob;
}

Blob encode(const std::vector<Routes> &routes) {
  Blob blob;
  for (const Routes &row : routes)
    for (const Route &route : row)
      append(blob, route);
  return blob;
}

float Random::between(float low, float high) {
  return std::uniform_real_distribution(low, high)(engine);
}

Vector Random::normal(size_t count, double deviation, Element element) {
  std::normal_distribution<float> distribution(0, deviation);
  Vector values(count);
  for (double &value : values)
    value = rounded(distribution(engine), element);
  return values;
}

Table Random::weights(size_t outputs, size_t inputs, Element element) {
  Table rows(outputs);
  for (Vector &row : rows)
    row = normal(inputs, 1 / std::sqrt(inputs), element);
  return rows;
}

Table Random::activations(size_t rows, size_t width) {
  Table table;
  for (size_t row = 0; row < rows; ++row)
    table.push_back(row == 1 ? Vector(width) : normal(width, row == 2 ? 1e4 : 1));
  return table;
}

std::vector<Routes> Random::routes(size_t rows, size_t experts, size_t top) {
  std::vector<Routes> all(rows);
  for (Routes &row : all) {
    const std::vector<std::uint32_t> chosen = order(std::max(top, experts - 1));
    for (size_t i = 0; i < top; ++i)
      row.push_back({static_cast<std::int32_t>(chosen[i]), between(0.2F, 0.6F)});
  }
  return all;
}

std::vector<std::uint32_t> Random::order(size_t count) {
  std::vector<std::uint32_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  std::ranges::shuffle(indices, engine);
  return indices;
}

Expected exactly(Vector values) { return nearly(std::move(values), 0); }

Expected nearly(Vector values, double error) {
  constexpr double kNegligible = 1e-15; // A float sigmoid may saturate before a double one does.
  const double typical = std::sqrt(dot(values, values) / values.size()) + kNegligible;
  Vector slack;
  for (const double value : values)
    slack.push_back(error * (std::abs(value) + typical));
  return {std::move(values), std::move(slack)};
}

void extend(Expected &row, const Expected &more) {
  row.values.insert(row.values.end(), more.values.begin(), more.values.end());
  row.slack.insert(row.slack.end(), more.slack.begin(), more.slack.end());
}

testing::AssertionResult matches(const Blob &floats, const ExpectedRows &expected, size_t count) {
  constexpr size_t kMostShown = 4;
  std::string shown;
  size_t wrong = 0, seen = 0;
  for (size_t row = 0; row < count; ++row) {
    const auto &[values, slack] = expected[row];
    for (size_t i = 0; i < values.size(); ++i) {
      const double actual = read<float>(floats, seen++ * sizeof(float));
      if (!(std::abs(actual - values[i]) <= slack[i]) && wrong++ < kMostShown)
        shown += fmt::format("\n  row {}, element {}: {:.8g}, not {:.8g} within {:.2g}", row, i,
                             actual, values[i], slack[i]);
    }
  }
  if (wrong == 0)
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << wrong << " of " << seen << " are wrong" << shown << "\n";
}

testing::AssertionResult sameBytes(const Blob &actual, const Blob &expected) {
  if (actual == expected)
    return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << actual.size() << " and " << expected.size() << " bytes first differ at byte "
         << std::ranges::mismatch(actual, expected).in1 - actual.begin();
}

} // namespace moert::test
