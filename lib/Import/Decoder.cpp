// The ops of a decoder, under transformers' usual names for their tensors.
#include "lib/Import/Decoder.h"

#include <cmath>

using mlir::Value;

namespace moec {

constexpr const char *kEmbedding = "model.embed_tokens.weight";

Decoder::Decoder(Config &config, Defaults defaults)
    : vocabulary(config.count("vocab_size")), width(config.count("hidden_size")),
      layers(config.count("num_hidden_layers")),
      positions(config.count("max_position_embeddings", defaults.positions)),
      epsilon(config.number("rms_norm_eps", defaults.epsilon)),
      tied(config.flag("tie_word_embeddings", false)), endTokens(config.endTokens()) {}

Value Decoder::embed(ModelBuilder &model) const {
  model.begin(vocabulary, positions, endTokens);
  return model.embed(kEmbedding, width, embeddingScale);
}

void Decoder::finish(ModelBuilder &model, Value stream, const Branch &attend,
                     const Branch &feedForward) const {
  for (uint32_t index = 0; index < layers; ++index)
    stream = model.layer(stream, [&](Value x) {
      const std::string layer = fmt::format("model.layers.{}.", index);
      Value normed = model.rmsNorm(x, layer + "input_layernorm.weight", epsilon);
      x = model.add(x, model.scale(attend(normed, layer), branchScale));
      normed = model.rmsNorm(x, layer + "post_attention_layernorm.weight", epsilon);
      return model.add(x, model.scale(feedForward(normed, layer), branchScale));
    });

  // Dividing before the head leaves its result in nats, the unit of refine_logits' margin.
  stream = model.rmsNorm(model.pick(stream), "model.norm.weight", epsilon);
  stream = model.scale(stream, 1 / logitDivisor);
  model.finish(model.linear(stream, tied ? kEmbedding : "lm_head.weight", vocabulary));
}

GroupedAttention::GroupedAttention(Config &config, uint32_t width, double defaultTheta)
    : width(width), heads(config.count("num_attention_heads")),
      kvHeads(config.count("num_key_value_heads", heads)),
      headSize(config.count("head_dim", width / heads)), theta(config.ropeTheta(defaultTheta)),
      scale(1 / std::sqrt(headSize)) {
  config.requireOff("attention_bias");
  config.requireOff("sliding_window");
}

Branch GroupedAttention::branch(ModelBuilder &model) const {
  return [*this, &model, angles = model.angles(headSize, theta)](Value x,
                                                                 const std::string &layer) {
    const auto project = [&](Value input, const char *name, uint64_t outputs) {
      return model.linear(input, fmt::format("{}self_attn.{}_proj.weight", layer, name), outputs);
    };
    const Value q = project(x, "q", uint64_t{heads} * headSize);
    const Value k = project(x, "k", uint64_t{kvHeads} * headSize);
    const Value v = project(x, "v", uint64_t{kvHeads} * headSize);
    const Value turnedQ = model.rope(q, angles);
    const Value turnedK = model.rope(k, angles);
    return project(model.attention(turnedQ, turnedK, v, kvHeads, scale), "o", width);
  };
}

} // namespace moec
