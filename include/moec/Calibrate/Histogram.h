// How the scores of a layer's neurons are distributed.
#pragma once

#include <cstdint>
#include <vector>

namespace moec {

/// Eight bins to each power of two, over all floats. Within a bin, scores count as evenly spread.
class Histogram {
public:
  Histogram();

  void add(float score);
  Histogram &operator+=(const Histogram &other);

  /// Exactly 1 for a threshold of 0, and 0 for infinity.
  double shareAbove(float threshold) const;
  double sumBelow(float threshold) const;

private:
  std::vector<std::uint64_t> counts;
};

} // namespace moec
