#!/usr/bin/env python3
"""Writes Q4_K_M files with published models' shapes and random weights, for race.py.

llama-quantize chooses each tensor's type, and its blocks are drawn from noise that ggml quantised.
setup_peer.sh runs this in its Python.
"""

import ctypes
import re
import subprocess
from dataclasses import dataclass
from functools import cache
from math import prod
from pathlib import Path
from typing import Any

import gguf
import numpy as np

import harness

Shapes = dict[str, tuple[int, ...]]
Types = gguf.GGMLQuantizationType


@dataclass(frozen=True)
class Model:
    architecture: str
    vocabulary: int
    layers: int
    hidden: int
    inner: int
    heads: int
    key_heads: int
    head_size: int
    experts: int = 0

    @property
    def is_hybrid(self) -> bool:
        return self.architecture == "qwen35"


MODELS = {
    "Qwen3-0.6B": Model("qwen3", 151_936, 28, 1024, 3072, 16, 8, 128),
    "Qwen3.5-0.8B": Model("qwen35", 248_320, 24, 1024, 3584, 8, 2, 256),
    # Seven of Qwen3-30B-A3B's 48 layers.
    "Qwen3-MoE": Model("qwen3moe", 151_936, 7, 2048, 768, 32, 4, 128, experts=128),
}
DELTA_HEADS, DELTA_SIZE, TAPS, ATTENTION_INTERVAL = 16, 128, 4, 4


def layer_shapes(model: Model, index: int) -> Shapes:
    hidden, inner, size = model.hidden, model.inner, model.head_size
    stack, suffix = ((model.experts,), "_exps") if model.experts else ((), "")
    shapes: Shapes = {
        "attn_norm": (hidden,),
        "post_attention_norm" if model.is_hybrid else "ffn_norm": (hidden,),
        f"ffn_gate{suffix}": (*stack, inner, hidden),
        f"ffn_up{suffix}": (*stack, inner, hidden),
        f"ffn_down{suffix}": (*stack, hidden, inner),
    }
    if model.experts:
        shapes["ffn_gate_inp"] = (model.experts, hidden)
    if model.is_hybrid and (index + 1) % ATTENTION_INTERVAL:
        width = DELTA_HEADS * DELTA_SIZE
        return shapes | {
            "attn_qkv": (3 * width, hidden),
            "attn_gate": (width, hidden),
            "ssm_conv1d": (3 * width, TAPS),
            "ssm_alpha": (DELTA_HEADS, hidden),
            "ssm_beta": (DELTA_HEADS, hidden),
            "ssm_dt": (DELTA_HEADS,),
            "ssm_a": (DELTA_HEADS,),
            "ssm_norm": (DELTA_SIZE,),
            "ssm_out": (hidden, width),
        }
    return shapes | {
        "attn_q": (model.heads * size * (2 if model.is_hybrid else 1), hidden),
        "attn_k": (model.key_heads * size, hidden),
        "attn_v": (model.key_heads * size, hidden),
        "attn_q_norm": (size,),
        "attn_k_norm": (size,),
        "attn_output": (hidden, model.heads * size),
    }


def tensor_shapes(model: Model) -> Shapes:
    table = (model.vocabulary, model.hidden)
    shapes: Shapes = {"token_embd.weight": table, "output_norm.weight": (model.hidden,)}
    if model.experts:
        shapes["output.weight"] = table
    for index in range(model.layers):
        for name, shape in layer_shapes(model, index).items():
            suffix = {"ssm_a": "", "ssm_dt": ".bias"}.get(name, ".weight")
            shapes[f"blk.{index}.{name}{suffix}"] = shape
    return shapes


@cache
def vocabulary() -> dict[str, Any]:
    source = next(harness.PEER_HOME.glob("llama_cpp_python-*/vendor/llama.cpp"))
    fields = gguf.GGUFReader(source / "models/ggml-vocab-qwen2.gguf").fields
    names = ["tokens", "token_type", "merges", "eos_token_id"]
    return {name: fields[f"tokenizer.ggml.{name}"].contents() for name in names}


