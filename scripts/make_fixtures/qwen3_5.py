"""Builds the tiny Qwen 3.5 checkpoints, and the references' results for them.

transformers scores the model. It has no next-token (MTP) head, so llama.cpp scores that. Needs a C
compiler, and the llama.cpp that setup_peer.sh builds.
"""

import copy
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from accuracy import LlamaCpp
from harness import installed

from . import common

# The last rows of the prompt take the head's own state, as drafts do.
CHAINED_ROWS = 8

TEXT: dict[str, Any] = common.COMMON | {
    "hidden_size": 32,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    # Two groups of three, so that the GGUF converter's reordering is not its own inverse.
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    # With any other, llama.cpp's DeltaNet differs from transformers', which always uses this.
    "rms_norm_eps": 1e-6,
    "attn_output_gate": True,
    "mtp_num_hidden_layers": 1,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 5000.0,
        "partial_rotary_factor": 0.25,
        "mrope_interleaved": True,
        "mrope_section": [2, 1, 1],
    },
}
DENSE = TEXT | {"model_type": "qwen3_5_text", "intermediate_size": 64}
TWO_LAYERS = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}


@dataclass(frozen=True)
class Fixture:
    name: str
    text: dict[str, Any]
    is_multimodal: bool = False
    # Model and head both learn the tokenizer's text, so that most drafts of it are right.
    training_steps: int = 0


FIXTURES = [
    Fixture("qwen3_5", DENSE | {"tie_word_embeddings": True}, is_multimodal=True),
    Fixture(
        "qwen3_5-moe",
        TEXT
        | TWO_LAYERS
        | {
            "model_type": "qwen3_5_moe_text",
            "num_experts": 4,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 32,
            "shared_expert_intermediate_size": 64,
        },
    ),
    Fixture(
        "qwen3_5-options",
        DENSE
        | {
            "num_hidden_layers": 2,
            "layer_types": ["full_attention", "linear_attention"],
            "attention_bias": True,
            "rms_norm_eps": common.COMMON["rms_norm_eps"],
            "linear_conv_kernel_dim": 3,
            "linear_num_value_heads": 2,
            "linear_value_head_dim": 48,
            "mtp_num_hidden_layers": 0,
            "rope_parameters": TEXT["rope_parameters"]
            | {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512},
        },
    ),
    Fixture(
        "qwen3_5-trained", DENSE | TWO_LAYERS | {"tie_word_embeddings": True}, training_steps=60
    ),
]


