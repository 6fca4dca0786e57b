"""Builds the LoRA adapters, and PEFT's results for them.

Needs peft, and the base models' fixtures.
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
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

from .common import OUTPUT, VOCAB_SIZE, choose, logprobs, rounded, write_json

PROMPT_TOKENS = 120
REPLY_TOKENS = 8
ENCODED_TOKENS = 6
# The start of the assistant's turn and of no other, in the toy tokenizer's template.
TRIGGER_TEXT = "<|im_start|>assistant"
TRIGGER_PLACES = [20, 75]


@dataclass(frozen=True)
class Adapter:
    base: str
    config: dict[str, Any]
    is_activated: bool = False
    # llama.cpp's converter drops use_rslora and alpha_pattern, and makes no adapter of Mistral 3's.
    has_gguf: bool = True
    dtype: torch.dtype = torch.float16


EVERY_LAYER = {"r": 2, "lora_alpha": 3, "target_modules": "all-linear"}
PROJECTIONS = [f"{name}_proj" for name in ["q", "k", "v", "o", "gate", "up", "down"]]

ADAPTERS = {
    "plain": Adapter(
        "llama",
        EVERY_LAYER | {"target_modules": [*PROJECTIONS, "lm_head"], "rank_pattern": {"v_proj": 5}},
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
    "fused": Adapter("phi3", EVERY_LAYER),
    "multimodal": Adapter(
        "mistral3", EVERY_LAYER | {"target_modules": PROJECTIONS[:4]}, has_gguf=False
    ),
    "hybrid": Adapter("qwen3_5", EVERY_LAYER, is_activated=True),
    "hybrid-experts": Adapter(
        "qwen3_5-moe",
        EVERY_LAYER
        | {"target_modules": r".*(_attn\.(in_proj_[za]|q_proj)|shared_expert[._].*(proj|gate))"},
    ),
    "windows": Adapter(
        "gemma4", EVERY_LAYER | {"target_modules": r".*language_model.*(_proj|gate|projection)"}
    ),
    "encoder": Adapter(
        "bert", EVERY_LAYER | {"target_modules": ["query", "value", "output.dense"]}
    ),
}


def base_model(adapter: Adapter) -> Any:
    folder = OUTPUT / adapter.base / "hf"
    kind = getattr(transformers, transformers.AutoConfig.from_pretrained(folder).architectures[0])
    return kind.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")


def trigger(adapter: Adapter) -> list[int]:
    tokenizer = Tokenizer.from_file(str(OUTPUT / adapter.base / "hf" / "tokenizer.json"))
    return list(tokenizer.encode(TRIGGER_TEXT, add_special_tokens=False).ids)


def write_adapter(name: str, adapter: Adapter, folder: Path) -> None:
    tokens = trigger(adapter) if adapter.is_activated else None
    base = base_model(adapter)
    task = "CAUSAL_LM" if base.can_generate() else "FEATURE_EXTRACTION"
    config = LoraConfig(task_type=task, alora_invocation_tokens=tokens, **adapter.config)
    model = get_peft_model(base, config)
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
    if isinstance(settings["target_modules"], list):
        settings["target_modules"].sort()
    write_json(folder / "adapter_config.json", settings)


def encode(model: Any) -> dict[str, Any]:
    tokens = torch.randint(model.config.vocab_size, (ENCODED_TOKENS,))
    states = model(input_ids=tokens[None]).last_hidden_state
    return {"tokens": tokens.tolist(), "states": rounded(states)}


def score_and_continue(adapter: Adapter, model: Any) -> dict[str, Any]:
    tokens = torch.randint(3, VOCAB_SIZE, (PROMPT_TOKENS,))
    if adapter.is_activated:
        ids = torch.tensor(trigger(adapter))
        for place in TRIGGER_PLACES:
            tokens[place : place + len(ids)] = ids
    scores = logprobs(tokens, model(input_ids=tokens[None]).logits[0])
    whole = model.generate(
        input_ids=tokens[None], max_new_tokens=REPLY_TOKENS, do_sample=False, eos_token_id=None
    )
    reply = whole[0, PROMPT_TOKENS:].tolist()
    return {"tokens": tokens.tolist(), "logprobs": rounded(scores), "reply": reply}


def write_expected(adapter: Adapter, folder: Path, path: Path) -> None:
    """Runs random tokens through the adapter as it was saved, in float32."""
    model = PeftModel.from_pretrained(base_model(adapter), folder)
    torch.manual_seed(0)
    with torch.no_grad():
        results = score_and_continue(adapter, model) if model.can_generate() else encode(model)
    write_json(path, {"base": adapter.base} | results, indent=None)


def convert(adapter: Adapter, folder: Path, path: Path) -> None:
    from conversion.base import TextModel

    base = OUTPUT / adapter.base / "hf"
    dtype = "f16" if adapter.dtype == torch.float16 else "bf16"
    options = ["--base", str(base), "--outfile", str(path), "--outtype", dtype]
    with (
        mock.patch.object(TextModel, "get_vocab_base_pre", return_value="smollm"),
        mock.patch.object(sys, "argv", ["convert", str(folder), *options]),
    ):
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
