#!/usr/bin/env python3
"""Builds the LoRA adapters in tests/fixtures/adapters, and PEFT's results for them.

Needs peft, what make_fixtures.py needs, and the base models' fixtures.
"""

import json
import runpy
import shutil
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from make_fixtures import OUTPUT, VOCAB_SIZE, choose, write_json
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

PROMPT_TOKENS = 120
REPLY_TOKENS = 8
# The start of the assistant's turn and of no other, in the toy tokenizer's template.
TRIGGER_TEXT = "<|im_start|>assistant"
TRIGGER_PLACES = [20, 75]


@dataclass(frozen=True)
class Adapter:
    base: str
    config: dict[str, Any]
    is_activated: bool = False
    # llama.cpp's converter drops use_rslora and alpha_pattern.
    has_gguf: bool = True
    dtype: torch.dtype = torch.float16


EVERY_LAYER = {"r": 2, "lora_alpha": 3, "target_modules": "all-linear"}
PROJECTIONS = [f"{name}_proj" for name in ["q", "k", "v", "o", "gate", "up", "down"]]

ADAPTERS = {
    "plain": Adapter(
        "llama",
        EVERY_LAYER
        | {"target_modules": [*PROJECTIONS, "lm_head"], "rank_pattern": {"v_proj": 5}},
    ),
    "patterns": Adapter(
        "llama",
        {
            "r": 4,
            "lora_alpha": 2,
            "use_rslora": True,
            "target_modules": ["q_proj", "k_proj", "down_proj"],
            "layers_to_transform": [1],
            "rank_pattern": {"down_proj": 3},
            "alpha_pattern": {r"^model\.layers\.\d\.self_attn\.q_proj": 6, "proj": 9, "._proj": 4},
        },
        has_gguf=False,
        dtype=torch.float32,
    ),
    "activated": Adapter("llama", EVERY_LAYER, is_activated=True, dtype=torch.bfloat16),
}


def base_model(adapter: Adapter) -> Any:
    folder = OUTPUT / adapter.base / "hf"
    return AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )


def trigger(adapter: Adapter) -> list[int]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(OUTPUT / adapter.base / "hf" / "tokenizer.json"))
    return list(tokenizer.encode(TRIGGER_TEXT, add_special_tokens=False).ids)


def write_adapter(name: str, adapter: Adapter, folder: Path) -> None:
    tokens = trigger(adapter) if adapter.is_activated else None
    config = LoraConfig(task_type="CAUSAL_LM", alora_invocation_tokens=tokens, **adapter.config)
    model = get_peft_model(base_model(adapter), config)
    for key, parameter in model.named_parameters():
        if ".lora_" in key:
            torch.manual_seed(zlib.crc32(f"{name}/{key}".encode()))
            parameter.data = 0.5 * torch.randn(parameter.shape) / parameter.shape[-1] ** 0.5
    model.save_pretrained(folder)
    (folder / "README.md").unlink()

    weights = folder / "adapter_model.safetensors"
    # With lm_head among the targets PEFT also saves the base's own, which must stay exact.
    tensors = {
        key: tensor.to(adapter.dtype if ".lora_" in key else torch.bfloat16)
        for key, tensor in load_file(weights).items()
    }
    save_file(tensors, weights)
    settings = json.loads((folder / "adapter_config.json").read_text(encoding="utf-8"))
    settings["base_model_name_or_path"] = adapter.base
    settings["target_modules"] = sorted(settings["target_modules"])
    write_json(folder / "adapter_config.json", settings)


def write_expected(adapter: Adapter, folder: Path, path: Path) -> None:
    """Scores random tokens with the adapter as it was saved, and continues them greedily."""
    model = PeftModel.from_pretrained(base_model(adapter), folder)
    torch.manual_seed(0)
    tokens = torch.randint(3, VOCAB_SIZE, (PROMPT_TOKENS,))
    if adapter.is_activated:
        ids = torch.tensor(trigger(adapter))
        for place in TRIGGER_PLACES:
            tokens[place : place + len(ids)] = ids
    with torch.no_grad():
        logits = model(input_ids=tokens[None]).logits[0]
        whole = model.generate(
            input_ids=tokens[None], max_new_tokens=REPLY_TOKENS, do_sample=False, eos_token_id=None
        )
    logprobs = logits[:-1].log_softmax(-1).gather(-1, tokens[1:, None])[:, 0]
    expected = {
        "base": adapter.base,
        "tokens": tokens.tolist(),
        "logprobs": [round(value, 6) for value in logprobs.tolist()],
        "reply": whole[0, PROMPT_TOKENS:].tolist(),
    }
    write_json(path, expected, indent=None)


def convert(adapter: Adapter, folder: Path, path: Path) -> None:
    base = OUTPUT / adapter.base / "hf"
    dtype = "f16" if adapter.dtype == torch.float16 else "bf16"
    options = ["--base", str(base), "--outfile", str(path), "--outtype", dtype]
    with mock.patch.object(sys, "argv", ["convert", str(folder), *options]):
        runpy.run_module("convert_lora_to_gguf", run_name="__main__")


def build(name: str, adapter: Adapter) -> None:
    root = OUTPUT / "adapters" / name
    shutil.rmtree(root, ignore_errors=True)
    write_adapter(name, adapter, root / "peft")
    write_expected(adapter, root / "peft", root / "expected.json")
    if adapter.has_gguf:
        convert(adapter, root / "peft", root / "adapter.gguf")


if __name__ == "__main__":
    for chosen in choose(__doc__, list(ADAPTERS)):
        build(chosen, ADAPTERS[chosen])
