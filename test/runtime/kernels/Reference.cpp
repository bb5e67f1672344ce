// The fp64 loops that the kernels are judged by.
#include "test/runtime/kernels/Reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace moert::test {
namespace {

Vector hadamard(const Vector &x, size_t block) {
  Vector y(x.size());
  for (size_t first = 0; first < x.size(); first += block)
    for (size_t i = 0; i < block; ++i) {
      double sum = 0;
      for (size_t j = 0; j < block; ++j)
        sum += (1 - 2 * __builtin_parityl(i & j)) * x[first + j];
      y[first + i] = sum / std::sqrt(block);
    }
  return y;
}

Vector withSigns(Vector x, size_t size) {
  x.resize(size);
  for (size_t i = 0; i < size; ++i)
    x[i] *= rotationSign(i);
  return x;
}

} // namespace

double dot(const Vector &a, const Vector &b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

Vector product(const Table &matrix, const Vector &x) {
  Vector y;
  for (const Vector &row : matrix)
    y.push_back(dot(row, x));
  return y;
}

void addScaled(Vector &sum, double factor, const Vector &x) {
  for (size_t i = 0; i < x.size(); ++i)
    sum[i] += factor * x[i];
}

double largestMagnitude(const Vector &x) {
  const auto [least, most] = std::ranges::minmax(x);
  return std::max(most, -least);
}

double sigmoid(double a) { return 1 / (1 + std::exp(-a)); }

double glu(double a, double u, double limit) {
  if (limit > 0) {
    a = std::min(a, limit);
    return a * sigmoid(1.702 * a) * (std::clamp(u, -limit, limit) + 1);
  }
  return a * sigmoid(a) * u;
}

Vector softmax(Vector logits) {
  const double peak = std::ranges::max(logits);
  double total = 0;
  for (double &logit : logits)
    total += logit = std::exp(logit - peak);
  for (double &logit : logits)
    logit /= total;
  return logits;
}

Vector rmsNorm(const Vector &x, const Vector &weight, double epsilon) {
  const double norm = std::sqrt(dot(x, x) / x.size() + epsilon);
  Vector y;
  for (size_t i = 0; i < x.size(); ++i)
    y.push_back(x[i] / norm * weight[i]);
  return y;
}

Vector rotate(const Vector &x) {
  return hadamard(withSigns(x, rotatedWidth(x.size())), rotationBlock(x.size()));
}

Vector unrotate(const Vector &x, size_t width) {
  return withSigns(hadamard(x, rotationBlock(width)), width);
}

Int8Row::Int8Row(const Vector &x) : step(largestMagnitude(x) / 127), energy(dot(x, x)) {
  for (const double value : x) {
    unrounded.push_back(step == 0 ? 0 : value / step);
    integers.push_back(std::nearbyint(unrounded.back()));
  }
}

Vector Int8Row::values() const {
  Vector x(integers.size());
  addScaled(x, step, integers);
  return x;
}

bool Int8Row::isTie(size_t index) const {
  const double margin = 0.5 - std::abs(unrounded[index] - integers[index]);
  return margin < kFloatError * (std::abs(unrounded[index]) + 10);
}

std::vector<Int8Row> roundRows(const Table &rows) { return {rows.begin(), rows.end()}; }

Blob encode(const std::vector<Int8Row> &rows) {
  Blob blob;
  for (const Int8Row &row : rows) {
    Int8Trailer trailer{.step = float(row.step), .sum = 0, .energy = float(row.energy)};
    for (const std::int8_t integer : row.integers) {
      append(blob, integer);
      trailer.sum += integer;
    }
    append(blob, trailer);
  }
  return blob;
}

} // namespace moert::test
