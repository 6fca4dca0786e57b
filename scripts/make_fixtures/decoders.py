"""Builds the tiny Mistral, Qwen, Phi and ERNIE checkpoints.

It also shows that each fixture would reveal a mistake: undoing any of its `options` must move
transformers' own results by far more than the tests allow.
"""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from safetensors.torch import load_file, save_file
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForSequenceClassification,
)

from .common import (
    COMMON,
    SMALLEST_QWEN_TOWER,
    VOCAB_SIZE,
    choose,
    convert,
    fresh_folder,
    randomise,
    score,
    write_json,
    write_tokenizer,
)

# Ten times the tests' tolerance.
NOTICEABLE = 0.02


@dataclass(frozen=True)
class Fixture:
    config: dict[str, Any]
    # Other values for settings, each of which must change the results.
    options: list[dict[str, Any]] = field(default_factory=list)
    # False where the converter drops a setting that the fixture is about.
    gguf: bool = True
    # Save it inside this kind of model, with a vision tower.
    wrapper: str | None = None
    # Save tensors as transformers holds them, rather than under their published names.
    native: bool = False


SMALL = {
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "tie_word_embeddings": True,
    "rope_parameters": {"rope_type": "default", "rope_theta": 3000.0},
}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 1000.0,
    "factor": 16.0,
    "original_max_position_embeddings": 128,
    "beta_fast": 16.0,
    "beta_slow": 1.0,
}
GROWING = YARN | {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3}
EXPERTS = {
    "model_type": "qwen3_moe",
    "num_experts": 6,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
}
# The converter takes no notice of `head_dim` in Phi.
PHI = {"model_type": "phi3", "hidden_size": 64, "intermediate_size": 32}
LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 3000.0,
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.1, 1.2, 1.4, 1.7, 2.0],
    "long_factor": [1.2, 2.0, 3.0, 5.0, 9.0, 16.0],
}
VISION = {
    "model_type": "pixtral",
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "head_dim": 8,
    "image_size": 8,
    "patch_size": 2,
}
QWEN_VISION = SMALLEST_QWEN_TOWER | {"deepstack_visual_indexes": [0]}

FIXTURES = {
    "mistral": Fixture({"model_type": "mistral", "sliding_window": None}),
    "mistral-window": Fixture(
        {"model_type": "mistral", "sliding_window": 40}, [{"sliding_window": 41}], gguf=False
    ),
    "ministral": Fixture(
        {
            "model_type": "ministral",
            "sliding_window": 40,
            "layer_types": ["sliding_attention", "full_attention"],
        },
        [{"layer_types": ["sliding_attention"] * 2}],
        gguf=False,
    ),
    "ministral3": Fixture(
        {"model_type": "ministral3", "rope_parameters": GROWING, "tie_word_embeddings": False},
        [
            {"rope_parameters": GROWING | {"llama_4_scaling_beta": 0.0}},
            {"rope_parameters": GROWING | {"mscale_all_dim": 0.0}},
        ],
        wrapper="mistral3",
    ),
    "mistral3": Fixture(
        {"model_type": "mistral", "sliding_window": None}, wrapper="mistral3", native=True
    ),
    "qwen2": Fixture({"model_type": "qwen2", "rope_parameters": YARN}),
    "qwen2-window": Fixture(
        {
            "model_type": "qwen2",
            "use_sliding_window": True,
            "sliding_window": 40,
            "max_window_layers": 1,
        },
        [{"layer_types": ["full_attention"] * 2}, {"layer_types": ["sliding_attention"] * 2}],
        gguf=False,
    ),
    "qwen3": Fixture({"model_type": "qwen3", "attention_bias": True, "tie_word_embeddings": False}),
    "qwen3_moe": Fixture(
        EXPERTS | {"norm_topk_prob": True},
        [{"norm_topk_prob": False}, {"num_experts_per_tok": 3}],
    ),
    "qwen3_moe-options": Fixture(
        EXPERTS
        | {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3]}
        | {"use_sliding_window": True, "sliding_window": 40},
        [{"norm_topk_prob": True}, {"sliding_window": 41}],
        gguf=False,
        native=True,
    ),
    "qwen3_vl_moe": Fixture(
        EXPERTS | {"model_type": "qwen3_vl_moe_text", "moe_intermediate_size": 48},
        wrapper="qwen3_vl_moe",
        native=True,
    ),
    "phi3": Fixture(
        PHI | {"sliding_window": 40, "tie_word_embeddings": False}, [{"sliding_window": 41}]
    ),
    "phi3-long": Fixture(
        PHI | {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 128},
        [
            {"rope_parameters": LONG_ROPE | {"long_factor": LONG_ROPE["short_factor"]}},
            {"rope_parameters": LONG_ROPE | {"attention_factor": 1.0}},
        ],
    ),
    "ernie4_5": Fixture({"model_type": "ernie4_5", "use_bias": True}),
}


