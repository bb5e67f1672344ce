// A matrix of random codes, as packed bytes and as the weights that they stand for.
#pragma once

#include "test/runtime/kernels/Values.h"

namespace moert::test {

template <class Code>
struct CodedMatrix {
  CodedMatrix(Random &random, size_t outputs, size_t inputs) : codes(outputs, Blob(inputs)) {
    for (Blob &row : codes) {
      Vector &centred = levels.emplace_back();
      for (std::uint8_t &code : row) {
        code = random.below(1 << Code::kBits);
        centred.push_back(Code::level(code) - Code::kTwiceCentre / 2.0);
      }
    }
  }

  /// [output][input]. A weight is its level times a scale.
  std::vector<Blob> codes;
  Table levels;

  void writePanel(size_t panel, std::uint8_t *to) const {
    const auto code = [&](size_t output, size_t input) {
      return codes[panel * kPanelOutputs + output][input];
    };
    packPanel<Code>(codes[0].size(), code, to);
  }
  void writeDottedRow(size_t output, std::uint8_t *to) const {
    const auto code = [&](size_t input) { return codes[output][input]; };
    packResidualRow(codes[0].size(), [](size_t i) { return dottedNibble(i); }, code, to);
  }
  void writeSummedColumn(size_t input, std::uint8_t *to) const {
    const auto code = [&](size_t output) { return codes[output][input]; };
    packResidualRow(codes.size(), [](size_t i) { return summedNibble(i); }, code, to);
  }
};

/// Scales that keep activations of order 1 at that order: `count`, then zeros up to whole panels.
inline Vector randomScales(Random &random, size_t count, size_t inputs) {
  Vector scales(roundUp(count, kPanelOutputs));
  for (size_t i = 0; i < count; ++i)
    scales[i] = random.between(0.5F, 1.5F) / (Base3::kLevelsPerRms * std::sqrt(float(inputs)));
  return scales;
}

} // namespace moert::test
