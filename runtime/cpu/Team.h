// A resident team of threads. A layer lasts about 100 microseconds, too short to wake a sleeper, so
// members spin, then yield, and sleep only when the team has been idle for a while.
#pragma once

#include "runtime/formats/Portable.h"

#include <atomic>
#include <functional>
#include <thread>
#include <vector>

namespace moert {

class Team {
public:
  /// `job` gets a member's index. Member 0 is whichever thread calls `run`.
  Team(unsigned size, std::function<void(unsigned)> job);
  ~Team();
  Team(const Team &) = delete;
  Team &operator=(const Team &) = delete;

  unsigned size() const { return members; }

  /// Returns when every member has done the job once.
  void run();

  /// Within the job: returns when every member has called it.
  void barrier();

  /// Within the job: takes the next of the team's tickets, if it is below `limit`.
  bool takeTicket(std::uint64_t limit, std::uint64_t &ticket) {
    ticket = tickets.load(std::memory_order_relaxed);
    while (ticket < limit)
      if (tickets.compare_exchange_weak(ticket, ticket + 1, std::memory_order_relaxed))
        return true;
    return false;
  }

private:
  void serve(unsigned member);
  void stop();

  unsigned members;
  std::function<void(unsigned)> job;
  std::vector<std::thread> threads;
  bool stopping = false;
  alignas(kLineBytes) std::atomic<std::uint32_t> runs = 0;
  alignas(kLineBytes) std::atomic<std::uint64_t> arrivals = 0;
  alignas(kLineBytes) std::atomic<std::uint64_t> tickets = 0;
};

} // namespace moert
