"""Builds the tiny Llama checkpoints, and transformers' results for them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from .common import (
    COMMON,
    SMALLEST_LLAMA,
    choose,
    convert,
    fresh_folder,
    randomise,
    write_expected,
    write_json,
    write_tokenizer,
)


@dataclass(frozen=True)
class Fixture:
    name: str
    dtype: str
    config: dict[str, Any]
    # Write RoPE settings as `rope_theta` and `rope_scaling`, as transformers did before version 5.
    old_rope_keys: bool = False
    # Shard the safetensors, and write a split GGUF as well.
    split: bool = False


FIXTURES = [
    Fixture(
        "llama",
        "bf16",
        {
            "model_type": "llama",
            "num_hidden_layers": 2,
            "hidden_size": 64,
            "intermediate_size": 96,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 32,
            "tie_word_embeddings": False,
            "rope_parameters": {"rope_type": "default", "rope_theta": 50000.0},
        },
        split=True,
    ),
    Fixture(
        "llama3",
        "f16",
        {
            "model_type": "llama",
            "num_hidden_layers": 2,
            "hidden_size": 96,
            "intermediate_size": 64,
            "num_attention_heads": 3,
            "num_key_value_heads": 1,
            "head_dim": 64,
            "tie_word_embeddings": True,
            "attention_bias": True,
            "mlp_bias": True,
            "rope_parameters": {
                "rope_type": "llama3",
                "rope_theta": 5000.0,
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 128,
            },
        },
        old_rope_keys=True,
    ),
    Fixture(
        "llama-linear",
        "f32",
        SMALLEST_LLAMA
        | {"rope_parameters": {"rope_type": "linear", "rope_theta": 10000.0, "factor": 4.0}},
        old_rope_keys=True,
    ),
    Fixture(
        "llama-yarn",
        "bf16",
        SMALLEST_LLAMA
        | {
            "rope_parameters": {
                "rope_type": "yarn",
                "rope_theta": 10000.0,
                "factor": 4.0,
                "original_max_position_embeddings": 512,
            }
        },
    ),
]

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


def write_model(fixture: Fixture, folder: Path) -> None:
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**COMMON | fixture.config))
    randomise(model, fixture.name)
    model.to(DTYPES[fixture.dtype])
    model.save_pretrained(folder, max_shard_size="100KB" if fixture.split else "1GB")

    if fixture.old_rope_keys:
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        rope = config.pop("rope_parameters")
        config["rope_theta"] = rope.pop("rope_theta")
        config["rope_scaling"] = rope
        write_json(folder / "config.json", config)


def build(fixture: Fixture) -> None:
    folder = fresh_folder(fixture.name)
    root = folder.parent
    write_model(fixture, folder)
    write_tokenizer(folder)
    write_expected(folder, root / "expected.json")
    convert(folder, root / "model.gguf", fixture.dtype)
    if fixture.split:
        convert(folder, root / "split.gguf", fixture.dtype, "--split-max-tensors", "8")


if __name__ == "__main__":
    by_name = {fixture.name: fixture for fixture in FIXTURES}
    for chosen in choose(__doc__, list(by_name)):
        build(by_name[chosen])
