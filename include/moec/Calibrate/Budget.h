// One budget of KL, spent on the widths of all the parts of a model that are not routed experts.
// A bit has the same price everywhere, and each part takes the width with the least sum of its KL
// and the price of its bits.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace moec {

struct MatrixKind {
  std::string name;
  std::vector<std::string> tensors;
  double weights = 0;
  /// For each unit of the weights' relative squared error.
  double klPerError = 0;
};

struct CacheCost {
  /// Of one position, in all layers.
  double values;
  double int8Kl;
};

struct HeadChoice {
  unsigned bits;
  double margin, weights;
  double kl = 0, refinedShare = 0;
};

class Budget {
public:
  /// The whole model may have a KL of `limit`, and has so many weights whose bits count.
  Budget(double limit, double weights);

  unsigned bitsOf(const MatrixKind &kind) const;
  /// With so many positions whose bits count.
  unsigned bitsOf(const CacheCost &cache, double positions) const;
  /// `choices` is not empty.
  HeadChoice cheapest(std::span<const HeadChoice> choices) const;

private:
  /// The KL that one bit of one weight is worth.
  double price;
};

/// A value for each layer, from those of equal bands of layers: straight lines between the bands'
/// middles.
std::vector<double> interpolateBands(std::span<const double> bands, size_t layers);

} // namespace moec
