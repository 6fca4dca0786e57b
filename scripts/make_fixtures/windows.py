"""Builds the tiny Gemma and gpt-oss checkpoints, and transformers' results for them.

Several are rewritten into the layout of the published files.
"""

import json
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from .common import (
    COMMON,
    VOCAB_SIZE,
    choose,
    convert,
    fresh_folder,
    write_expected,
    write_json,
    write_tokenizer,
)

Settings = dict[str, Any]
Tensors = dict[str, torch.Tensor]
LOCAL, GLOBAL = "sliding_attention", "full_attention"

TEXT = COMMON | {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "sliding_window": 40,
}
TOWER = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "patch_size": 2}

# GGUF records neither Gemma 3's order of layers nor its scale, so both are as published.
GEMMA3 = TEXT | {
    "model_type": "gemma3_text",
    "num_hidden_layers": 7,
    "query_pre_attn_scalar": 16,
    "final_logit_softcapping": 6.0,
    "rope_parameters": {
        GLOBAL: {"rope_type": "linear", "factor": 4.0, "rope_theta": 50000.0},
        LOCAL: {"rope_type": "default", "rope_theta": 500.0},
    },
}
GEMMA3_DEEP = {
    "model_type": "gemma3",
    "vision_config": TOWER | {"num_attention_heads": 1, "image_size": 4, "vision_use_head": False},
    "mm_tokens_per_image": 1,
    "text_config": TEXT
    | {
        "num_hidden_layers": 62,
        "hidden_size": 16,
        "intermediate_size": 4,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 4,
        "query_pre_attn_scalar": 16 // 2,
        "rms_norm_eps": 1e-6,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
}
GEMMA4_TEXT = TEXT | {
    "pad_token_id": 0,
    "global_head_dim": 32,
    "final_logit_softcapping": 6.0,
    "rope_parameters": {
        GLOBAL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 50000.0},
        LOCAL: {"rope_type": "default", "rope_theta": 500.0},
    },
}
GEMMA4 = {
    "model_type": "gemma4",
    "vision_config": TOWER
    | {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 8}
    | {"position_embedding_size": 4},
    "text_config": GEMMA4_TEXT
    | {
        "num_hidden_layers": 6,
        "layer_types": [LOCAL, GLOBAL] * 3,
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 8,
        "vocab_size_per_layer_input": VOCAB_SIZE,
    },
}
GEMMA4_EXPERTS = GEMMA4_TEXT | {
    "model_type": "gemma4_text",
    "num_hidden_layers": 2,
    "layer_types": [LOCAL, GLOBAL],
    "hidden_size_per_layer_input": 0,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "attention_bias": True,
    "enable_moe_block": True,
    "num_experts": 5,
    "top_k_experts": 2,
    "moe_intermediate_size": 24,
    "tie_word_embeddings": False,
}
GEMMA4_UNIFIED = {
    "model_type": "gemma4_unified",
    "vision_config": {"patch_size": 2, "pooling_kernel_size": 1, "mm_posemb_size": 4}
    | {"mm_embed_dim": 8, "output_proj_dims": 8},
    "text_config": GEMMA4_TEXT
    | {
        "num_hidden_layers": 2,
        "layer_types": [LOCAL, GLOBAL],
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
    },
}
GPT_OSS = TEXT | {
    "model_type": "gpt_oss",
    "num_hidden_layers": 2,
    "intermediate_size": 64,
    "num_local_experts": 5,
    "num_experts_per_tok": 2,
    "rope_parameters": {
        "rope_type": "yarn",
        "rope_theta": 5000.0,
        "factor": 8.0,
        "truncate": False,
        "original_max_position_embeddings": 256,
    },
}

GAINS = {"q_proj": 1.5, "k_proj": 1.5, "embed_tokens": 2.5, "lm_head": 2.5, "router": 2.0}


def random_tensor(name: str, shape: torch.Size, family: str, depth: int) -> torch.Tensor:
    noise = torch.randn(shape)
    *_, module, kind = name.split(".")
    if kind.endswith("bias"):
        return 0.3 * noise
    if kind == "sinks":
        return 3 + noise
    if len(shape) == 1:
        # Gemma 4 does not scale its scores, and a deep stack of full-sized layers is chaotic.
        size = 0.6 if family == "gemma4" and module in ("q_norm", "k_norm") else 1.0
        size = 0.3 if depth > 20 and module.startswith("post_") else size
        return size * (1 + 0.3 * noise) - float(family == "gemma3")
    if family == "gpt_oss" and module == "experts":
        # Inputs come first here. The first gain reaches the clamp.
        return (4.0 if kind == "gate_up_proj" else 0.1) * noise / shape[1] ** 0.5
    return GAINS.get(module, 1.0) * noise / shape[-1] ** 0.5


