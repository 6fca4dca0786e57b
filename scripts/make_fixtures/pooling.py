"""Builds the tiny embedding and scoring models, and the results expected of them.

Needs sentence-transformers.
"""

import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from . import common
from .common import TRAINING_TEXT, convert, randomise, rounded, write_json
from .toy_tokenizers import SENTENCEPIECE_FILE, write_unigram, write_wordpiece

TEXTS = ["Hello, world!", "The MILLER's café grinds 水車 grain", TRAINING_TEXT[:150], "a"]
QUERY = "What turns the wheel?"
ENCODER = {
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "max_position_embeddings": 160,
    # Large enough that a loader which ignores it gets other results.
    "layer_norm_eps": 0.01,
}
XLM = ENCODER | {"model_type": "xlm-roberta", "type_vocab_size": 1}
LLAMA = common.COMMON | common.SMALLEST_LLAMA | {"num_hidden_layers": 2, "pad_token_id": 0}


def update_json(path: Path, **changes: Any) -> None:
    """A value of None removes its key."""
    merged = json.loads(path.read_text(encoding="utf-8")) | changes
    write_json(path, {key: value for key, value in merged.items() if value is not None})


def write_model(folder: Path, config: dict[str, Any], kind: Any = AutoModel) -> Any:
    model = kind.from_config(AutoConfig.for_model(**config))
    randomise(model, folder.parent.name)
    model.half().save_pretrained(folder)
    return model


def add_modules(folder: Path, *later: Any, **options: Any) -> None:
    """Adds the files that the installed sentence-transformers writes."""
    for index, module in enumerate(later):
        randomise(module, f"{folder.parent.name}/{index}")
    model = SentenceTransformer(modules=[modules.Transformer(str(folder)), *later], **options)
    with tempfile.TemporaryDirectory() as saved:
        model.save(saved, create_model_card=False)
        for path in Path(saved).iterdir():
            if path.is_dir():
                shutil.copytree(path, folder / path.name)
            elif not (folder / path.name).exists():
                shutil.copy(path, folder)


def write_embeddings(folder: Path) -> None:
    model = SentenceTransformer(str(folder), model_kwargs={"dtype": torch.float32}).eval()
    prompt = model.prompts.get(model.default_prompt_name)
    cases = []
    for text in TEXTS:
        features = model.preprocess([text], prompt=prompt)
        case = {"text": text, "tokens": features["input_ids"][0].tolist()}
        case["skipped"] = int(features.get("prompt_length", 0))
        for module in model:
            features = module(features)
            if isinstance(module, modules.Pooling):
                case["pooled"] = rounded(features["sentence_embedding"])
            if isinstance(module, modules.Pooling | modules.Dense):
                case["output"] = rounded(features["sentence_embedding"])
        cases.append(case | {"embedding": rounded(model.encode(text, convert_to_tensor=True))})
    write_json(folder.parent / "expected.json", cases, indent=None)


