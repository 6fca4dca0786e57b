#!/usr/bin/env python3
"""Times one script of llama-cpp-python on our library and on the package's own, taking turns.

The package's library runs with flash attention on and off, and is taken at its best.
Run setup_peer.sh first, and run this in a Python that has the package.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any

import harness
from harness import Table
from llama_package import VERSION
from workloads import Rates, random_ids

PROMPT_TOKENS = 512
STEPS = 64
TARGETS = {"prefill": 1.4, "decode": 1.25}
MODELS = ["1.7B-Q4_0", "1.7B-Q4_K_M", "360M-Q8_0"]


@cache
def loaded(library: Path, model: Path, threads: int, flash_attn: bool) -> Any:
    os.environ["LLAMA_CPP_LIB_PATH"] = str(library)
    from llama_cpp import Llama

    settings = {"n_threads": threads, "n_threads_batch": threads, "flash_attn": flash_attn}
    return Llama(str(model), n_ctx=1024, verbose=False, **settings)


def measure(prompt: list[int], *side: Any) -> Rates:
    """The script that both libraries run, each in a process of its own."""
    llama = loaded(*side)
    llama.reset()
    tokens = llama.generate(prompt, top_k=40, top_p=0.95, temp=0.8)
    start = time.perf_counter()
    next(tokens)
    first = time.perf_counter()
    for _ in range(STEPS):
        next(tokens)
    last = time.perf_counter()
    return {"prefill": len(prompt) / (first - start), "decode": STEPS / (last - first)}


def own_library() -> Path:
    """Builds the package's library for this CPU, once."""
    folder = harness.PEER_HOME / f"llama-cpp-python-{VERSION}"
    if not folder.is_dir():
        install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-cache-dir"]
        install += ["--no-binary=llama-cpp-python", f"--target={folder}"]
        environment = os.environ | {"CMAKE_ARGS": "-DGGML_NATIVE=ON"}
        subprocess.run([*install, f"llama-cpp-python=={VERSION}"], env=environment, check=True)
    return folder / "llama_cpp/lib"


def race(args: argparse.Namespace, table: Table, name: str, ours: Path, theirs: Path) -> None:
    sides = [(ours, False), (theirs, False), (theirs, True)]
    model = harness.model_path(name)
    rounds = []
    with ExitStack() as running:
        spawn = multiprocessing.get_context("spawn")
        workers = [running.enter_context(ProcessPoolExecutor(1, spawn)) for _ in sides]
        for _ in range(args.rounds + 1):
            prompt = random_ids(PROMPT_TOKENS)
            rounds.append(
                [
                    worker.submit(measure, prompt, library, model, args.threads, flash).result()
                    for worker, (library, flash) in zip(workers, sides, strict=True)
                ]
            )
    for phase, target in TARGETS.items():
        # The first round warms up.
        mine, *peers = ([rates[phase] for rates in side] for side in zip(*rounds[1:], strict=True))
        best = max(peers, key=median)
        ratio = median(a / b for a, b in zip(mine, best, strict=True))
        cells = name, phase, f"{median(mine):.1f}", f"{median(best):.1f}", f"{ratio:.2f}x"
        table.check(*cells, target=f"{target}x", met=ratio >= target)


def main() -> Table:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="names or GGUF files")
    library = harness.RELEASE_BINARY.with_name("libllama.so")
    parser.add_argument("--library", type=Path, default=library, help="ours")
    parser.add_argument("--theirs", type=Path, help="the folder with the package's own library")
    parser.add_argument("--threads", type=harness.positive, default=harness.usable_cpus())
    parser.add_argument("--rounds", type=harness.positive, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as ours:
        install = [str(Path(__file__).with_name("install_libllama.sh")), ours, str(args.library)]
        subprocess.run(install, check=True, stdout=subprocess.DEVNULL)
        theirs = args.theirs or own_library()
        table = Table("Model", "Tokens/s", "tokenmill", "Its own library", "Ratio")
        for name in args.models:
            race(args, table, name, Path(ours), theirs)
    return table


if __name__ == "__main__":
    harness.run(main)
