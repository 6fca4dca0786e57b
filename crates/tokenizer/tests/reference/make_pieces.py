#!/usr/bin/env python3
"""Trains `pieces.model`, and records in `pieces.json` what transformers does with folders that
have no other vocabulary."""

import json
import shutil
import tempfile
from pathlib import Path

import sentencepiece
from make import CORPUS, HERE
from transformers import AutoTokenizer

TEXTS = ["", "hello there", "  the  user 123\n\n", "café 日本語 🦙\t", "a</s>the<open> user<late>"]
TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
FOLDERS = {
    "ernie4_5": {"tokenizer_class": "Ernie4_5_Tokenizer", "cls_token": "<open>"},
    "llama": {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True},
}


def main() -> None:
    with (HERE / "pieces.model").open("wb") as model:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(CORPUS),
            model_writer=model,
            model_type="bpe",
            vocab_size=320,
            byte_fallback=True,
            add_dummy_prefix=False,
            remove_extra_whitespaces=False,
            normalization_rule_name="identity",
            user_defined_symbols=["<open>", "1", "2", "3"],
            minloglevel=2,
        )
    recorded = {}
    for model_type, settings in FOLDERS.items():
        files = {
            "config.json": {"model_type": model_type},
            "tokenizer_config.json": TOKENS | settings,
            "added_tokens.json": {"<late>": 320},
        }
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(HERE / "pieces.model", Path(folder, "tokenizer.model"))
            for name, content in files.items():
                Path(folder, name).write_text(json.dumps(content))
            tokenizer = AutoTokenizer.from_pretrained(folder)
        recorded[model_type] = {"files": files, "cases": {t: tokenizer.encode(t) for t in TEXTS}}
    (HERE / "pieces.json").write_text(json.dumps(recorded) + "\n")


if __name__ == "__main__":
    main()