def write_scores(folder: Path, inputs: list[tuple[str, ...]], name: str = "expected.json") -> None:
    model = AutoModelForSequenceClassification.from_pretrained(folder, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    cases = []
    for texts in inputs:
        encoded = tokenizer(*texts, return_tensors="pt")
        types = encoded["token_type_ids"][0].tolist() if "token_type_ids" in encoded else []
        case = {"texts": texts, "tokens": encoded["input_ids"][0].tolist()}
        case["second_segment"] = types.index(1) if 1 in types else None
        cases.append(case | {"output": rounded(model(**encoded).logits)})
    write_json(folder.parent / name, cases, indent=None)


def write_gguf(folder: Path) -> None:
    convert(folder, folder.parent / "model.gguf", "f16")
    (folder / SENTENCEPIECE_FILE).unlink(missing_ok=True)


def bert(folder: Path) -> None:
    wide = {"hidden_size": 64, "vocab_size": write_wordpiece(folder)}
    write_model(folder, ENCODER | wide | {"model_type": "bert"})
    add_modules(folder, modules.Pooling(64), modules.Dense(64, 24), modules.Normalize())
    # The layout of most published models, from before version 5.4.
    listed = json.loads((folder / "modules.json").read_text(encoding="utf-8"))
    for module in listed:
        module["type"] = "sentence_transformers.models." + module["type"].split(".")[-1]
    write_json(folder / "modules.json", listed)
    old_settings = {"max_seq_length": 96, "do_lower_case": False}
    write_json(folder / "sentence_bert_config.json", old_settings)
    old_pooling = {"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}
    write_json(folder / "1_Pooling/config.json", {"word_embedding_dimension": 64} | old_pooling)
    update_json(folder / "2_Dense/config.json", module_input_name=None, module_output_name=None)
    shutil.rmtree(folder / "3_Normalize")
    write_embeddings(folder)
    write_gguf(folder)


def bert_classifier(folder: Path) -> None:
    config = {"model_type": "bert", "vocab_size": write_wordpiece(folder), "num_labels": 1}
    write_model(folder, ENCODER | config, AutoModelForSequenceClassification)
    tensors = {"bert.embeddings.position_ids": torch.arange(160)[None]}
    for name, tensor in load_file(folder / "model.safetensors").items():
        old_name = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        tensors[old_name] = tensor.clone()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    write_scores(folder, [(QUERY,), *((QUERY, text) for text in TEXTS)])
    write_gguf(folder)


def xlm_roberta(folder: Path) -> None:
    write_model(folder, XLM | {"vocab_size": write_unigram(folder)})
    add_modules(folder, modules.Pooling(32, "cls"))
    write_embeddings(folder)
    write_gguf(folder)


def xlm_roberta_classifier(folder: Path) -> None:
    config = XLM | {"vocab_size": write_unigram(folder), "num_labels": 1}
    write_model(folder, config, AutoModelForSequenceClassification)
    write_scores(folder, [(QUERY,), *((QUERY, text) for text in TEXTS)])
    write_scores(folder, [("The <pad> wheel <pad><pad> turns",)], "padded.json")
    write_gguf(folder)


def nomic_bert(folder: Path) -> None:
    rope = {"rope_type": "default", "rope_theta": 500.0}
    config = {"model_type": "nomic_bert", "rope_parameters": rope, "max_position_embeddings": 2048}
    model = write_model(folder, ENCODER | config | {"vocab_size": write_wordpiece(folder)})
    add_modules(folder, modules.Pooling(32))
    write_embeddings(folder)
    native = shutil.copytree(folder, folder.parent / "native")
    model.save_pretrained(native, save_original_format=False)
    # The published models' settings. transformers has already saved their tensor names.
    off = ["causal", "prenorm", "qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias", "use_rms_norm"]
    original = {
        "architectures": ["NomicBertModel"],
        "model_type": "nomic_bert",
        "activation_function": "swiglu",
        "layer_norm_epsilon": model.config.layer_norm_eps,
        "n_embd": model.config.hidden_size,
        "n_head": model.config.num_attention_heads,
        "n_inner": model.config.intermediate_size,
        "n_layer": model.config.num_hidden_layers,
        "n_positions": 8192,
        "max_trained_positions": 2048,
        "rotary_emb_base": rope["rope_theta"],
        "rotary_emb_fraction": 1.0,
        "rotary_emb_interleaved": False,
        "rotary_emb_scale_base": None,
        "type_vocab_size": 2,
        "vocab_size": model.config.vocab_size,
    }
    original |= dict.fromkeys(off, False)
    # The converter wants both sets of names.
    native_settings = json.loads((native / "config.json").read_text(encoding="utf-8"))
    write_json(folder / "config.json", native_settings | original)
    write_gguf(folder)
    write_json(folder / "config.json", original)


def llama_embedding(folder: Path) -> None:
    write_model(folder, LLAMA | {"tie_word_embeddings": False})
    common.write_tokenizer(folder)
    update_json(folder / "tokenizer_config.json", chat_template=None, pad_token="<|endoftext|>")
    modes = modules.Pooling.POOLING_MODES[::-1]
    add_modules(
        folder,
        modules.Pooling(32, modes, include_prompt=False),
        modules.Dense(32 * len(modes), 20, activation_function=torch.nn.GELU()),
        modules.Normalize(),
        modules.Dense(20, 12, bias=False, activation_function=None),
        prompts={"query": "The user asks:"},
        default_prompt_name="query",
    )
    write_embeddings(folder)


def llama_reward(folder: Path) -> None:
    write_model(folder, LLAMA | {"num_labels": 3}, AutoModelForSequenceClassification)
    common.write_tokenizer(folder)
    turns = f"<|im_start|>user\n{QUERY}<|im_end|>\n<|im_start|>assistant\nThe water.<|im_end|>\n"
    padding = 2 * common.CONTROL_TOKENS[0]
    write_scores(folder, [(text,) for text in [turns, *TEXTS, QUERY + padding, padding]])


FIXTURES: dict[str, Callable[[Path], None]] = {
    "bert": bert,
    "bert-classifier": bert_classifier,
    "xlm-roberta": xlm_roberta,
    "xlm-roberta-classifier": xlm_roberta_classifier,
    "nomic_bert": nomic_bert,
    "llama-embedding": llama_embedding,
    "llama-reward": llama_reward,
}

if __name__ == "__main__":
    for chosen in common.choose(__doc__, list(FIXTURES)):
        FIXTURES[chosen](common.fresh_folder(chosen))
