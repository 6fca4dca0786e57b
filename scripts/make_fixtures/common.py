"""What the makers of models share: settings, random weights, a tokenizer, scores and conversion."""

import argparse
import json
import shutil
import sys
import zlib
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM

OUTPUT = Path(__file__).resolve().parents[2] / "tests/fixtures"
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

SMALLEST_QWEN_TOWER = {
    "depth": 1,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_heads": 1,
    "patch_size": 2,
    "out_hidden_size": 32,
    "num_position_embeddings": 4,
}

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


def random_tokens(length: int = PROMPT_TOKENS) -> torch.Tensor:
    """The same ones at every call."""
    torch.manual_seed(0)
    return torch.randint(VOCAB_SIZE, (length,))


def rounded(values: torch.Tensor, digits: int = 6) -> list[float]:
    return [round(value, digits) for value in values.flatten().tolist()]


def logprobs(tokens: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
    """Of each token but the first."""
    return logits[:-1].log_softmax(-1).gather(-1, tokens[1:, None])[:, 0]


def scores(tokens: torch.Tensor, logits: torch.Tensor) -> dict[str, list[Any]]:
    return {
        "tokens": tokens.tolist(),
        "logprobs": rounded(logprobs(tokens, logits)),
        "last_logits": rounded(logits[-1]),
    }


def score(model: Any, length: int = PROMPT_TOKENS) -> dict[str, list[Any]]:
    tokens = random_tokens(length)
    with torch.inference_mode():
        return scores(tokens, model(input_ids=tokens[None]).logits[0])


def write_expected(folder: Path, path: Path) -> None:
    """Scores random tokens with the model as it was saved, in float32."""
    model = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    write_json(path, score(model), indent=None)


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