def write_model(name: str, settings: Settings, folder: Path) -> None:
    config = AutoConfig.for_model(**settings)
    model = AutoModelForCausalLM.from_config(config)
    family = "gpt_oss" if name.startswith("gpt-oss") else name.split("-")[0]
    depth = config.get_text_config().num_hidden_layers
    scalars = [item for item in model.named_buffers() if item[0].endswith("layer_scalar")]
    for key, tensor in [*model.named_parameters(), *scalars]:
        torch.manual_seed(zlib.crc32(f"{name}/{key}".encode()))
        tensor.data = random_tensor(f".{key}", tensor.shape, family, depth)
    model.to(torch.bfloat16).save_pretrained(folder)


def as_published_gemma3(config: Settings, _: Tensors) -> None:
    """transformers 4 left out whatever had its default value."""
    given = GEMMA3_DEEP["text_config"]
    assert isinstance(given, dict)
    config["text_config"] = {"model_type": "gemma3_text"} | given
    config["text_config"].pop("rms_norm_eps")
    config.pop("tie_word_embeddings", None)


def as_published_gemma4(config: Settings, tensors: Tensors) -> None:
    """One key sizes the global heads, and layers that share a cache keep their unused weights."""
    config["text_config"].pop("per_layer_config")
    config["text_config"] |= {"global_head_dim": 32, "num_global_key_value_heads": None}
    for name in list(tensors):
        for source, sharer in [(0, 4), (1, 5)]:
            start = f"language_model.layers.{source}.self_attn."
            if f"{start}k_" in name or f"{start}v_" in name:
                tensors[name.replace(f".{source}.", f".{sharer}.")] = tensors[name].clone()


def as_published_gpt_oss(config: Settings, tensors: Tensors) -> None:
    """Experts in MXFP4. The tensors that they replace must come from `draw_mxfp4`."""
    rope = config.pop("rope_parameters")
    config |= {"rope_theta": rope.pop("rope_theta"), "rope_scaling": rope}
    config["quantization_config"] = {"quant_method": "mxfp4"}
    for name in [name for name in tensors if name.endswith("_proj")]:
        tensors[f"{name}_blocks"], tensors[f"{name}_scales"] = draw_mxfp4(name, tensors.pop(name))


def draw_mxfp4(name: str, like: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    torch.manual_seed(zlib.crc32(name.encode()))
    experts, inputs, outputs = like.shape
    shape = (experts, outputs, inputs // 32)
    exponent = 124 if name.endswith("gate_up_proj") else 118
    blocks = torch.randint(256, (*shape, 16), dtype=torch.uint8)
    return blocks, torch.randint(exponent - 1, exponent + 2, shape, dtype=torch.uint8)


def with_decoded_mxfp4(_: Settings, tensors: Tensors) -> None:
    for name in [name for name in tensors if name.endswith("_proj")]:
        tensors[name] = convert_moe_packed_tensors(*draw_mxfp4(name, tensors[name]))


Rewrite = Callable[[Settings, Tensors], None]

# Settings, a rewrite before transformers scores the folder, and one after.
FIXTURES: dict[str, tuple[Settings, Rewrite | None, Rewrite | None]] = {
    "gemma3": (GEMMA3, None, None),
    "gemma3-deep": (GEMMA3_DEEP, None, as_published_gemma3),
    "gemma4": (GEMMA4, as_published_gemma4, None),
    "gemma4-experts": (GEMMA4_EXPERTS, None, None),
    "gemma4-unified": (GEMMA4_UNIFIED, None, None),
    "gpt-oss": (GPT_OSS, None, None),
    "gpt-oss-mxfp4": (GPT_OSS, with_decoded_mxfp4, as_published_gpt_oss),
}


def rewrite(folder: Path, change: Rewrite | None) -> None:
    if change:
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        tensors = {k: v.clone() for k, v in load_file(folder / "model.safetensors").items()}
        change(config, tensors)
        write_json(folder / "config.json", config)
        save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


def build(name: str) -> None:
    from conversion.gemma import Gemma4Model

    settings, before, after = FIXTURES[name]
    folder = fresh_folder(name)
    write_model(name, json.loads(json.dumps(settings)), folder)
    write_tokenizer(folder)
    rewrite(folder, before)
    write_expected(folder, folder.parent / "expected.json")
    rewrite(folder, after)
    with mock.patch.object(Gemma4Model, "set_vocab", Gemma4Model._set_vocab_gpt2):
        convert(folder, folder.parent / "model.gguf", "bf16")


if __name__ == "__main__":
    for chosen in choose(__doc__, list(FIXTURES)):
        build(chosen)
