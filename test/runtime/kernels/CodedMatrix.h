// A matrix of random codes, as packed bytes and as the weights that they stand for.
#pragma once

#include "test/runtime/kernels/Values.h"

namespace moert::test {

struct CodedMatrix {
  template <class Code>
  CodedMatrix(Code, Random &random, size_t outputs, size_t inputs)
      : bits(Code::kBits), codes(outputs, Blob(inputs)) {
    for (Blob &row : codes)
      for (std::uint8_t &code : row)
        code = random.below(Code::kLevels);
    if (Code::kIsTrellis)
      for (size_t output = 0; output < outputs; ++output)
        for (size_t input = 0; input < inputs; ++input)
          codes[output][input] = (codes[output][input] & ~2) |
                                 2 * (lowBitAt(output, input, -1) ^ lowBitAt(output, input, 1));
    for (const Blob &row : codes) {
      Vector &centred = levels.emplace_back();
      for (const std::uint8_t code : row)
        centred.push_back(Code::level(code) - Code::kTwiceCentre / 2.0);
    }
  }
  static CodedMatrix packed(unsigned bits, Random &random, size_t outputs, size_t inputs) {

    return withCode(bits, [&](auto code) { return CodedMatrix(code, random, outputs, inputs); });
  }

  static CodedMatrix residual(unsigned baseBits, unsigned bits, Random &random, size_t outputs,
                              size_t inputs) {
    return withResidual(baseBits, bits,
                        [&](auto code) { return CodedMatrix(code, random, outputs, inputs); });
  }

  /// Of the weight `ahead` steps further along the path. A path takes outputs 16 apart in a panel,
  /// for inputs 0, 4, 1, 5, 2, 6, 3 and 7 of a block.
  int lowBitAt(size_t output, size_t input, int ahead) const {
    const int step = static_cast<int>(input % 4 * 8 + input / 4 % 2 * 4 + output / 16 % 4) + ahead;
    if (step < 0 || step >= 32)
      return 0;
    return codes[output / 64 * 64 + step % 4 * 16 + output % 16]
                [input / 8 * 8 + step / 4 % 2 * 4 + step / 8] &
           1;
  }

  unsigned bits;
  /// [output][input]. A weight is its level times a scale.
  std::vector<Blob> codes;
  Table levels;

  void writePanel(size_t panel, std::uint8_t *to) const {
    const auto code = [&](size_t output, size_t input) {
      return codes[panel * kPanelOutputs + output][input];
    };
    withCode(bits, [&]<class Code>(Code) { packPanel<Code>(codes[0].size(), code, to); });
  }
  void writeDottedRow(size_t output, std::uint8_t *to) const {
    const auto code = [&](size_t input) { return codes[output][input]; };
    packResidualRow(codes[0].size(), bits, [](size_t i) { return dottedNibble(i); }, code, to);
  }
  void writeSummedColumn(size_t input, std::uint8_t *to) const {
    const auto code = [&](size_t output) { return codes[output][input]; };
    packResidualRow(codes.size(), bits, [](size_t i) { return summedNibble(i); }, code, to);
  }
};

/// Random activations, but rows 3 and 4 round to 127 and to -127 throughout. With random codes, two
/// such products often exceed an int16 if the levels exceed 127.
inline Table activationsWithExtremes(Random &random, size_t rows, size_t width) {
  Table table = random.activations(rows, width);
  table.at(3).assign(width, 1);
  table.at(4).assign(width, -1);
  return table;
}

/// Scales that keep activations of order 1 at that order: `count`, then zeros up to whole panels.
inline Vector randomScales(Random &random, size_t count, size_t inputs) {
  Vector scales(roundUp(count, kPanelOutputs));
  for (size_t i = 0; i < count; ++i)
    scales[i] = random.between(0.5F, 1.5F) / (Code<3>::kLevelsPerRms * std::sqrt(float(inputs)));
  return scales;
}

} // namespace moert::test
