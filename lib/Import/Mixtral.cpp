// Mistral's Mixtral: grouped-query attention and softmax-gated experts.
#include "lib/Import/Attention.h"
#include "lib/Import/Families.h"

using mlir::Value;

namespace moec {
namespace {

void importMixtral(Config &config, ModelBuilder &model) {
  const Decoder decoder(config, {.positions = 131072, .epsilon = 1e-5});
  GroupedAttention attention(config, decoder, {.theta = 1e6});
  attention.window = config.whole("sliding_window", 0);
  config.requireOff("attention_bias");
  const uint32_t experts = config.count("num_local_experts", config.count("num_experts", 8));
  const uint32_t top = config.count("num_experts_per_tok", 2);
  const uint32_t neurons = config.count("intermediate_size");
  config.require("hidden_act", "silu");
  config.checkUnread();

  // The block has one name on the hub, and another in transformers 5.
  const auto mix = [&](Value x, const Layer &layer) {
    const auto tensor = [&](const char *name) {
      return model.either(
          {layer.prefix + "block_sparse_moe." + name, layer.prefix + "mlp." + name});
    };
    const Value logits = model.linear(x, tensor("gate.weight"), experts);
    return model.experts(x, model.route(logits, {.top = top}), tensor("experts.gate_up_proj"),
                         tensor("experts.down_proj"), neurons);
  };
  const Value stream = decoder.embed(model);
  decoder.finish(model, stream, attention.branch(model), mix);
}

/// Early GGUFs have a tensor for each expert.
constexpr Renaming kTensors[] = {
    {"blk.#.ffn_gate.#.weight", "model.layers.#.mlp.experts.#.gate_proj.weight"},
    {"blk.#.ffn_up.#.weight", "model.layers.#.mlp.experts.#.up_proj.weight"},
    {"blk.#.ffn_down.#.weight", "model.layers.#.mlp.experts.#.down_proj.weight"},
};

} // namespace

const Family kMixtral{
    "MixtralForCausalLM",
    importMixtral,
    {.name = "llama", .modelType = "mixtral", .tensors = kTensors, .pairsRotaryRows = true}};

} // namespace moec
