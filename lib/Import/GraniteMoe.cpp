// IBM's Granite MoE: grouped-query attention and softmax-gated experts, with four multipliers.
#include "lib/Import/Families.h"

using mlir::Value;

namespace moec {

void importGraniteMoe(Config &config, ModelBuilder &model) {
  // The defaults are those of transformers' GraniteMoeConfig.
  const uint32_t vocabulary = config.count("vocab_size");
  const uint32_t width = config.count("hidden_size");
  const uint32_t layers = config.count("num_hidden_layers");
  const uint32_t heads = config.count("num_attention_heads");
  const uint32_t kvHeads = config.count("num_key_value_heads", heads);
  const uint32_t headSize = config.count("head_dim", width / heads);
  const uint32_t experts = config.count("num_local_experts", config.count("num_experts", 8));
  const uint32_t top = config.count("num_experts_per_tok", 2);
  const uint32_t neurons = config.count("intermediate_size");
  const uint32_t positions = config.count("max_position_embeddings", 2048);
  const double epsilon = config.number("rms_norm_eps", 1e-6);
  const double theta = config.ropeTheta(1e4);
  const double embeddingScale = config.number("embedding_multiplier", 1);
  const double attentionScale = config.number("attention_multiplier", 1);
  const double branchScale = config.number("residual_multiplier", 1);
  const double logitDivisor = config.number("logits_scaling", 1);
  const bool tied = config.flag("tie_word_embeddings", false);
  const std::vector<int32_t> endTokens = config.endTokens();
  config.require("hidden_act", "silu");
  config.require("activation_function", "silu");
  config.requireOff("attention_bias");
  config.checkUnread();

  model.begin(vocabulary, positions, endTokens);
  const std::string table = "model.embed_tokens.weight";
  Value hidden = model.embed(table, width, embeddingScale);
  const Value angles = model.angles(headSize, theta);

  const auto attend = [&](Value x, const std::string &prefix) {
    const auto project = [&](const char *name, uint64_t count) {
      return model.linear(x, prefix + name + "_proj.weight", count * headSize);
    };
    const Value q = project("q", heads);
    const Value k = project("k", kvHeads);
    const Value v = project("v", kvHeads);
    const Value turnedQ = model.rope(q, angles);
    const Value turnedK = model.rope(k, angles);
    return model.linear(model.attention(turnedQ, turnedK, v, kvHeads, attentionScale),
                        prefix + "o_proj.weight", width);
  };

  // Each tensor has its name on the hub, and that of the module in transformers 5.
  const auto mix = [&](Value x, const std::string &prefix) {
    const auto tensor = [&](const char *hub, const char *module) {
      return model.either({prefix + hub, prefix + module});
    };
    const Value logits = model.linear(x, tensor("router.layer.weight", "router.weight"), experts);
    return model.experts(x, logits, top, tensor("input_linear.weight", "experts.gate_up_proj"),
                         tensor("output_linear.weight", "experts.down_proj"), neurons);
  };

  for (uint32_t index = 0; index < layers; ++index)
    hidden = model.layer(hidden, [&](Value x) {
      const std::string prefix = fmt::format("model.layers.{}.", index);
      Value normed = model.rmsNorm(x, prefix + "input_layernorm.weight", epsilon);
      x = model.add(x, model.scale(attend(normed, prefix + "self_attn."), branchScale));
      normed = model.rmsNorm(x, prefix + "post_attention_layernorm.weight", epsilon);
      return model.add(x, model.scale(mix(normed, prefix + "block_sparse_moe."), branchScale));
    });

  // Dividing before the head leaves its result in nats, the unit of refine_logits' margin.
  hidden = model.rmsNorm(model.pick(hidden), "model.norm.weight", epsilon);
  hidden = model.scale(hidden, 1 / logitDivisor);
  model.finish(model.linear(hidden, tied ? table : "lm_head.weight", vocabulary));
}

} // namespace moec
