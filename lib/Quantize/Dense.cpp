// Rounds a dense matrix a panel at a time, in parallel.
#include "moec/Quantize/Dense.h"

#include "ScaledRows.h"

#include <tbb/parallel_for.h>

namespace moec {

using namespace moert;

RoundedMatrix roundMatrix(const Tensor &matrix, unsigned bits, bool hasResidual,
                          const Feedback &feedback) {
  const size_t outputs = matrix.shape.at(0), width = matrix.shape.at(1);

  return withCode(bits, [&](auto format) {
    const PackedMatrix packed(outputs, width, format.kBits);
    const ResidualMatrix residual(outputs, width);
    RoundedMatrix result{Pages::allocate(packed.bytes()),
                         Pages::allocate(hasResidual ? residual.bytes() : 0)};
    auto *scales = reinterpret_cast<float *>(result.packed.data());
    tbb::parallel_for(size_t{0}, packed.panels(), [&](size_t panel) {
      const size_t first = panel * kPanelOutputs;
      DottedRows rows(format,
                      readRows(matrix, first, std::min(kPanelOutputs, outputs - first), width),
                      feedback, scales + first, result.packed.data() + packed.panelOffset(panel));
      if (hasResidual)
        rows.packResidual(kMaxResidualBits, result.residual.data() + residual.rowOffset(first),
                          residual.rowBytes);
    });
    if (hasResidual)
      std::copy_n(scales, outputs, reinterpret_cast<float *>(result.residual.data()));
    return result;
  });
}

} // namespace moec
