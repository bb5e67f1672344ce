// Seeded random matrices.
#pragma once

#include "moec/Quantize/Matrix.h"

#include <random>

namespace moec {

inline Matrix gaussian(size_t rows, size_t columns, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  Matrix matrix(rows, columns);
  std::generate_n(matrix.data(), matrix.size(), [&] { return normal(random); });
  return matrix;
}

} // namespace moec
