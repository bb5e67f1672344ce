// The ops of grouped-query attention, under transformers' usual names for their tensors.
#include "lib/Import/Attention.h"

#include <cmath>

using mlir::Value;

namespace moec {

GroupedAttention::GroupedAttention(Config &config, const Decoder &decoder, const Defaults &defaults)
    : decoder(decoder), heads(config.count("num_attention_heads")),
      kvHeads(config.count("num_key_value_heads", defaults.kvHeads ? defaults.kvHeads : heads)),
      headSize(
          config.count("head_dim", defaults.headSize ? defaults.headSize : decoder.width / heads)),
      rotary(config, decoder, headSize, defaults.theta, defaults.turnedShare),
      scale(1 / std::sqrt(headSize)) {}

Branch GroupedAttention::branch(ModelBuilder &model) const {
  return [this, &model, angles = model.angles(rotary.angles)](Value x, const Layer &layer) {
    return attend(model, x, angles, layer);
  };
}

Value GroupedAttention::attend(ModelBuilder &model, Value x, Value angles,
                               const Layer &layer) const {
  const std::string block = layer.prefix + "self_attn.";
  const auto project = [&](const char *name, uint64_t count) {
    return model.project(x, block + name, count * headSize, inputBiases);
  };
  const auto turn = [&](Value y, const char *weight, uint32_t count) {
    if (norm != Norm::None)
      y = model.rmsNorm(y, block + weight, decoder.epsilon, decoder.normShift,
                        norm == Norm::EachHead ? count : 1);
    return model.rope(y, angles, headSize);
  };
  const Value q = project("q_proj", uint64_t{heads} * (gated ? 2 : 1));
  const Value k = project("k_proj", kvHeads);
  const Value v = project("v_proj", kvHeads);
  const Value turnedQ =
      turn(gated ? model.slice(q, 0, headSize, heads) : q, "q_norm.weight", heads);
  const Value turnedK = turn(k, "k_norm.weight", kvHeads);
  Value y = model.attention(turnedQ, turnedK, v, kvHeads, scale,
                            slides.empty() || slides[layer.index] ? window : 0,
                            sinks ? block + "sinks" : "");
  if (gated)
    y = model.sigmoidGate(y, model.slice(q, headSize, headSize, heads));
  return model.project(y, block + "o_proj", decoder.width, outputBias);
}

} // namespace moec
