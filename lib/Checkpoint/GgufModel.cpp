// The names that all of llama.cpp's architectures share, and undoing its converter's changes.
#include "GgufModel.h"

#include "Encodings.h"
#include "Json.h"
#include "Layout.h"
#include "Views.h"
#include "runtime/system/Error.h"

#include <fmt/ranges.h>

#include <optional>

namespace moec {
namespace {

using moert::Error;
using nlohmann::json;

constexpr Renaming kKeys[] = {
    {"vocab_size", "vocab_size"},
    {"context_length", "max_position_embeddings"},
    {"embedding_length", "hidden_size"},
    {"block_count", "num_hidden_layers"},
    {"feed_forward_length", "intermediate_size"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
    {"expert_count", "num_local_experts"},
    {"expert_used_count", "num_experts_per_tok"},
    {"attention.head_count", "num_attention_heads"},
    {"attention.head_count_kv", "num_key_value_heads"},
    {"attention.key_length", "head_dim"},
    {"attention.value_length", ""}, // The check of shapes covers it.
    {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
    {"attention.causal", "is_causal"},
    {"attention.sliding_window", "sliding_window"},
    {"rope.dimension_count", "rotary_dim"},
    {"rope.freq_base", "rope_theta"},
    {"rope.scaling.type", "rope_scaling.rope_type"},
    {"rope.scaling.factor", "rope_scaling.factor"},
    {"rope.scaling.original_context_length", "rope_scaling.original_max_position_embeddings"},
    {"rope.scaling.finetuned", ""},
};

constexpr Renaming kTensors[] = {
    {"token_embd.weight", "model.embed_tokens.weight"},
    {"output_norm.weight", "model.norm.weight"},
    {"output.weight", "lm_head.weight"},
    {"blk.#.attn_norm.weight", "model.layers.#.input_layernorm.weight"},
    {"blk.#.attn_q.weight", "model.layers.#.self_attn.q_proj.weight"},
    {"blk.#.attn_k.weight", "model.layers.#.self_attn.k_proj.weight"},
    {"blk.#.attn_v.weight", "model.layers.#.self_attn.v_proj.weight"},
    {"blk.#.attn_output.weight", "model.layers.#.self_attn.o_proj.weight"},
    {"blk.#.ffn_norm.weight", "model.layers.#.post_attention_layernorm.weight"},
    {"blk.#.ffn_gate_inp.weight", "model.layers.#.mlp.gate.weight"},
    {"blk.#.ffn_gate_exps.weight", "model.layers.#.mlp.experts.gate_proj"},
    {"blk.#.ffn_up_exps.weight", "model.layers.#.mlp.experts.up_proj"},
    {"blk.#.ffn_down_exps.weight", "model.layers.#.mlp.experts.down_proj"},
};

/// A file may hold others, such as those of an encoder of images.
constexpr std::string_view kModelPrefixes[] = {"blk.", "token_", "output", "rope_", "position_"};

/// `name` in the form of `to`, if it has the form of `from`.
std::optional<std::string> rewrite(std::string_view name, std::string_view from,
                                   std::string_view to) {
  std::string result(to);
  for (const char letter : from) {
    const size_t digits = std::min(name.find_first_not_of("0123456789"), name.size());
    if (letter == '#' ? digits == 0 : !name.starts_with(letter))
      return std::nullopt;
    if (const size_t at = result.find('#'); letter == '#' && at != std::string::npos)
      result.replace(at, 1, name.substr(0, digits));
    name.remove_prefix(letter == '#' ? digits : 1);
  }
  return name.empty() ? std::optional(result) : std::nullopt;
}

enum class To : std::uint8_t { Transformers, Gguf };

std::optional<std::string> translate(std::string_view name, To to, std::span<const Renaming> own,
                                     std::span<const Renaming> shared) {
  for (const std::span<const Renaming> table : {own, shared})
    for (const auto &[gguf, transformers] : table)
      if (auto result = to == To::Gguf ? rewrite(name, transformers, gguf)
                                       : rewrite(name, gguf, transformers))
        return result;
  return std::nullopt;
}

/// 0 unless it is a plausible one; the importer then says what is wrong.
std::int64_t countOf(const json &config, const char *key) {
  const json value = config.value(key, json());
  return value.is_number_integer() && value > 0 && value <= INT32_MAX ? value.get<std::int64_t>()
                                                                      : 0;
}

std::int64_t headSizeOf(const json &config) {
  const std::int64_t heads = countOf(config, "num_attention_heads");
  return config.contains("head_dim") || heads == 0 ? countOf(config, "head_dim")
                                                   : countOf(config, "hidden_size") / heads;
}

/// Fills in what transformers' config states, and a GGUF leaves to its tensors and tokenizer.
void complete(json &config, const GgufFile &gguf) {
  config.emplace("rope_theta", 10000);
  if (config.value("rope_scaling.rope_type", json()) == "none")
    config.erase("rope_scaling.rope_type");
  if (countOf(config, "rotary_dim") == headSizeOf(config))
    config.erase("rotary_dim");
  config["tie_word_embeddings"] = !gguf.tensors.contains("output.weight");
  if (const auto table = gguf.tensors.find("token_embd.weight");
      table != gguf.tensors.end() && !table->second.shape.empty())
    config.emplace("vocab_size", table->second.shape.front());
  json &ends = config["eos_token_id"] = json::array();
  for (const char *role : {"eos", "eot", "eom"}) {
    const json &id = gguf[fmt::format("tokenizer.ggml.{}_token_id", role)];
    if (!id.is_null() && std::find(ends.begin(), ends.end(), id) == ends.end())
      ends.push_back(id);
  }
}

} // namespace

const GgufArchitecture &architectureOf(const GgufFile &gguf, GgufArchitectures known) {
  const json &name = gguf["general.architecture"];
  std::vector<std::string_view> supported;
  for (const GgufArchitecture *architecture : known) {
    if (architecture->name.empty())
      continue;
    if (name != architecture->name)
      supported.push_back(architecture->name);
    else if (isSwitchedOff(gguf[fmt::format("{}.expert_count", architecture->name)]))
      throw Error("{}: is a {} model with no experts; only mixtures of experts are supported",
                  gguf.path.string(), architecture->name);
    else
      return *architecture;
  }
  throw Error("{}: unknown architecture {}; those supported in a GGUF are {}", gguf.path.string(),
              shown(name), fmt::join(supported, ", "));
}

json configOf(const GgufFile &gguf, const GgufArchitecture &architecture) {
  const std::string prefix = fmt::format("{}.", architecture.name);
  json config = {{"model_type", architecture.modelType}};
  for (const auto &[key, value] : gguf.metadata.items()) {
    if (!key.starts_with(prefix))
      continue;
    const auto name =
        translate(key.substr(prefix.size()), To::Transformers, architecture.keys, kKeys);
    if (!name && !isSwitchedOff(value))
      throw Error("{}: {} is {}, which is not supported for this architecture; use the model's "
                  "safetensors checkpoint",
                  gguf.path.string(), key, shown(value));
    if (name && !name->empty())
      config[*name] = value;
  }
  complete(config, gguf);
  if (!architecture.impliedFlag.empty())
    config[architecture.impliedFlag] = true;
  return config;
}

Tensors tensorsOf(const GgufFile &gguf, const GgufArchitecture &architecture, const json &config) {
  const std::int64_t headSize = headSizeOf(config);
  Tensors tensors;
  for (const auto &[name, stored] : gguf.tensors) {
    const auto renamed = translate(name, To::Transformers, architecture.tensors, kTensors);
    if (!renamed &&
        std::ranges::any_of(kModelPrefixes, [&](auto prefix) { return name.starts_with(prefix); }))
      throw Error("{} is not supported for the architecture {}, and the model needs it; use "
                  "another model",
                  stored.where(), architecture.name);
    Tensor tensor = encodingNamed(stored.type)
                        ? stored.decoded()
                        : stored.defective(fmt::format(
                              "has the unsupported type {}; use a GGUF in Q8_0, a K type, IQ4_NL "
                              "or IQ4_XS",
                              stored.type));
    // With any other shape or head size, the import fails.
    if (architecture.pairsRotaryRows &&
        (name.ends_with(".attn_q.weight") || name.ends_with(".attn_k.weight")) &&
        stored.shape.size() == 2 && headSize > 0 && headSize % 2 == 0 &&
        stored.shape[0] % headSize == 0)
      tensor = deinterleaved(std::move(tensor), headSize, stored.shape[1]);
    if (!renamed || !renamed->empty())
      addTensor(tensors, renamed.value_or(name), std::move(tensor));
  }
  return tensors;
}

std::string ggufNameOf(const std::string &name, const GgufArchitecture &architecture) {
  const auto stored = [&](const std::string &part) {
    return translate(part, To::Gguf, architecture.tensors, kTensors).value_or(part);
  };
  constexpr std::string_view kFused = "gate_up_proj";
  if (!name.ends_with(kFused))
    return stored(name);
  const std::string prefix = name.substr(0, name.size() - kFused.size());
  return fmt::format("{} or no {}", stored(prefix + "gate_proj"), stored(prefix + "up_proj"));
}

} // namespace moec
