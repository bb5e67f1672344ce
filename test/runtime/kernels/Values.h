// Numbers on their way into and out of a kernel: random ones, their bytes, and what is expected.
#pragma once

#include "runtime/formats/SplitExperts.h"
#include "runtime/plan/Plan.h"

#include <gtest/gtest.h>

#include <cstring>
#include <random>
#include <vector>

namespace moert::test {

using Blob = std::vector<std::uint8_t>;
using Vector = std::vector<double>;
using Table = std::vector<Vector>;
using Routes = std::vector<Route>;

template <class T>
void append(Blob &blob, const T &value) {
  const auto *bytes = reinterpret_cast<const std::uint8_t *>(&value);
  blob.insert(blob.end(), bytes, bytes + sizeof(T));
}

template <class T>
T read(const Blob &blob, size_t offset) {
  T value;
  std::memcpy(&value, &blob.at(offset + sizeof(T) - 1) - (sizeof(T) - 1), sizeof(T));
  return value;
}

/// Rounds to the element: to nearest, but BF16 towards zero.
Blob encode(const Vector &values, Element element = Element::F32);
Blob encode(const Table &rows, Element element = Element::F32);
Blob encode(const std::vector<Routes> &routes);

/// Seeded values that their element holds exactly.
class Random {
public:
  explicit Random(unsigned seed) : engine(seed) {}

  std::uint32_t below(size_t limit) { return engine() % limit; }
  float between(float low, float high);
  Vector normal(size_t count, double deviation = 1, Element element = Element::F32);
  /// Keeps activations of order 1 at that order.
  Table weights(size_t outputs, size_t inputs, Element element);
  /// Row 1 is all zeros, and row 2 is of order 10^4.
  Table activations(size_t rows, size_t width);
  /// Distinct experts for each row. The last expert is never chosen, unless all must be.
  std::vector<Routes> routes(size_t rows, size_t experts, size_t top);
  /// A permutation of 0 to count - 1.
  std::vector<std::uint32_t> order(size_t count);

private:
  std::mt19937 engine;
};

/// A row of results, and by how much each may differ.
struct Expected {
  Vector values, slack;
};
using ExpectedRows = std::vector<Expected>;

/// Many times the error of a float sum, and a hundredth of what one wrong code does to it.
inline constexpr double kFloatError = 2e-5;

Expected exactly(Vector values);
/// Each within `error` of its own magnitude plus the row's root mean square.
Expected nearly(Vector values, double error = kFloatError);
/// One row from two, side by side.
void extend(Expected &row, const Expected &more);

/// Whether `floats` begins with the first `count` of these rows.
testing::AssertionResult matches(const Blob &floats, const ExpectedRows &expected, size_t count);
testing::AssertionResult sameBytes(const Blob &actual, const Blob &expected);

} // namespace moert::test
