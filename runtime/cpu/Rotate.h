// The rotation of Rotation.h, for those who prepare weights.
#pragma once

#include <span>

namespace moert {

/// Writes rotatedWidth(row.size()) floats.
void rotateRow(std::span<const float> row, float *rotated);

} // namespace moert
