#!/usr/bin/env python3
"""Compares embedding speed with sentence-transformers and llama-server, on the same threads.

sentence-transformers runs in this process; the servers get all passages in one HTTP request.
Each peer runs under several settings, and is taken at its best.
Run setup_peer.sh first, and run this in its Python.
"""

import argparse
import base64
import json
import random
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median
from typing import Any

import numpy as np
import torch
from sentence_transformers import SentenceTransformer

import harness
from harness import Table
from servers import Server, serving
from workloads import complete, random_ids

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PASSAGES = 1000
LIBRARY = "sentence-transformers"
LLAMA_SETTINGS = ["-np 1 -c 256", "-np 4 -c 1024 -ub 512 -fa on", "-np 4 -c 1024 -ub 512 -fa off"]

Embed = Callable[[list[str]], Any]


def passages(model: SentenceTransformer) -> list[str]:
    """Runs of Python's reference manual, from a few words up to the model's limit."""
    words = [word for text in topics.values() for word in text.split() if len(word) < 20]
    rng = random.Random(0)
    found: list[str] = []
    while len(found) < PASSAGES:
        start = rng.randrange(len(words) - 200)
        text = " ".join(words[start : start + rng.randint(4, rng.choice([20, 100, 200]))])
        if len(model.tokenizer(text, verbose=False).input_ids) <= model.max_seq_length:
            found.append(text)
    return found


def over_http(server: Server, texts: list[str], model: str = "default") -> Any:
    body = {"model": model, "input": texts, "encoding_format": "base64"}
    data = server.post("/v1/embeddings", body)["data"]
    return np.stack([np.frombuffer(base64.b64decode(item["embedding"]), "<f4") for item in data])


def lowest_cosine(ours: Any, theirs: Any) -> float:
    lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    return float(((ours * theirs).sum(axis=1) / lengths).min())


def race(args: argparse.Namespace, table: Table, model: SentenceTransformer) -> None:
    texts, threads = passages(model), ["--threads", str(args.threads)]
    peer: list[str | Path] = [harness.installed("build/bin/llama-server"), "--embeddings", "-m"]
    commands: dict[str, list[str | Path]] = {
        f"llama-server Q8_0 `{flags}`": [*peer, harness.model_path("MiniLM-Q8_0"), *flags.split()]
        for flags in LLAMA_SETTINGS
    }
    commands["tokenmill"] = [args.bin, "serve", MODEL]
    commands["tokenmill q8_0"] = [args.bin, "serve", MODEL, "--quant", "q8_0"]
    sides: dict[str, Embed] = {
        f"{LIBRARY}, batches of {size}": partial(model.encode, batch_size=size) for size in (8, 32)
    }
    with ExitStack() as running:
        for name, command in commands.items():
            sides[name] = partial(over_http, running.enter_context(serving([*command, *threads])))
        reference, cosines = model.encode(texts), {}
        rates: dict[str, list[float]] = {name: [] for name in sides}
        for _ in range(args.rounds):
            for name, embed in sides.items():
                embed(texts[:8])
                began = time.perf_counter()
                vectors = embed(texts)
                rates[name].append(len(texts) / (time.perf_counter() - began))
                cosines[name] = lowest_cosine(vectors, reference)

    peers = sorted(rates.keys() - {"tokenmill", "tokenmill q8_0"}, key=lambda n: -median(rates[n]))
    for name in peers:
        table.row(name, f"{median(rates[name]):.1f}", f"{cosines[name]:.6f}", "-")
    library = next(name for name in peers if name.startswith(LIBRARY))
    for name, rival, least, cosine in [
        ("tokenmill", library, 1.2, 0.9999),
        ("tokenmill q8_0", peers[0], 1.5, 0.999),
    ]:
        ratio = median(a / b for a, b in zip(rates[name], rates[rival], strict=True))
        cells = [name, f"{median(rates[name]):.1f}", f"{cosines[name]:.6f}", f"{ratio:.2f}x"]
        met = ratio >= least and cosines[name] >= cosine
        table.check(*cells, target=f"{least}x, cosine {cosine}", met=met)


def share(args: argparse.Namespace, table: Table, model: SentenceTransformer) -> None:
    """What a chat stream and an embedding client each keep of their speed beside the other."""
    texts = passages(model)[:100]
    models = [
        {"alias": "chat", "model": str(harness.model_path("360M-Q8_0"))},
        {"alias": "embed", "model": MODEL},
    ]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as background:
        config = Path(folder) / "config.json"
        config.write_text(json.dumps({"models": models}))
        with serving([args.bin, "serve", "--config", config, "--threads", str(args.threads)]) as it:

            def embed() -> float:
                began = time.perf_counter()
                over_http(it, texts, "embed")
                return len(texts) / (time.perf_counter() - began)

            def chat() -> float:
                return complete(it, random_ids(16), 128).decode_rate()

            embed()
            shares = []
            for _ in range(args.rounds):
                chat_alone, embed_alone = chat(), median(embed() for _ in range(3))
                reply, beside = background.submit(chat), []
                while not reply.done():
                    beside.append(embed())
                shares.append((reply.result() / chat_alone, median(beside) / embed_alone))
    for name, kept in zip(["Chat", "Embeddings"], zip(*shares, strict=True), strict=True):
        table.row(f"{name}, when both run", "-", "-", f"{median(kept):.2f}x")


def main() -> Table:
    parts = {"race": race, "share": share}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="default: both")
    parser.add_argument("--bin", type=harness.binary, default=str(harness.RELEASE_BINARY))
    parser.add_argument("--rounds", type=harness.positive, default=3)
    parser.add_argument("--threads", type=harness.positive, default=harness.usable_cpus())
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    model = SentenceTransformer(MODEL, device="cpu")
    table = Table("Side", "Passages/s", "Lowest cosine", "Ratio")
    for name in [args.part] if args.part else parts:
        parts[name](args, table, model)
    return table


if __name__ == "__main__":
    harness.run(main)
