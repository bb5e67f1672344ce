// How long some tokens took.
#pragma once

#include <chrono>

namespace moert {

struct Pace {
  size_t tokens = 0;
  std::chrono::duration<double> time{};

  /// Runs `work`, and counts it as `count` tokens more.
  template <class Work>
  void measure(size_t count, const Work &work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    time += std::chrono::steady_clock::now() - start;
    tokens += count;
  }

  double tokensPerS() const { return tokens == 0 ? 0 : static_cast<double>(tokens) / time.count(); }
};

} // namespace moert
