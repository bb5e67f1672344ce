// The layout of matrices that are streamed whole: bases, and dense matrices.
//
// A matrix [outputs][inputs] is cut into panels of 64 outputs, and a panel into blocks of 8 inputs.
// A block is one line for each plane of its code, and unpacks into eight lines of levels. Line
// 2g + q holds outputs 16g to 16g + 15, four bytes each, for inputs 4q to 4q + 3: an operand of
// VNNI or dp4a as it is.
#pragma once

#include "runtime/formats/Codes.h"
#include "runtime/formats/Rotation.h"

namespace moert {

inline constexpr size_t kPanelOutputs = 64;
inline constexpr size_t kBlockInputs = 8;
inline constexpr size_t kLineOutputs = 16;
inline constexpr size_t kQuadInputs = 4;

MOE_INLINE constexpr size_t panelBytes(int bits, size_t inputs) {
  return inputs / kBlockInputs * bits * kLineBytes;
}

/// The output and the input, within its block, that a byte of a line of levels is for.
MOE_INLINE constexpr size_t outputOf(size_t line, size_t byte) {
  return line / 2 * kLineOutputs + byte / kQuadInputs;
}
MOE_INLINE constexpr size_t inputOf(size_t line, size_t byte) {
  return line % 2 * kQuadInputs + byte % kQuadInputs;
}

/// Writes one panel; `code(output, input)` gives the index of each level.
template <class Code, class Source>
void packPanel(size_t inputs, const Source &code, std::uint8_t *panel) {
  for (size_t first = 0; first < inputs; first += kBlockInputs, panel += Code::kBits * kLineBytes)
    for (size_t byte = 0; byte < kLineBytes; ++byte) {
      std::uint8_t codes[kCodesPerPack];
      std::uint8_t planes[Code::kBits];
      for (size_t line = 0; line < kCodesPerPack; ++line)
        codes[line] = code(outputOf(line, byte), first + inputOf(line, byte));
      Code::pack(codes, planes);
      for (size_t plane = 0; plane < Code::kBits; ++plane)
        panel[plane * kLineBytes + byte] = planes[plane];
    }
}

/// A dense matrix over rotated inputs: a float scale for each padded output, then its panels.
/// Padding has a scale of zero.
struct PackedMatrix {
  size_t outputs, inputs; ///< Padded.
  int bits;

  MOE_INLINE constexpr PackedMatrix(size_t outputs, size_t width, int bits)
      : outputs(roundUp(outputs, kPanelOutputs)), inputs(rotatedWidth(width)), bits(bits) {}

  MOE_INLINE constexpr size_t panels() const { return outputs / kPanelOutputs; }
  MOE_INLINE constexpr size_t panelOffset(size_t panel) const {
    return outputs * sizeof(float) + panel * panelBytes(bits, inputs);
  }
  MOE_INLINE constexpr size_t bytes() const { return panelOffset(panels()); }
};

} // namespace moert
