// Rounds a dense matrix a panel at a time, in parallel.
#include "moec/Quantize/Dense.h"

#include "ScaledRows.h"

#include <tbb/parallel_for.h>

namespace moec {

using namespace moert;

RoundedMatrix roundMatrix(const Tensor &matrix, unsigned bits, bool hasResidual,
                          const Feedback &feedback) {
  const size_t outputs = matrix.shape.end()[-2], width = matrix.shape.back();
  const size_t heads = matrix.size() / (outputs * width);

  return withCode(bits, [&](auto format) {
    const PackedMatrix packed(outputs, width, format.kBits);
    const ResidualMatrix residual(outputs, width);
    RoundedMatrix result{Pages::allocate(heads * packed.bytes()),
                         Pages::allocate(hasResidual ? residual.bytes() : 0)};
    tbb::parallel_for(size_t{0}, heads * packed.panels(), [&](size_t item) {
      const size_t head = item / packed.panels(), panel = item % packed.panels();
      const size_t first = panel * kPanelOutputs;
      std::byte *own = result.packed.data() + head * packed.bytes();
      DottedRows rows(
          format,
          readRows(matrix, head * outputs + first, std::min(kPanelOutputs, outputs - first), width),
          feedback, reinterpret_cast<float *>(own) + first, own + packed.panelOffset(panel));
      if (hasResidual)
        rows.packResidual(kMaxResidualBits, result.residual.data() + residual.rowOffset(first),
                          residual.rowBytes);
    });
    if (hasResidual)
      std::copy_n(result.packed.data(), outputs * sizeof(float), result.residual.data());
    return result;
  });
}

} // namespace moec
