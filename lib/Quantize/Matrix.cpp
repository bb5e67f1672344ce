// Reading, rotating and transposing matrices.
#include "moec/Quantize/Matrix.h"

#include "runtime/cpu/Rotate.h"
#include "runtime/formats/Rotation.h"

namespace moec {

Matrix readRows(const Tensor &tensor, size_t first, size_t count, size_t width) {
  Matrix rows(count, width);
  tensor.read(first * width, {rows.data(), count * width});
  return rows;
}

Matrix rotateRows(const Matrix &rows) {
  const size_t width = rows.cols();
  Matrix rotated(rows.rows(), moert::rotatedWidth(width));
  for (Eigen::Index row = 0; row < rows.rows(); ++row)
    moert::rotateRow({rows.row(row).data(), width}, rotated.row(row).data());
  return rotated;
}

void transposeTo(const Matrix &from, float *to, size_t stride) {
  // Rows a power of two apart compete for one set of the cache, which holds about this many.
  constexpr size_t kTile = 8;
  const size_t rows = from.rows(), columns = from.cols();
  const float *values = from.data();
  for (size_t top = 0; top < rows; top += kTile)
    for (size_t column = 0; column < columns; ++column)
      for (size_t row = top; row < std::min(top + kTile, rows); ++row)
        to[column * stride + row] = values[row * columns + column];
}

Matrix transposed(const Matrix &matrix) {
  Matrix result(matrix.cols(), matrix.rows());
  transposeTo(matrix, result.data(), result.cols());
  return result;
}

} // namespace moec