def add_settings(writer: Any, model: Model) -> None:
    writer.add_block_count(model.layers)
    writer.add_context_length(32_768)
    writer.add_embedding_length(model.hidden)
    writer.add_feed_forward_length(model.inner)
    writer.add_head_count(model.heads)
    writer.add_head_count_kv(model.key_heads)
    writer.add_key_length(model.head_size)
    writer.add_value_length(model.head_size)
    writer.add_rope_freq_base(1e6)
    writer.add_layer_norm_rms_eps(1e-6)
    if model.experts:
        writer.add_expert_count(model.experts)
        writer.add_expert_used_count(8)
        writer.add_expert_feed_forward_length(model.inner)
    if model.is_hybrid:
        writer.add_rope_dimension_count(model.head_size // 4)
        writer.add_rope_dimension_sections([11, 11, 10, 0])
        writer.add_ssm_conv_kernel(TAPS)
        writer.add_ssm_state_size(DELTA_SIZE)
        writer.add_ssm_group_count(DELTA_HEADS)
        writer.add_ssm_time_step_rank(DELTA_HEADS)
        writer.add_ssm_inner_size(DELTA_HEADS * DELTA_SIZE)
        writer.add_uint32("qwen35.full_attention_interval", ATTENTION_INTERVAL)
    known = vocabulary()
    extra = [f"<extra{index}>" for index in range(len(known["tokens"]), model.vocabulary)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list(known["tokens"] + extra)
    writer.add_token_types(known["token_type"] + [gguf.TokenType.NORMAL.value] * len(extra))
    writer.add_token_merges(known["merges"])
    writer.add_eos_token_id(known["eos_token_id"])


def write_header(path: Path, model: Model, types: dict[str, Any]) -> Any:
    writer = gguf.GGUFWriter(path, model.architecture)
    add_settings(writer, model)
    for name, shape in tensor_shapes(model).items():
        size = prod(gguf.quant_shape_to_byte_shape(shape, types[name]))
        writer.add_tensor_info(name, shape, np.dtype(np.float32), size, types[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    return writer


def chosen_types(path: Path, model: Model) -> dict[str, Any]:
    """Asks llama-quantize about a float file that is one hole after its header."""
    shapes = tensor_shapes(model)
    types = dict.fromkeys(shapes, Types.F32)
    writer = write_header(path, model, types)
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("r+b") as file:
        file.truncate(path.stat().st_size + sum(4 * prod(shape) + 64 for shape in shapes.values()))
    command = [str(harness.installed("build/bin/llama-quantize")), "--dry-run", str(path), "Q4_K_M"]
    plan = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    found = re.findall(r"\] +(\S+) +- \[.*->.*\((\w+)\)", plan)
    if not found:
        raise OSError(f"llama-quantize named no types:\n{plan[-2000:]}")
    return types | {name: Types[kind.upper()] for name, kind in found}


@cache
def noise_blocks(kind: Any, deviation: float) -> Any:
    values = np.random.default_rng(0).normal(0, deviation, 1 << 20).astype(np.float32)
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.empty((values.size // block_values, block_bytes), np.uint8)
    ggml = ctypes.CDLL(str(next(harness.installed("build/bin").glob("libggml-base.*"))))
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (values, blocks)]
    sizes = map(ctypes.c_int64, (0, 1, values.size))
    ggml.ggml_quantize_chunk(kind.value, *pointers, *sizes, None)
    return blocks


def make(path: Path, model: Model) -> None:
    partial, rng = path.with_suffix(".partial"), np.random.default_rng(1)
    types = chosen_types(partial, model)
    writer = write_header(partial, model, types)
    writer.write_ti_data_to_file()
    for name, shape in tensor_shapes(model).items():
        if len(shape) == 1:
            writer.write_tensor_data(np.full(shape, -1 if name.endswith("_a") else 1, np.float32))
            continue
        # Large embeddings keep tokens apart, so that they choose different experts.
        blocks = noise_blocks(types[name], 1 if model.experts and "embd" in name else 0.02)
        count = prod(shape) // gguf.GGML_QUANT_SIZES[types[name]][0]
        writer.write_tensor_data(blocks[rng.integers(len(blocks), size=count)])
    writer.close()
    partial.rename(path)


if __name__ == "__main__":
    for label, described in MODELS.items():
        if not (target := harness.installed("gguf") / f"{label}-Q4_K_M.gguf").exists():
            make(target, described)