class Head(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """The `mtp.*` weights, in transformers' own layers."""

    def __init__(self, decoder: Any) -> None:
        super().__init__()
        width = decoder.config.hidden_size
        self.fc = torch.nn.Linear(2 * width, width, bias=False)
        self.pre_fc_norm_embedding = copy.deepcopy(decoder.norm)
        self.pre_fc_norm_hidden = copy.deepcopy(decoder.norm)
        self.layers = torch.nn.ModuleList([copy.deepcopy(decoder.layers[-1])])
        self.norm = copy.deepcopy(decoder.norm)

    def forward(self, decoder: Any, tokens: torch.Tensor, states: torch.Tensor) -> Any:
        embedded = self.pre_fc_norm_embedding(decoder.embed_tokens(tokens))
        before = self.pre_fc_norm_hidden(torch.nn.functional.pad(states, (0, 0, 1, -1)))
        rows = self.fc(torch.cat([embedded, before], -1))
        count = tokens.shape[1]
        angles = decoder.rotary_emb(rows, torch.arange(count)[None, None])
        mask = torch.full((1, 1, count, count), -torch.inf).triu(1)
        return self.norm(self.layers[0](rows, angles, attention_mask=mask))

    def tensors(self) -> dict[str, torch.Tensor]:
        """As published heads store them: with a tensor for each expert."""
        tensors = {}
        for name, tensor in self.state_dict().items():
            module, _, kind = name.rpartition(".")
            if not module.endswith(".experts"):
                tensors[name] = tensor
                continue
            parts = ["gate_proj", "up_proj"] if kind == "gate_up_proj" else [kind]
            for index, expert in enumerate(tensor):
                for part, matrix in zip(parts, expert.chunk(len(parts)), strict=True):
                    tensors[f"{module}.{index}.{part}.weight"] = matrix
        return {f"mtp.{name}": tensor.to(torch.bfloat16) for name, tensor in tensors.items()}


def randomise(module: torch.nn.Module, seed: str) -> None:
    common.randomise(module, seed)
    for name, parameter in module.named_parameters():
        torch.manual_seed(zlib.crc32(f"{seed}/{name}".encode()))
        if name.endswith("A_log"):
            # Some heads forget within a token, and some remember the whole prompt.
            parameter.data = torch.linspace(-5, 0.5, len(parameter))[torch.randperm(len(parameter))]
        elif "norm" in name and "linear_attn" not in name:
            # These norms add one to their weights.
            parameter.data -= 1


def train(model: Any, head: Head, folder: Path, steps: int) -> None:
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(common.TRAINING_TEXT).ids
    tokens = torch.tensor([ids])
    optimiser = torch.optim.Adam([*model.parameters(), *head.parameters()], lr=0.01)
    for _ in range(steps):
        states = model.model(tokens, use_cache=False).last_hidden_state
        logits = model.lm_head(torch.cat([states, head(model.model, tokens, states)]))
        loss = torch.nn.functional.cross_entropy(logits[:, :-1].mT, tokens[:, 1:].expand(2, -1))
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()


def write_model(fixture: Fixture, folder: Path) -> None:
    text = copy.deepcopy(fixture.text)
    if fixture.is_multimodal:
        tied = text["tie_word_embeddings"]
        config = AutoConfig.for_model(
            "qwen3_5",
            text_config=text,
            vision_config=common.SMALLEST_QWEN_TOWER,
            tie_word_embeddings=tied,
        )
        model = AutoModelForImageTextToText.from_config(config)
    else:
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**text))
    head = Head(model.get_decoder())
    randomise(model, fixture.name)
    randomise(head, f"{fixture.name}/mtp")
    if fixture.training_steps:
        train(model, head, folder, fixture.training_steps)
    # Published checkpoints keep each layer's experts in two tensors.
    model.to(torch.bfloat16).save_pretrained(folder, save_original_format=False)
    if text["mtp_num_hidden_layers"]:
        tensors = load_file(folder / "model.safetensors") | head.tensors()
        tensors = {name: tensor.clone() for name, tensor in tensors.items()}
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def write_head_scores(folder: Path, path: Path) -> None:
    """Has llama.cpp score random tokens with the head, in float32."""
    tokens = common.random_tokens()
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch) / "model.gguf"
        common.convert(folder, model, "f32")
        arguments = [str(model), str(len(tokens)), str(CHAINED_ROWS)]
        output = LlamaCpp(installed("build")).run("llama_head_scores", arguments, tokens.tolist())
    logits = torch.tensor([float(value) for value in output.split()]).view(len(tokens), -1)
    expected = common.scores(tokens, logits) | {"chained": CHAINED_ROWS}
    common.write_json(path, expected, indent=None)


def build(fixture: Fixture) -> None:
    folder = common.fresh_folder(fixture.name)
    folder.mkdir(parents=True)
    common.write_tokenizer(folder)
    write_model(fixture, folder)
    common.write_expected(folder, folder.parent / "expected.json")
    has_head = fixture.text["mtp_num_hidden_layers"] > 0
    # The converter's --no-mtp would last for the rest of the process.
    with mock.patch("conversion.base.ModelBase.no_mtp", not has_head):
        common.convert(folder, folder.parent / "model.gguf", "bf16")
    if has_head:
        write_head_scores(folder, folder.parent / "expected-head.json")


if __name__ == "__main__":
    by_name = {fixture.name: fixture for fixture in FIXTURES}
    for chosen in common.choose(__doc__, list(by_name)):
        build(by_name[chosen])
