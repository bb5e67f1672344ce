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
  bool biased;

  MOE_INLINE constexpr SplitLayout(size_t neurons, size_t width, int bits = 0, int residualBits = 0,
                                   bool biased = false)
      : neurons(roundUp(neurons, kChunkNeurons)), width(rotatedWidth(width)), bits(bits),
        residualBits(residualBits), biased(biased) {}

  MOE_INLINE constexpr size_t chunks() const { return neurons / kChunkNeurons; }

  /// In floats. Scales are [expert][NeuronRow][neuron], and any biases follow their expert's.
  MOE_INLINE constexpr size_t scaleIndex(size_t expert, NeuronRow row = GateRow) const {
    return (expert * (NeuronRows + (biased ? 2 : 0)) + row) * neurons;
  }
  /// From the scale of a row of gate or up to its bias.
  MOE_INLINE constexpr size_t biasDistance() const { return NeuronRows * neurons; }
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
/// then their rows [neuron][NeuronRow][width] as bfloat16, not rotated, then any biases as floats
/// [neuron][gate, up].
struct PinnedLayout {
  size_t count, width;
  bool biased = false;

  MOE_INLINE constexpr size_t rowOffset(size_t neuron, NeuronRow row = GateRow) const {
    return roundUp(count * sizeof(std::int32_t), kLineBytes) +
           (neuron * NeuronRows + row) * width * sizeof(std::uint16_t);
  }
  MOE_INLINE constexpr size_t biasOffset(size_t neuron, NeuronRow row = GateRow) const {
    return roundUp(rowOffset(count), kLineBytes) + (2 * neuron + row) * sizeof(float);
  }
  MOE_INLINE constexpr size_t bytes() const {
    return biased ? biasOffset(count) : rowOffset(count);
  }
};

/// A neuron gives gate(a) * sigmoid(slope * gate(a)) * up(u). With no limit that is silu(a) * u,
/// and with one it is the clamped form of gpt-oss.
struct Activation {
  float limit = 0;

  MOE_INLINE bool clamps() const { return limit > 0; }
  MOE_INLINE float slope() const { return clamps() ? 1.702F : 1; }
  MOE_INLINE float gate(float a) const { return clamps() && a > limit ? limit : a; }
  MOE_INLINE float up(float u) const { return clamps() ? (u < -limit ? -limit : gate(u)) + 1 : u; }
};

/// What a neuron passes to down. `a`, `u` and `sigmoid` are the three factors of Activation, and
/// `reach` is its expert's gate * its down scale.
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
/// than choosing whole neurons. The factors come from the base, `energy` is the input's sum of
/// squares, and `levelsPerRms` is the base's. A clamped row scores as if it were not, since the
/// base may be wrong about that.
MOE_INLINE NeuronScores neuronScores(float a, float u, float sigmoid, float reach, float gateScale,
                                     float upScale, float energy, float levelsPerRms, float slope) {
  // Error feedback leaves about this much of the error of gate and up that an input can see.
  const float seen = 0.65F * levelsPerRms * levelsPerRms * energy;
  const float byGate = u * sigmoid * (1 + slope * a * (1 - sigmoid)) * gateScale * reach;
  const float byUp = a * sigmoid * upScale * reach;
  return {
      {seen * byGate * byGate, seen * byUp * byUp, downScore(neuronOutput(a, u, sigmoid, reach))}};
}

} // namespace moert
