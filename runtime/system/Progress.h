// A progress bar on standard error, for work that turns out to be long.
#pragma once

#include <chrono>
#include <memory>
#include <string>

namespace indicators {
class ProgressBar;
}

namespace moert {

/// Shows nothing during the first second. Off a terminal it prints a plain line for each tenth.
class Progress {
public:
  Progress(std::string label, size_t total);
  ~Progress();
  Progress(const Progress &) = delete;
  Progress &operator=(const Progress &) = delete;

  void advance(size_t amount = 1);

private:
  std::string label;
  size_t total;
  size_t done = 0;
  size_t printedTenths = 0;
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
  std::unique_ptr<indicators::ProgressBar> bar;
};

} // namespace moert
