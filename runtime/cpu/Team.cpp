// Starting, pacing and stopping a team.
#include "runtime/cpu/Team.h"

#include "runtime/system/Error.h"

#include <hwy/cache_control.h>

#include <chrono>

namespace moert {
namespace {

using Clock = std::chrono::steady_clock;

/// A few microseconds: longer than most waits at a barrier, short beside a time slice.
constexpr int kSpinsBeforeYield = 256;
/// Longer than sampling a token takes, so that no member sleeps during generation.
constexpr auto kIdleBeforeSleep = std::chrono::milliseconds(2);

template <class Done>
void spinUntil(const Done &done) {
  for (int spins = 0; !done();)
    if (spins < kSpinsBeforeYield) {
      ++spins;
      hwy::Pause();
    } else {
      std::this_thread::yield();
    }
}

} // namespace

Team::Team(unsigned size, std::function<void(unsigned)> job) : members(size), job(std::move(job)) {
  try {
    for (unsigned member = 1; member < size; ++member)
      threads.emplace_back(&Team::serve, this, member);
  } catch (const std::system_error &error) {
    stop();
    throw Error("cannot start {} threads: {}; ask for fewer with --threads", size, error.what());
  }
}

Team::~Team() { stop(); }

void Team::stop() {
  stopping = true;
  ++runs;
  runs.notify_all();
  for (std::thread &thread : threads)
    thread.join();
}

void Team::run() {
  ++runs;
  runs.notify_all();
  job(0);
  barrier();
}

void Team::barrier() {
  const std::uint64_t all = roundUp(arrivals.fetch_add(1, std::memory_order_acq_rel) + 1, members);
  spinUntil([&] { return arrivals.load(std::memory_order_acquire) >= all; });
}

void Team::serve(unsigned member) {
  for (std::uint32_t served = 0;; ++served) {
    const auto sleepAt = Clock::now() + kIdleBeforeSleep;
    spinUntil([&] { return runs != served || Clock::now() > sleepAt; });
    runs.wait(served);
    if (stopping)
      return;
    job(member);
    barrier();
  }
}

} // namespace moert
