// MiniMax-M2: one norm over all heads of queries and of keys, and sigmoid-gated experts.
#include "lib/Import/Attention.h"
#include "lib/Import/Families.h"

using mlir::Value;

namespace moec {
namespace {

void importMiniMaxM2(Config &config, ModelBuilder &model) {
  const Decoder decoder(config, {.positions = 196608, .epsilon = 1e-6});
  // The published configs say how much of a head is turned by this key alone.
  const uint32_t headSize = config.count("head_dim", 128);
  const double turned = config.count("rotary_dim", headSize);
  GroupedAttention attention(
      config, decoder,
      {.theta = 5e6, .kvHeads = 8, .headSize = headSize, .turnedShare = turned / headSize});
  attention.norm = GroupedAttention::Norm::AllHeads;
  const uint32_t experts = config.count("num_local_experts", config.count("num_experts", 256));
  const uint32_t top = config.count("num_experts_per_tok", 8);
  const uint32_t neurons = config.count("intermediate_size");
  config.require("hidden_act", "silu");
  config.require("qk_norm_type", "per_layer");
  config.require("scoring_func", "sigmoid");
  config.requireOn("use_qk_norm");
  config.requireOn("use_routing_bias");
  // The modules that predict further tokens are not used.
  config.ignore({"use_mtp", "num_mtp_modules", "mtp_transformer_layers"});
  config.checkUnread();

  // The block has one name on the hub, and another in transformers 5.
  const auto mix = [&](Value x, const Layer &layer) {
    const auto tensor = [&](const char *name) {
      return model.either(
          {layer.prefix + "block_sparse_moe." + name, layer.prefix + "mlp." + name});
    };
    const Value logits = model.linear(x, tensor("gate.weight"), experts);
    const Value routes = model.route(logits, {.top = top}, tensor("e_score_correction_bias"));
    return model.experts(x, routes, tensor("experts.gate_up_proj"), tensor("experts.down_proj"),
                         neurons);
  };
  const Value stream = decoder.embed(model);
  decoder.finish(model, stream, attention.branch(model), mix);
}

} // namespace

const Family kMiniMaxM2{
    "MiniMaxM2ForCausalLM", importMiniMaxM2, {.name = "", .modelType = "minimax_m2"}};

} // namespace moec