def make(fixture: Fixture, changes: dict[str, Any]) -> Any:
    # transformers writes into the settings that it is given.
    settings = json.loads(json.dumps(COMMON | SMALL | fixture.config | changes))
    kind: Any = AutoModelForCausalLM
    if fixture.wrapper:
        kind = AutoModelForImageTextToText
        settings = {
            "model_type": fixture.wrapper,
            "text_config": settings,
            "vision_config": dict(VISION if fixture.wrapper == "mistral3" else QWEN_VISION),
            "tie_word_embeddings": settings["tie_word_embeddings"],
        }
    return kind.from_config(AutoConfig.for_model(**settings), attn_implementation="eager").eval()


def transpose_experts(path: Path) -> None:
    """Lays them out as the published Qwen3-VL files do."""
    tensors = load_file(path)
    for name in [name for name in tensors if ".experts." in name]:
        tensors[name] = tensors[name].transpose(1, 2).contiguous()
    save_file(tensors, path, metadata={"format": "pt"})


def save(model: Any, name: str, folder: Path, native: bool) -> Any:
    """Saves random weights, and gives the model as transformers reads them back."""
    randomise(model, name)
    model.to(torch.bfloat16).save_pretrained(folder, save_original_format=not native)
    if model.config.model_type == "qwen3_vl_moe":
        transpose_experts(folder / "model.safetensors")
    write_tokenizer(folder)
    return type(model).from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")


def convert_with_toy_tokenizer(folder: Path) -> None:
    from conversion.base import TextModel
    from conversion.ernie import Ernie4_5Model
    from conversion.phi import Phi3MiniModel

    with (
        mock.patch.object(Ernie4_5Model, "set_vocab", TextModel._set_vocab_gpt2),
        mock.patch.object(Phi3MiniModel, "set_vocab", TextModel._set_vocab_gpt2),
    ):
        convert(folder, folder.parent / "model.gguf", "bf16")


def build(name: str) -> None:
    fixture, folder = FIXTURES[name], fresh_folder(name)
    model = save(make(fixture, {}), name, folder, fixture.native)
    expected = score(model)
    write_json(folder.parent / "expected.json", expected, indent=None)
    # transformers chooses LongRoPE's factors by the length of the input.
    if short := fixture.config.get("original_max_position_embeddings"):
        write_json(folder.parent / "short.json", score(model, short), indent=None)
    for changes in fixture.options:
        other = make(fixture, changes)
        other.load_state_dict(model.state_dict())
        moved = torch.tensor(score(other)["logprobs"]) - torch.tensor(expected["logprobs"])
        if moved.abs().mean() < NOTICEABLE:
            sys.exit(f"{name} would hide {changes}, which moves it by {moved.abs().mean()}")
    if fixture.gguf:
        convert_with_toy_tokenizer(folder)


def build_classifier(name: str) -> None:
    folder = fresh_folder(name)
    config = AutoConfig.for_model(**COMMON | SMALL | {"model_type": "qwen3", "num_labels": 3})
    model = save(AutoModelForSequenceClassification.from_config(config), name, folder, False)
    tokens = list(range(5, VOCAB_SIZE, 7))
    with torch.inference_mode():
        output = model(torch.tensor([tokens])).logits[0].tolist()
    write_json(folder.parent / "expected.json", [{"tokens": tokens, "output": output}], indent=None)


if __name__ == "__main__":
    for chosen in choose(__doc__, [*FIXTURES, "qwen3-reward"]):
        (build if chosen in FIXTURES else build_classifier)(chosen)
