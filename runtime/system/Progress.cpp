// Progress through the indicators library.
#include "runtime/system/Progress.h"

#include <fmt/format.h>
#include <indicators/progress_bar.hpp>
#include <unistd.h>

#include <iostream>
#include <utility>

namespace moert {

Progress::Progress(std::string label, size_t total) : label(std::move(label)), total(total) {}

Progress::~Progress() {
  if (bar && !bar->is_completed())
    std::fputc('\n', stderr);
}

void Progress::advance(size_t amount) {
  done += amount;
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  if (elapsed.count() < 1 || done == 0 || done > total)
    return;
  if (done == total && !bar && printedTenths == 0)
    return; // Nothing is left to wait for.
  const std::string left =
      fmt::format("{:3}%, {:.0f} s left", 100 * done / total,
                  elapsed.count() * static_cast<double>(total - done) / static_cast<double>(done));
  if (!isatty(STDERR_FILENO)) {
    if (std::exchange(printedTenths, 10 * done / total) != 10 * done / total)
      fmt::print(stderr, "{}: {}\n", label, left);
    return;
  }
  namespace option = indicators::option;
  if (!bar)
    bar = std::make_unique<indicators::ProgressBar>(
        option::BarWidth{30}, option::PrefixText{label + " "}, option::MaxProgress{total},
        option::Stream{std::cerr});
  bar->set_option(option::PostfixText{left});
  bar->set_progress(done);
}

} // namespace moert
