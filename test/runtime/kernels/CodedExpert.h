// An expert's three matrices in random codes, and what down makes of its neurons' outputs.
#pragma once

#include "test/runtime/kernels/CodedMatrix.h"
#include "test/runtime/kernels/Reference.h"

namespace moert::test {

struct CodedExpert {
  template <class Make>
  CodedExpert(const Make &make, int bits, int downBits, Random &random, const SplitLayout &layout)
      : gate(make(bits, random, layout.neurons, layout.width)),
        up(make(bits, random, layout.neurons, layout.width)),
        down(make(downBits, random, layout.width, layout.neurons)) {}

  /// As the next expert of two weights.
  void appendPanels(Blob &gateUpPanels, Blob &downPanels) const {
    const SplitLayout first(gate.codes.size(), down.codes.size(), gate.bits);
    const SplitLayout second(gate.codes.size(), down.codes.size(), down.bits);
    const auto extended = [](Blob &blob, size_t bytes) {
      blob.resize(blob.size() + bytes);
      return &blob[blob.size() - bytes];
    };
    std::uint8_t *to = extended(gateUpPanels, first.gateUpOffset(1));
    for (size_t chunk = 0; chunk < first.chunks(); ++chunk) {
      gate.writePanel(chunk, to + first.gateUpOffset(0, chunk, GateRow));
      up.writePanel(chunk, to + first.gateUpOffset(0, chunk, UpRow));
    }
    to = extended(downPanels, second.downOffset(1));
    for (size_t panel = 0; panel < second.width / kPanelOutputs; ++panel)
      down.writePanel(panel, to + second.downOffset(0, panel));
  }

  CodedMatrix gate, up, down;
};

/// [NeuronRow][neuron]
inline Table randomExpertScales(Random &random, const SplitLayout &layout, size_t neurons) {
  return {randomScales(random, neurons, layout.width), randomScales(random, neurons, layout.width),
          randomScales(random, neurons, neurons)};
}

/// Appends those of gate and up to an expert's scales, if the layer has any.
inline void addRandomBiases(Table &scales, Random &random, const SplitLayout &layout) {
  while (layout.biased && scales.size() < NeuronRows + 2)
    scales.push_back(random.normal(layout.neurons));
}

inline double biasOf(const Table &scales, size_t row, size_t neuron) {
  return scales.size() > NeuronRows ? scales[NeuronRows + row][neuron] : 0;
}

/// Adds h, rounded to int8, through `levels`. Where h could round either way, so can the sum.
/// Only those whose square is above `threshold` count.
inline void addDown(Expected &y, const Table &levels, const Vector &h, double threshold = -1) {
  const Int8Row rounded(h);
  Vector inputs = rounded.values();
  for (size_t n = 0; n < h.size(); ++n)
    inputs[n] *= h[n] * h[n] > threshold;
  const Expected sum = nearly(product(levels, inputs));
  addScaled(y.values, 1, sum.values);
  addScaled(y.slack, 1, sum.slack);
  for (size_t n = 0; n < h.size(); ++n) {
    const bool atThreshold = std::abs(h[n] * h[n] / threshold - 1) < 10 * kFloatError;
    if (rounded.isTie(n) || atThreshold)
      for (size_t i = 0; i < levels.size(); ++i)
        y.slack[i] += (rounded.step + atThreshold * std::abs(h[n])) * std::abs(levels[i][n]);
  }
}

} // namespace moert::test
