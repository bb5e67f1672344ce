// Rounding a panel of weights to a code, with error feedback.
#pragma once

#include "runtime/formats/Residual.h"

#include <vector>

namespace moec {

/// What the rounding of each input makes up for: `at(from, to)` times the error of each later input
/// `from` is added to `to` before it is rounded. Zero at first, which rounds to the nearest level.
class Feedback {
public:
  /// Inputs that are rounded together, so that each error is loaded once for all of them.
  static constexpr size_t kBlock = moert::kBlockInputs;

  explicit Feedback(size_t inputs) : inputs(inputs), factors(inputs * inputs), costs(inputs, 1) {}

  float &at(size_t from, size_t to) {
    return factors[to / kBlock * kBlock * inputs + from * kBlock + to % kBlock];
  }
  /// What a squared error of this input costs, once the inputs of earlier blocks have made up for
  /// it.
  float &cost(size_t input) { return costs[input]; }
  float cost(size_t input) const { return costs[input]; }
  /// The factors [from][kBlock] into the block that starts at input `first`.
  const float *into(size_t first) const { return &factors[first * inputs]; }

private:
  size_t inputs;
  std::vector<float> factors, costs;
};

/// The nearest level of a code to any value. Levels are integers, so the nearest changes only at
/// multiples of a half, and a table with an entry for each half finds it.
struct Levels {
  int twiceCentre;
  bool isTrellis;
  int halves;
  /// [subset][halves]: entry i, for levels from i / 2 to (i + 1) / 2, is level << 8 | index. A
  /// scalar code is one subset.
  std::vector<std::int32_t> nearest;

  template <class Code>
  static const Levels &of() {
    static const Levels levels = [] {
      constexpr int kStride = Code::kIsTrellis ? moert::kSubsets : 1;
      Levels made{Code::kTwiceCentre, Code::kIsTrellis, 2 * Code::level(Code::kLevels - 1) + 1, {}};
      for (int subset = 0; subset < kStride; ++subset)
        for (int half = 0, index = subset; half < made.halves; ++half) {
          if (index + kStride < Code::kLevels &&
              half >= Code::level(index) + Code::level(index + kStride))
            index += kStride;
          made.nearest.push_back(Code::level(index) << 8 | index);
        }
      return made;
    }();
    return levels;
  }
  static const Levels &ofResidual(int baseBits, int bits) {
    return *moert::withResidual(baseBits, bits, []<class Code>(Code) { return &of<Code>(); });
  }
};

/// The weights of 64 outputs, each divided by its scale.
class Panel {
public:
  class Codes {
  public:
    explicit Codes(size_t inputs) : codes(inputs * moert::kPanelOutputs) {}
    std::uint8_t operator()(size_t output, size_t input) const {
      return codes[input * moert::kPanelOutputs + output];
    }

  private:
    friend Panel;
    std::vector<std::uint8_t> codes;
  };

  /// Zeros. `inputs` is a multiple of Feedback::kBlock.
  explicit Panel(size_t inputs) : values(inputs * moert::kPanelOutputs) {}

  size_t inputs() const { return values.size() / moert::kPanelOutputs; }
  /// The 64 weights of one input.
  float *operator[](size_t input) { return &values[input * moert::kPanelOutputs]; }

  /// Rounds from the last input to the first, and keeps what is left: each weight less its level.
  /// Without `feedback`, the weights go to the nearest levels that the code allows.
  Codes round(const Levels &levels, const Feedback *feedback);

private:
  std::vector<float> values;
};

} // namespace moec
