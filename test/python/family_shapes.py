"""A small config of each family, with awkward sizes and all its options in use."""

from typing import Any

SMALL = {
    "vocab_size": 1003,
    "hidden_size": 72,
    "intermediate_size": 52,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "num_experts_per_tok": 3,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-4,
    "pad_token_id": None,
}
PLAIN = {"rope_type": "default", "rope_theta": 500.0}
YARN = PLAIN | {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
GROUPED = {
    "moe_intermediate_size": 28,
    "n_routed_experts": 12,
    "n_group": 4,
    "topk_group": 2,
    "n_shared_experts": 2,
    "routed_scaling_factor": 1.7,
    "first_k_dense_replace": 1,
}
LATENT = {
    "num_key_value_heads": 6,
    "kv_lora_rank": 35,
    "qk_nope_head_dim": 13,
    "qk_rope_head_dim": 10,
    "v_head_dim": 19,
}
DELTA_NET = {
    "head_dim": 24,
    "num_experts": 7,
    "moe_intermediate_size": 28,
    "shared_expert_intermediate_size": 21,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 11,
    "linear_value_head_dim": 19,
    "rope_parameters": PLAIN | {"partial_rotary_factor": 0.25},
}
OWN_KEYS: dict[str, dict[str, Any]] = {
    "qwen3_moe": {
        "num_hidden_layers": 4,
        "head_dim": 20,
        "num_experts": 7,
        "moe_intermediate_size": 28,
        "norm_topk_prob": True,
        "decoder_sparse_step": 2,
        "mlp_only_layers": [1],
        "rope_parameters": YARN,
    },
    "olmoe": {"num_experts": 7, "rope_parameters": PLAIN},
    "glm4_moe": GROUPED
    | {
        "head_dim": 20,
        "attention_bias": True,
        "use_qk_norm": True,
        "norm_topk_prob": False,
        "rope_parameters": PLAIN | {"partial_rotary_factor": 0.5},
    },
    "minimax_m2": {
        "head_dim": 24,
        "num_local_experts": 7,
        "rope_parameters": PLAIN | {"partial_rotary_factor": 0.5},
    },
    "deepseek_v2": GROUPED
    | LATENT
    | {
        # transformers views these as complex numbers, so here they must be even.
        "kv_lora_rank": 34,
        "qk_nope_head_dim": 14,
        "q_lora_rank": None,
        "topk_method": "group_limited_greedy",
        "rope_parameters": YARN | {"mscale": 0.707, "mscale_all_dim": 0.707},
    },
    "deepseek_v3": GROUPED
    | LATENT
    | {"q_lora_rank": 27, "rope_parameters": YARN | {"mscale": 0.6, "mscale_all_dim": 1.2}},
    "gpt_oss": {
        "head_dim": 20,
        "num_local_experts": 7,
        "sliding_window": 11,
        "rope_parameters": YARN | {"truncate": False, "beta_fast": 4.0},
    },
    "qwen3_next": DELTA_NET | {"layer_types": ["linear_attention", "full_attention"]},
    "qwen3_5_moe_text": DELTA_NET | {"layer_types": ["full_attention", "linear_attention"]},
}
FAMILIES = {name: SMALL | keys | {"model_type": name} for name, keys in OWN_KEYS.items()}
