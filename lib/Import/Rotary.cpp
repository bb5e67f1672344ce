// Works out YaRN's ramp and scales as transformers does.
#include "lib/Import/Rotary.h"

#include <cmath>
#include <numbers>

namespace moec {

Rotary::Rotary(Config &config, const Decoder &decoder, uint32_t headSize, double theta,
               std::optional<double> share) {
  const std::string shareKey = config.ropeKey("partial_rotary_factor", /*alsoReadsAtTop=*/true);
  const double turned = config.number(shareKey, share.value_or(1));
  if (!share && turned != 1)
    config.refuse(shareKey, "but only 1 is supported");
  if (!(turned > 0 && turned <= 1))
    config.refuse(shareKey, "but must be above 0 and at most 1");
  // A share such as 1/3 is not exact.
  angles.size = static_cast<uint32_t>(headSize * turned + 1e-9);
  angles.theta = config.number(config.ropeKey("rope_theta", /*alsoReadsAtTop=*/true), theta);

  const std::string older = config.ropeKey("type"), newer = config.ropeKey("rope_type");
  if (config.choice(config.has(newer) ? newer : older, {"default", "yarn"}) == "yarn")
    stretch(config, decoder.positions);
}

void Rotary::stretch(Config &config, uint32_t positions) {
  const auto number = [&](const char *name, double otherwise) {
    const double value = config.number(config.ropeKey(name), 0);
    return value != 0 ? value : otherwise;
  };
  angles.stretch = number("factor", 0);
  if (angles.stretch < 1)
    config.refuse(config.ropeKey("factor"), "but must be a number of 1 or more");

  const double trained = config.count(
      config.ropeKey("original_max_position_embeddings", /*alsoReadsAtTop=*/true), positions);
  const auto pairThatTurns = [&](double times) {
    return angles.size * std::log(trained / (times * 2 * std::numbers::pi)) /
           (2 * std::log(angles.theta));
  };
  const double start = pairThatTurns(number("beta_fast", 32)),
               end = pairThatTurns(number("beta_slow", 1));
  const bool truncates = config.flag(config.ropeKey("truncate"), true);
  angles.rampStart = std::max(truncates ? std::floor(start) : start, 0.0);
  angles.rampEnd = std::min(truncates ? std::ceil(end) : end, angles.size - 1.0);
  if (angles.rampEnd == angles.rampStart)
    angles.rampEnd += 0.001;

  const auto magnitude = [&](double weight) { return 1 + 0.1 * weight * std::log(angles.stretch); };
  const double own = number("mscale", 0), all = number("mscale_all_dim", 0);
  angles.scale = number("attention_factor",
                        own != 0 && all != 0 ? magnitude(own) / magnitude(all) : magnitude(1));
  latentScale = magnitude(all) * magnitude(all);
}

} // namespace moec
