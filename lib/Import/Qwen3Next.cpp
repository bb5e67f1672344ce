// Qwen3-Next and the text model of Qwen3.5-MoE: a gated delta net in most layers and gated
// attention in the rest, norms that are centred on zero, and a gated shared expert.
#include "lib/Import/Attention.h"
#include "lib/Import/Families.h"
#include "lib/Import/FeedForward.h"

using mlir::Value;

namespace moec {
namespace {

struct DeltaNet {
  DeltaNet(Config &config, const Decoder &decoder, bool isFused)
      : decoder(decoder), isFused(isFused), keyHeads(config.count("linear_num_key_heads", 16)),
        heads(config.count("linear_num_value_heads", 32)),
        keySize(config.count("linear_key_head_dim", 128)),
        values(heads * config.count("linear_value_head_dim", 128)),
        taps(config.count("linear_conv_kernel_dim", 4)) {
    if (heads % keyHeads != 0)
      config.refuse("linear_num_value_heads", "but must be a multiple of linear_num_key_heads");
  }

  struct Inputs {
    Value qkv, z, b, a;
  };

  Inputs separate(ModelBuilder &model, Value x, const std::string &block) const {
    return {model.project(x, block + "in_proj_qkv", uint64_t{2} * keyHeads * keySize + values),
            model.project(x, block + "in_proj_z", values),
            model.project(x, block + "in_proj_b", heads),
            model.project(x, block + "in_proj_a", heads)};
  }

  /// Each key head has its query and its key, and then the values and the gates of its group.
  Inputs fused(ModelBuilder &model, Value x, const std::string &block) const {
    const uint32_t group = heads / keyHeads, size = values / keyHeads;
    const Value qkvz =
        model.project(x, block + "in_proj_qkvz", uint64_t{2} * keyHeads * (keySize + size));
    const Value ba = model.project(x, block + "in_proj_ba", uint64_t{2} * heads);
    const Value q = model.slice(qkvz, 0, keySize, keyHeads);
    const Value qk = model.join(q, model.slice(qkvz, keySize, keySize, keyHeads));
    return {model.join(qk, model.slice(qkvz, 2 * keySize, size, keyHeads)),
            model.slice(qkvz, 2 * keySize + size, size, keyHeads),
            model.slice(ba, 0, group, keyHeads), model.slice(ba, group, group, keyHeads)};
  }

  Value mix(ModelBuilder &model, Value x, const std::string &block) const {
    constexpr double kLengthEpsilon = 1e-6;
    const auto [qkv, z, b, a] = isFused ? fused(model, x, block) : separate(model, x, block);
    Value y = model.convolve(qkv, block + "conv1d.weight", taps);
    y = model.deltaRule(y, b, a, block + "A_log", block + "dt_bias", keyHeads, values,
                        kLengthEpsilon);
    y = model.rmsNorm(y, block + "norm.weight", decoder.epsilon, /*shift=*/0, heads);
    return model.project(model.siluGate(y, z), block + "out_proj", decoder.width);
  }

  const Decoder &decoder;
  bool isFused;
  uint32_t keyHeads, heads, keySize, values, taps;
};

void build(Config &config, ModelBuilder &model, Decoder decoder, FeedForward mlp, bool isFused) {
  decoder.normShift = 1;
  GroupedAttention attention(config, decoder,
                             {.theta = 1e4, .kvHeads = 2, .headSize = 256, .turnedShare = 0.25});
  attention.norm = GroupedAttention::Norm::EachHead;
  attention.inputBiases = attention.outputBias = config.flag("attention_bias", false);
  attention.gated = true;
  const DeltaNet net(config, decoder, isFused);
  const auto types =
      config.choices("layer_types", {"linear_attention", "full_attention"}, decoder.layers);
  const uint32_t interval = config.count("full_attention_interval", 4);
  mlp.sharedNeurons = config.count("shared_expert_intermediate_size", 512);
  mlp.gatesShared = true;
  config.checkUnread();

  const Value stream = decoder.embed(model);
  const Branch full = attention.branch(model);
  const auto attend = [&](Value x, const Layer &layer) {
    const bool isFull =
        types.empty() ? (layer.index + 1) % interval == 0 : types[layer.index] == "full_attention";
    return isFull ? full(x, layer) : net.mix(model, x, layer.prefix + "linear_attn.");
  };
  decoder.finish(model, stream, attend, mlp.branch(model, decoder));
}

void importQwen3Next(Config &config, ModelBuilder &model) {
  const Decoder decoder(config, {.positions = 32768, .epsilon = 1e-6});
  FeedForward mlp = FeedForward::ofQwen(config, /*experts=*/512, /*top=*/10, /*neurons=*/512);
  mlp.routing.normalised = config.flag("norm_topk_prob", true);
  mlp.readDenseLayers(config, decoder, /*defaultNeurons=*/5632);
  build(config, model, decoder, mlp, /*isFused=*/true);
}

void importQwen35Moe(Config &config, ModelBuilder &model) {
  Decoder decoder(config, {.positions = 32768, .epsilon = 1e-6});
  const std::string alone = "model.embed_tokens.weight";
  if (model.either({alone, "model.language_model.embed_tokens.weight"}) != alone)
    decoder.prefix = "model.language_model.";
  config.requireOn("attn_output_gate");
  config.requireOn("norm_topk_prob");
  config.requireOff("mlp_only_layers");
  // Text has the same position on all three axes of an image. The layer that predicts further
  // tokens is not used.
  config.ignore({config.ropeKey("mrope_section"), config.ropeKey("mrope_interleaved"),
                 "vision_config", "mtp_num_hidden_layers", "mtp_use_dedicated_embeddings"});
  build(config, model, decoder,
        FeedForward::ofQwen(config, /*experts=*/256, /*top=*/8, /*neurons=*/512),
        /*isFused=*/false);
}

} // namespace

const Family kQwen3Next{
    "Qwen3NextForCausalLM", importQwen3Next, {.name = "", .modelType = "qwen3_next"}};
const Family kQwen35Moe{"Qwen3_5MoeForConditionalGeneration",
                        importQwen35Moe,
                        {.name = "", .modelType = "qwen3_5_moe_text"},
                        "Qwen3_5MoeForCausalLM"};

} // namespace moec
