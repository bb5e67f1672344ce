// Rotary embeddings as a config states them: plain, or stretched by YaRN.
#pragma once

#include "lib/Import/Decoder.h"

namespace moec {

struct Rotary {
  /// `share` is how much of a head is turned by default; none if the family turns all of it.
  Rotary(Config &config, const Decoder &decoder, std::uint32_t headSize, double theta,
         std::optional<double> share = {});

  Angles angles;
  /// What latent attention, alone, multiplies its scores by.
  double latentScale = 1;

private:
  void stretch(Config &config, std::uint32_t positions);
};

} // namespace moec
