// The weights of one layer's split experts, and the rule that says which rows are critical.
//
// A neuron is three rotated rows (gate, up, and its column of down) with a scale each. Neurons are
// padded to whole chunks. Padding and pinned neurons have scales of zero, so they add nothing.
#pragma once

#include "runtime/formats/Residual.h"

namespace moert {

/// One of a token's experts.
struct Route {
  /// The expert of a route that Arbitrate has put in its other list.
  static constexpr std::int32_t kAbsent = -1;

  std::int32_t expert;
  float gate;
};

/// A chunk of neurons is one panel of gate and one of up.
inline constexpr size_t kChunkNeurons = kPanelOutputs;

enum NeuronRow : std::uint8_t { GateRow, UpRow, DownRow, NeuronRows };

/// A bit for each neuron of a chunk.
using NeuronBits = std::uint64_t;

/// The rows of a chunk that score above the threshold. A neuron is critical if any of its rows is.
struct CriticalBits {
  NeuronBits rows[NeuronRows];

  MOE_INLINE NeuronBits neurons() const { return rows[GateRow] | rows[UpRow] | rows[DownRow]; }
};

/// Where things are in the four weights of a layer. An expert of `experts` gives a weight's size.
struct SplitLayout {
  size_t neurons, width; ///< Padded.
  int bits, residualBits;

  MOE_INLINE constexpr SplitLayout(size_t neurons, size_t width, int bits = 0, int residualBits = 0)
      : neurons(roundUp(neurons, kChunkNeurons)), width(rotatedWidth(width)), bits(bits),
        residualBits(residualBits) {}

  MOE_INLINE constexpr size_t chunks() const { return neurons / kChunkNeurons; }

  /// In floats. Scales are [expert][NeuronRow][neuron].
  MOE_INLINE constexpr size_t scaleIndex(size_t expert, NeuronRow row = GateRow) const {
    return (expert * NeuronRows + row) * neurons;
  }
  /// The base of gate and up is panels [expert][chunk][gate, up], over `width` inputs.
  MOE_INLINE constexpr size_t gateUpOffset(size_t expert, size_t chunk = 0,
                                           NeuronRow row = GateRow) const {
    return ((expert * chunks() + chunk) * 2 + row) * panelBytes(bits, width);
  }
  /// The base of down is panels [expert][width / 64], whose inputs are the neurons.
  MOE_INLINE constexpr size_t downOffset(size_t expert, size_t panel = 0) const {
    return (expert * (width / kPanelOutputs) + panel) * panelBytes(bits, neurons);
  }
  /// The residual is rows [expert][neuron][NeuronRow]: gate and up dotted, down summed.
  MOE_INLINE constexpr size_t residualOffset(size_t expert, size_t neuron = 0,
                                             NeuronRow row = GateRow) const {
    return ((expert * neurons + neuron) * NeuronRows + row) * residualRowBytes(width, residualBits);
  }
};

/// Where experts are critical as a whole, the host has no residual rows. It has scales, gate and
/// up, and down of its own, laid out as the base's: gate and up hold what the base left over, and
/// down is the whole matrix again, in a wider code.
inline constexpr int kMaxWideBits = 6;

/// The few neurons of a layer that stay in floats: the expert of each as an int32, in rising order,
/// then their rows [neuron][NeuronRow][width] as bfloat16, not rotated.
struct PinnedLayout {
  size_t count, width;

  MOE_INLINE constexpr size_t rowOffset(size_t neuron, NeuronRow row = GateRow) const {
    return roundUp(count * sizeof(std::int32_t), kLineBytes) +
           (neuron * NeuronRows + row) * width * sizeof(std::uint16_t);
  }
  MOE_INLINE constexpr size_t bytes() const { return rowOffset(count); }
};

/// What a neuron passes to down: silu(a) * u, times `reach`, its expert's gate * its down scale.
MOE_INLINE float neuronOutput(float a, float u, float sigmoid, float reach) {
  return a * sigmoid * u * reach;
}

/// The score of a neuron's row of down, from its neuronOutput. ResidualGlu scores it again, once
/// gate and up are refined.
MOE_INLINE float downScore(float h) { return h * h; }

struct NeuronScores {
  float rows[NeuronRows];
};

/// The squared output error that each row's residual would remove, up to a constant. Gate matters
/// where u is large, and up where a is, so choosing rows one by one leaves a quarter less error
/// than choosing whole neurons. `a` and `u` come from the base, `sigmoid` is that of `a`, `energy`
/// is the input's sum of squares, and `levelsPerRms` is the base's.
MOE_INLINE NeuronScores neuronScores(float a, float u, float sigmoid, float reach, float gateScale,
                                     float upScale, float energy, float levelsPerRms) {
  // Error feedback leaves about this much of the error of gate and up that an input can see.
  const float seen = 0.65F * levelsPerRms * levelsPerRms * energy;
  const float byGate = u * sigmoid * (1 + a * (1 - sigmoid)) * gateScale * reach;
  const float byUp = a * sigmoid * upScale * reach;
  return {
      {seen * byGate * byGate, seen * byUp * byUp, downScore(neuronOutput(a, u, sigmoid, reach))}};
}

} // namespace moert
