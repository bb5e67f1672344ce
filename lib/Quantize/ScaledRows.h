// Rows of weights on their way to a code: rotated, and divided by one scale each.
#pragma once

#include "moec/Quantize/Matrix.h"
#include "moec/Quantize/Rounding.h"
#include "runtime/formats/Residual.h"

namespace moec {

/// Rotates and scales rows for `Code`, and writes their scales. A row of zeros gets a scale of 0.
template <class Code>
Matrix scaleRows(const Matrix &rows, float *scales) {
  Matrix rotated = rotateRows(rows);
  for (Eigen::Index row = 0; row < rotated.rows(); ++row) {
    const float rms = rotated.row(row).norm() / std::sqrt(static_cast<float>(rotated.cols()));
    scales[row] = rms / Code::kLevelsPerRms;
    rotated.row(row) *= rms > 0 ? 1 / scales[row] : 0;
  }
  return rotated;
}

/// Up to a panel of rows that are dotted with a rotated input.
class DottedRows {
public:
  /// Rounds them to `Code`, and writes their scales and their panel.
  template <class Code>
  DottedRows(Code, const Matrix &rows, const Feedback &feedback, float *scales, std::byte *packed)
      : baseBits(Code::kBits), count(rows.rows()), panel(moert::rotatedWidth(rows.cols())),
        feedback(feedback) {
    transposeTo(scaleRows<Code>(rows, scales), panel[0], moert::kPanelOutputs);
    moert::packPanel<Code>(panel.inputs(), panel.round(Levels::of<Code>(), &feedback),
                           reinterpret_cast<std::uint8_t *>(packed));
  }

  /// Rounds what is left, and writes it as rows that are `stride` bytes apart.
  void packResidual(int bits, std::byte *packed, size_t stride) {
    const Panel::Codes codes = panel.round(Levels::ofResidual(baseBits, bits), &feedback);
    for (size_t row = 0; row < count; ++row)
      moert::packResidualRow(
          panel.inputs(), bits, [](size_t input) { return moert::dottedNibble(input); },
          [&](size_t input) { return codes(row, input); },
          reinterpret_cast<std::uint8_t *>(packed + row * stride));
  }

  /// Rounds what is left as a panel of its own, whose scales it makes from the base's.
  template <class Code>
  void packResidualPanel(Code, const float *baseScales, float *scales, std::byte *packed) {
    auto left = Matrix::Map(panel[0], panel.inputs(), moert::kPanelOutputs).array();
    const Eigen::Array<float, 1, Eigen::Dynamic> steps =
        left.square().colwise().mean().sqrt() / Code::kLevelsPerRms;
    left.rowwise() *= (steps > 0).select(steps.inverse(), 0);
    for (size_t row = 0; row < count; ++row)
      scales[row] = baseScales[row] * steps[row];
    moert::packPanel<Code>(panel.inputs(), panel.round(Levels::of<Code>(), &feedback),
                           reinterpret_cast<std::uint8_t *>(packed));
  }

private:
  int baseBits;
  size_t count;
  Panel panel;
  const Feedback &feedback;
};

} // namespace moec
