#!/usr/bin/env python3
"""Builds the tiny random checkpoints in tests/fixtures, and transformers' results for them.

Needs torch, transformers and sentencepiece, and llama.cpp's source for its GGUF converter.
To cover another family, add a row to FIXTURES.
"""

import argparse
import json
import shutil
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM

OUTPUT = Path(__file__).resolve().parent.parent / "tests" / "fixtures"
VOCAB_SIZE = 320
PROMPT_TOKENS = 300
CONTROL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
TRAINING_TEXT = """Hello, world! The mill stands on the river, and the water turns the wheel.
The wheel turns the stones, and the stones grind the grain that the farmers bring in the morning.
The user asks a question, the system sets the rules, and the assistant writes the answer."""


@dataclass(frozen=True)
class Fixture:
    name: str
    dtype: str
    config: dict[str, Any]
    # Write RoPE settings as `rope_theta` and `rope_scaling`, as transformers did before version 5.
    old_rope_keys: bool = False
    # Shard the safetensors, and write a split GGUF as well.
    split: bool = False


COMMON = {
    "vocab_size": VOCAB_SIZE,
    "max_position_embeddings": 2048,
    # Large enough that a loader which ignores it gets other logits.
    "rms_norm_eps": 0.01,
    "pad_token_id": None,
    "bos_token_id": CONTROL_TOKENS.index("<|im_start|>"),
    "eos_token_id": CONTROL_TOKENS.index("<|im_end|>"),
}

SMALLEST_LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 1,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "tie_word_embeddings": True,
}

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

# A matrix with gain 1 keeps its input's size. These make attention and logits far from uniform.
GAINS = {"q_proj": 1.5, "k_proj": 1.5, "embed_tokens": 2.5, "lm_head": 2.5}


def write_json(path: Path, value: object, indent: int | None = 2) -> None:
    text = json.dumps(value, indent=indent, ensure_ascii=False)
    path.write_text(text + "\n", encoding="utf-8")


def random_parameter(name: str, shape: torch.Size) -> torch.Tensor:
    noise = torch.randn(shape)
    *_, module, kind = name.split(".")
    if kind == "bias":
        return 0.3 * noise
    if len(shape) == 1:
        return 1 + 0.3 * noise
    return GAINS.get(module, 1.0) * noise / shape[-1] ** 0.5


def randomise(model: torch.nn.Module, seed: str) -> None:
    # Seeded by name, so that a new fixture or parameter changes no other.
    for name, parameter in model.named_parameters():
        torch.manual_seed(zlib.crc32(f"{seed}/{name}".encode()))
        parameter.data = random_parameter(name, parameter.shape)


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


def write_tokenizer(folder: Path) -> None:
    """A byte-level BPE that splits text the way llama.cpp calls `smollm`."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Digits(individual_digits=True),
            pre_tokenizers.ByteLevel(add_prefix_space=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCAB_SIZE,
        special_tokens=CONTROL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([TRAINING_TEXT], trainer)
    if tokenizer.get_vocab_size() != VOCAB_SIZE:
        sys.exit(f"TRAINING_TEXT is too short to give {VOCAB_SIZE} tokens")
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    write_json(
        folder / "tokenizer_config.json",
        {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "bos_token": "<|im_start|>",
            "eos_token": "<|im_end|>",
            "add_bos_token": False,
            "chat_template": CHAT_TEMPLATE,
        },
    )


def write_expected(folder: Path, path: Path) -> None:
    """Scores random tokens with the model as it was saved, in float32."""
    model = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    torch.manual_seed(0)
    tokens = torch.randint(VOCAB_SIZE, (PROMPT_TOKENS,))
    with torch.inference_mode():
        logits = model(tokens[None]).logits[0]
    logprobs = logits[:-1].log_softmax(-1).gather(-1, tokens[1:, None])[:, 0]
    expected = {
        "tokens": tokens.tolist(),
        "logprobs": [round(value, 6) for value in logprobs.tolist()],
        "last_logits": [round(value, 6) for value in logits[-1].tolist()],
    }
    write_json(path, expected, indent=None)


def convert(folder: Path, path: Path, dtype: str, *options: str) -> None:
    import convert_hf_to_gguf
    from conversion.base import TextModel

    arguments = ["convert", str(folder), "--outfile", str(path), "--outtype", dtype]
    arguments += ["--model-name", path.parent.name, *options]
    # The converter recognises tokenizers by a hash of their output, and refuses the toy one.
    with (
        mock.patch.object(TextModel, "get_vocab_base_pre", return_value="smollm"),
        mock.patch.object(sys, "argv", arguments),
    ):
        convert_hf_to_gguf.main()


def fresh_folder(name: str) -> Path:
    """Removes a fixture, and says where its Hugging Face folder goes."""
    shutil.rmtree(OUTPUT / name, ignore_errors=True)
    return OUTPUT / name / "hf"


def build(fixture: Fixture) -> None:
    folder = fresh_folder(fixture.name)
    root = folder.parent
    write_model(fixture, folder)
    write_tokenizer(folder)
    write_expected(folder, root / "expected.json")
    convert(folder, root / "model.gguf", fixture.dtype)
    if fixture.split:
        convert(folder, root / "split.gguf", fixture.dtype, "--split-max-tensors", "8")


def choose(description: str | None, names: list[str]) -> list[str]:
    """The fixtures that the command line asks for. It makes the converter importable."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("llama_source", type=Path, help="a folder with llama.cpp's source")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    args = parser.parse_args()
    if not (args.llama_source / "convert_hf_to_gguf.py").is_file():
        parser.error(f"{args.llama_source} has no convert_hf_to_gguf.py")
    sys.path.insert(0, str(args.llama_source))
    return list(args.only)


if __name__ == "__main__":
    by_name = {fixture.name: fixture for fixture in FIXTURES}
    for chosen in choose(__doc__, list(by_name)):
        build(by_name[chosen])
