#!/usr/bin/env python3
"""Compares our text and token ids with transformers' for every `*.jinja` file in a folder.

Needs transformers, and `cargo build --workspace --example render`. Exits with 1 if any differ.
"""

import argparse
import copy
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from harness import usable_cpus
from template_cases import Json, cases

ROOT = Path(__file__).resolve().parents[1]
TOY_MODEL = ROOT / "tests/fixtures/llama-linear/hf"
CONTROL_MARKER = re.compile(r"<[|｜][^\s<>'\"{}%]+[|｜]>|\[/?[A-Z_]{4,}\]")
CONTEXT_CHARACTERS = 60


def make_model(source: str, folder: Path) -> Any:
    """Writes a toy model whose control tokens are the template's, and returns its tokenizer."""
    shutil.copytree(TOY_MODEL, folder, dirs_exist_ok=True)
    tokenizer = AutoTokenizer.from_pretrained(folder, bos_token="<s>", eos_token="</s>")
    tokenizer.add_tokens(sorted(set(CONTROL_MARKER.findall(source))), special_tokens=True)
    tokenizer.chat_template = source
    tokenizer.save_pretrained(folder)
    return tokenizer


def reference(tokenizer: Any, case: Json) -> Json | None:
    try:
        text = tokenizer.apply_chat_template(
            case["messages"],
            tools=case["tools"] or None,
            add_generation_prompt=case["ending"] == "prompt",
            continue_final_message=case["ending"] == "continue",
            tokenize=False,
            **case["variables"],
        )
    except Exception:  # A template can raise anything.
        return None
    return {"text": text, "ids": tokenizer.encode(text, add_special_tokens=False)}


def as_sent(case: Json) -> str:
    """Clients send a call's arguments as JSON text, while transformers takes a map."""
    messages = [copy.deepcopy(message) for message in case["messages"]]
    for message in messages:
        for call in message.get("tool_calls") or []:
            call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
    return json.dumps(case | {"messages": messages})


def render(renderer: Path, folder: Path, wanted: list[Json]) -> list[Json]:
    lines = "\n".join(map(as_sent, wanted)).encode()
    run = subprocess.run([renderer, folder], input=lines, capture_output=True)
    if run.returncode != 0:
        return [{"error": run.stderr.decode(errors="replace").strip()}] * len(wanted)
    return [json.loads(line) for line in run.stdout.splitlines()]


def difference(ours: Json, theirs: Json) -> str:
    if "error" in ours:
        return f"we fail: {ours['error']}"
    key = "ids" if ours["text"] == theirs["text"] else "text"
    at = len(os.path.commonprefix([ours[key], theirs[key]]))
    near = slice(max(0, at - CONTEXT_CHARACTERS), at + CONTEXT_CHARACTERS)
    return f"{key}\n    ours:   {ours[key][near]!r}\n    theirs: {theirs[key][near]!r}"


def compare(path: Path, renderer: Path) -> Counter[str]:
    """Prints one example of each of a template's differences."""
    every = cases()
    with tempfile.TemporaryDirectory() as folder:
        tokenizer = make_model(path.read_text(encoding="utf-8-sig"), Path(folder))
        tried = {name: reference(tokenizer, case) for name, case in every.items()}
        expected = {name: prompt for name, prompt in tried.items() if prompt}
        found = render(renderer, Path(folder), [every[name] for name in expected])
    differing: dict[str, list[str]] = {}
    for (name, theirs), ours in zip(expected.items(), found, strict=True):
        if ours != theirs:
            differing.setdefault(difference(ours, theirs), []).append(name)
    if not expected:
        print(f"{path.name}: transformers renders no case", flush=True)
    for problem, names in differing.items():
        print(f"{path.name}: {len(names)} cases, such as `{names[0]}`: {problem}", flush=True)
    return Counter(
        templates=bool(expected),
        same_templates=bool(expected) and not differing,
        cases=len(expected),
        same_cases=len(expected) - sum(map(len, differing.values())),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="such as llama.cpp's models/templates")
    parser.add_argument("--renderer", type=Path, default=ROOT / "target/debug/examples/render")
    args = parser.parse_args()
    paths = sorted(args.folder.glob("*.jinja"))
    if not paths:
        parser.error(f"{args.folder} has no *.jinja file")
    if not args.renderer.is_file():
        parser.error(f"{args.renderer} does not exist; build the `render` example")
    with ProcessPoolExecutor(usable_cpus()) as pool:
        counts = pool.map(compare, paths, itertools.repeat(args.renderer.resolve()))
        total = sum(counts, Counter[str]())
    print(f"{len(paths)} templates, with {len(cases())} cases each")
    print(f"transformers renders {total['cases']} cases of {total['templates']} templates")
    print(f"ours are the same on {total['same_cases']}: all of {total['same_templates']} templates")
    sys.exit(0 if total["same_cases"] == total["cases"] > 0 else 1)


if __name__ == "__main__":
    main()
