// The mathematics of the kernels in plain fp64 loops, written from the definitions.
#pragma once

#include "test/runtime/kernels/Values.h"

namespace moert::test {

double dot(const Vector &a, const Vector &b);
Vector product(const Table &matrix, const Vector &x);
/// sum += factor * x
void addScaled(Vector &sum, double factor, const Vector &x);
double largestMagnitude(const Vector &x);

double sigmoid(double a);
/// With a limit, that of gpt-oss.
double glu(double a, double u, double limit = 0);
Vector softmax(Vector logits);
Vector rmsNorm(const Vector &x, const Vector &weight, double epsilon);

/// From `width` to rotatedWidth(width) values, and back.
Vector rotate(const Vector &x);
Vector unrotate(const Vector &x, size_t width);

/// A row as Int8Trailer describes it.
struct Int8Row {
  explicit Int8Row(const Vector &x);

  Vector unrounded, integers;
  double step, energy;

  /// What the integers stand for.
  Vector values() const;
  /// Whether float arithmetic could round this one the other way.
  bool isTie(size_t index) const;
};

std::vector<Int8Row> roundRows(const Table &rows);
Blob encode(const std::vector<Int8Row> &rows);

} // namespace moert::test
