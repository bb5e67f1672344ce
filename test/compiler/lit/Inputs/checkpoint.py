"""Writes a one-layer Granite checkpoint of zeros. Each KEY=JSON changes its config.json."""

import argparse
import json
import math
import struct
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("changes", nargs="*", metavar="KEY=JSON")
parser.add_argument("--dtype", default="BF16")
parser.add_argument("--head-size", type=int, default=6)
parser.add_argument("--module-names", action="store_true", help="as within transformers 5")
parser.add_argument("--lm-head", action="store_true")
arguments = parser.parse_intermixed_args()

config = {
    "architectures": ["GraniteMoeForCausalLM"],
    "attention_bias": False,
    "attention_dropout": 0.1,
    "attention_multiplier": 0.125,
    "embedding_multiplier": 12,
    "eos_token_id": 3,
    "hidden_act": "silu",
    "hidden_size": 24,
    "intermediate_size": 10,
    "logits_scaling": 4.0,
    "max_position_embeddings": 128,
    "model_type": "granitemoe",
    "num_attention_heads": 4,
    "num_experts_per_tok": 3,
    "num_hidden_layers": 1,
    "num_key_value_heads": 2,
    "num_local_experts": 5,
    "residual_multiplier": 0.22,
    "rms_norm_eps": 1e-5,
    "rope_scaling": None,
    "rope_theta": 1500000.0,
    "tie_word_embeddings": True,
    "torch_dtype": "bfloat16",
    "vocab_size": 50,
}
for change in arguments.changes:
    key, value = change.split("=", 1)
    config[key] = json.loads(value)

router, gate_up, down = (
    ("router.weight", "experts.gate_up_proj", "experts.down_proj")
    if arguments.module_names
    else ("router.layer.weight", "input_linear.weight", "output_linear.weight")
)
layer = {
    "input_layernorm.weight": [24],
    "post_attention_layernorm.weight": [24],
    "self_attn.q_proj.weight": [4 * arguments.head_size, 24],
    "self_attn.k_proj.weight": [2 * arguments.head_size, 24],
    "self_attn.v_proj.weight": [2 * arguments.head_size, 24],
    "self_attn.o_proj.weight": [24, 4 * arguments.head_size],
    f"block_sparse_moe.{router}": [5, 24],
    f"block_sparse_moe.{gate_up}": [5, 20, 24],
    f"block_sparse_moe.{down}": [5, 24, 10],
}
shapes = {f"model.layers.0.{name}": shape for name, shape in layer.items()}
shapes |= {"model.embed_tokens.weight": [50, 24], "model.norm.weight": [24]}
if arguments.lm_head:
    shapes["lm_head.weight"] = [50, 24]

tensors, end = {}, 0
for name, shape in shapes.items():
    start, end = end, end + math.prod(shape) * (4 if arguments.dtype == "F32" else 2)
    tensors[name] = {"dtype": arguments.dtype, "shape": shape, "data_offsets": [start, end]}
header = json.dumps(tensors).encode()
header += b" " * (-len(header) % 8)

folder = arguments.folder
folder.mkdir(parents=True, exist_ok=True)
(folder / "config.json").write_text(json.dumps(config))
(folder / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bytes(end))
