"""Writes a model as a GGUF with the gguf package, by the conventions of llama.cpp's converter."""

import json
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer
from transformers import PreTrainedConfig, PreTrainedModel

Type = gguf.GGMLQuantizationType

ARCHITECTURES = {
    "mixtral": "llama",
    "granitemoe": "granitemoe",
    "qwen3_moe": "qwen3moe",
    "olmoe": "olmoe",
}


def start_gguf(path: Path, config: PreTrainedConfig, tensors_a_part: int = 0) -> gguf.GGUFWriter:
    architecture = ARCHITECTURES[config.model_type]
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=tensors_a_part)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_expert_count(config.num_local_experts)
    writer.add_expert_used_count(config.num_experts_per_tok)
    writer.add_eos_token_id(config.eos_token_id)
    if architecture == "granitemoe":
        writer.add_vocab_size(config.vocab_size)
        writer.add_rope_dimension_count(config.hidden_size // config.num_attention_heads)
        writer.add_attention_scale(config.attention_multiplier)
        writer.add_embedding_scale(config.embedding_multiplier)
        writer.add_residual_scale(config.residual_multiplier)
        writer.add_logit_scale(config.logits_scaling)
    elif architecture == "qwen3moe":
        writer.add_expert_feed_forward_length(config.moe_intermediate_size)
        writer.add_key_length(config.head_dim)
        writer.add_value_length(config.head_dim)
    elif architecture == "llama":
        writer.add_key_length(config.head_dim)
        writer.add_value_length(config.head_dim)
        writer.add_rope_dimension_count(config.head_dim)
    return writer


def add_tokenizer(writer: gguf.GGUFWriter, tokenizer: Tokenizer, size: int, pre: str) -> None:
    """A byte-level one, padded to `size` tokens."""
    added = tokenizer.get_added_tokens_decoder()
    tokens = [tokenizer.id_to_token(index) for index in range(size)]
    kinds = [gguf.TokenType.NORMAL if token else gguf.TokenType.UNUSED for token in tokens]
    for index, token in added.items():
        kinds[index] = gguf.TokenType.CONTROL if token.special else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list([token or f"[PAD{index}]" for index, token in enumerate(tokens)])
    writer.add_token_types(kinds)
    merges = json.loads(tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(merge) for merge in merges])


def tensors_of(model: PreTrainedModel) -> Iterator[tuple[str, NDArray[np.float32]]]:
    config = model.config
    pairs_rotary_rows = config.model_type in ("mixtral", "granitemoe")
    table = gguf.MODEL_ARCH.LLAMA if pairs_rotary_rows else gguf.MODEL_ARCH.QWEN3MOE
    names = gguf.get_tensor_name_map(table, config.num_hidden_layers)
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    for name, parameter in model.named_parameters():
        values = parameter.detach().float().numpy()
        words = name.split(".")
        if words[-1] == "gate_up_proj":
            for half, part in zip(["gate", "up"], np.split(values, 2, axis=1), strict=True):
                yield f"blk.{words[2]}.ffn_{half}_exps.weight", np.ascontiguousarray(part)
        elif words[-1] == "down_proj":
            yield f"blk.{words[2]}.ffn_down_exps.weight", values
        elif words[-2] in ("gate", "router"):
            yield f"blk.{words[2]}.ffn_gate_inp.weight", values
        else:
            if words[-2] in heads and pairs_rotary_rows:
                halves = values.reshape(heads[words[-2]], 2, -1, values.shape[1])
                values = halves.swapaxes(1, 2).reshape(values.shape)
            yield names.get_name(name, try_suffixes=[".weight"]), values


def add_tensor(writer: gguf.GGUFWriter, name: str, values: NDArray[np.float32], kind: Type) -> None:
    """Norms and routers stay in floats."""
    kind = Type.F32 if values.ndim == 1 or "gate_inp" in name else kind
    writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)


def finish_gguf(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
