// How long a token takes in each phase.
#pragma once

namespace moec {

struct Latency {
  /// A prefill chunk's time over its tokens, and the time of one decode step.
  double prefillMs, decodeMs;
};

} // namespace moec
