#!/usr/bin/env python3
"""Compares the time to the first token about one picture with llama-server's, on the same files.

Each round asks both about a new picture, and then asks tokenmill a second question about it.
llama-server runs under several settings, and is taken at its best.
Run setup_peer.sh first, and run this in its Python.
"""

import argparse
import base64
import io
import random
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from PIL import Image

import harness
from harness import Table
from servers import Server, ServerError, serving

OURS = "tokenmill"
ENCODED = "tokenmill_media_encoded_tokens_total"
QUESTION = "What is in this picture?"
TARGET = 1.3


def picture(size: tuple[int, int]) -> str:
    """Smooth random colours, which compress as a photograph does."""
    image = Image.frombytes("RGB", (32, 24), random.randbytes(32 * 24 * 3)).resize(size)
    file = io.BytesIO()
    image.save(file, "JPEG", quality=90)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def ask(server: Server, url: str, question: str) -> tuple[float, int]:
    """The seconds that a reply of one token takes, and the prompt's tokens."""
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": question}]
    began = time.perf_counter()
    body = {"messages": [{"role": "user", "content": parts}], "max_tokens": 1, "temperature": 0}
    usage = server.post("/v1/chat/completions", body)["usage"]
    return time.perf_counter() - began, usage["prompt_tokens"]


def race(args: argparse.Namespace, table: Table, mmproj: str) -> None:
    files: list[str | Path] = [harness.model_path("SmolVLM-256M-Q8_0"), "--mmproj"]
    files += [harness.model_path(f"mmproj-SmolVLM-256M-{mmproj}"), "--threads", str(args.threads)]
    peer: list[str | Path] = [harness.installed("build/bin/llama-server"), "-np", "1", "-m"]
    commands = {flags: [*peer, *files, *flags.split()] for flags in ("-fa on", "-fa off")}
    commands[OURS] = [args.bin, "serve", *files]
    times: dict[str, list[float]] = {name: [] for name in commands}
    tokens, again, encoded_again = {}, [], 0.0
    with ExitStack() as running:
        servers = {name: running.enter_context(serving(it)) for name, it in commands.items()}
        for server in servers.values():
            ask(server, picture((640, 64)), QUESTION)
        for _ in range(args.rounds):
            url = picture((640, 480))
            for name, server in servers.items():
                seconds, tokens[name] = ask(server, url, QUESTION)
                times[name].append(seconds)
            before = servers[OURS].counter(ENCODED)
            again.append(ask(servers[OURS], url, "Which colours are there?")[0])
            encoded_again += servers[OURS].counter(ENCODED) - before
    # One tile more or less would be 64 tokens. The servers' markers between tiles may differ.
    if max(tokens.values()) - min(tokens.values()) >= 32:
        raise ServerError(f"the servers made different numbers of image tokens: {tokens}")

    ours = times.pop(OURS)
    flags, theirs = min(times.items(), key=lambda peer: median(peer[1]))
    speedup = median(b / a for a, b in zip(ours, theirs, strict=True))
    cells = [f"{tokens[flags]}, {tokens[OURS]}", f"{median(theirs):.2f} `{flags}`"]
    cells += [f"{median(ours):.2f}", f"{speedup:.2f}x"]
    table.check(mmproj, "First", *cells, target=f"{TARGET}x", met=speedup >= TARGET)
    cells = ["-", "-", f"{median(again):.2f}", f"{encoded_again:.0f} tokens encoded"]
    table.check(mmproj, "Second", *cells, target="None encoded", met=encoded_again == 0)


def main() -> Table:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mmproj", nargs="*", default=["f16", "Q8_0"], help="default: f16 Q8_0")
    parser.add_argument("--bin", type=harness.binary, default=str(harness.RELEASE_BINARY))
    parser.add_argument("--rounds", type=harness.positive, default=3)
    parser.add_argument("--threads", type=harness.positive, default=harness.usable_cpus())
    args = parser.parse_args()
    table = Table("mmproj", "Question", "Prompt tokens", "llama-server, s", f"{OURS}, s", "Result")
    for mmproj in args.mmproj:
        race(args, table, mmproj)
    return table


if __name__ == "__main__":
    harness.run(main)
