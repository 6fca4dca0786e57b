#!/usr/bin/env python3
"""Compares tokenmill with llama-server on the same files, threads and HTTP requests.

The servers take turns in every round, and a speed-up is the median of the rounds' ratios.
llama-server runs under several settings, and each figure is compared with the best of them.
Where a token must read the whole file, decode is also compared with the memory's bandwidth, which
is measured in every round. Run setup_peer.sh first.
"""

import argparse
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import harness
from harness import Table
from servers import Server, serving
from workloads import DECODE_STEPS, Rates, agents, complete, crowd, one_user, random_ids

OURS = "tokenmill"
MEMORY = "memory"
BANDWIDTH_SHARE = 0.85
# A token's keys and values in each size of SmolLM2: layers x 2 x heads x 64 x 2 bytes.
CACHE_BYTES = {"135M": 30 * 3 * 256, "360M": 32 * 5 * 256, "1.7B": 24 * 32 * 256}


@dataclass(frozen=True)
class Row:
    model: str
    users: int
    workload: Callable[[Server], Rates]
    speedups: dict[str, float]
    # What a decoded token reads besides the file, if it reads all of that.
    cache_bytes: int | None = None


def alone(model: str, prompt_tokens: int, **speedups: float) -> Row:
    each = CACHE_BYTES.get(model.partition("-")[0])
    cache_bytes = each and each * (prompt_tokens + DECODE_STEPS // 2)
    return Row(model, 1, partial(one_user, prompt_tokens=prompt_tokens), speedups, cache_bytes)


ROWS = {
    "q4_0": alone("1.7B-Q4_0", 512, prefill=2.2, decode=1.5),
    "q4_k_m": alone("1.7B-Q4_K_M", 512, prefill=2.2, decode=1.4),
    "q8_0": alone("360M-Q8_0", 512, prefill=2.2, decode=1.4),
    "bf16": alone("360M-bf16", 512, prefill=1.1, decode=1.3),
    "long": alone("135M-Q8_0", 4096, prefill=2.2, decode=1.8),
    "qwen3": alone("Qwen3-0.6B-Q4_K_M", 512, prefill=2.2, decode=1.3),
    "qwen3.5": alone("Qwen3.5-0.8B-Q4_K_M", 512, prefill=2.2, decode=1.3),
    "experts": alone("Qwen3-MoE-Q4_K_M", 512, prefill=2.2, decode=1.3),
    "crowd": Row("360M-Q8_0", 16, partial(crowd, users=16), {"output": 1.8}),
    "agents": Row("135M-Q8_0", 8, partial(agents, users=8), {"output": 2.5}),
}


def commands(row: Row, binary: Path) -> dict[str, list[str | Path]]:
    """llama-server's commands under the flags that tell them apart, and then ours."""
    model = harness.model_path(row.model)
    context = str(max(4608, 1536 * row.users))
    peer: list[str | Path] = [harness.installed("build/bin/llama-server"), "-m", model]
    settings = [f"-np {row.users} -fa on", f"-np {row.users} -fa off"]
    if row.users > 1:
        # One slot serves users in turn, but computes their shared prefix only once.
        settings.append("-np 1")
    peers = {flags: [*peer, "-c", context, *flags.split()] for flags in settings}
    return peers | {OURS: [binary, "serve", model]}


def token_bytes(row: Row) -> int:
    return harness.model_path(row.model).stat().st_size + (row.cache_bytes or 0)


def built_probe(folder: str) -> Path:
    source, program = Path(__file__).with_name("bandwidth.c"), Path(folder, "bandwidth")
    subprocess.run(["cc", "-O2", "-pthread", source, "-o", program], check=True)
    return program


def bandwidth(probe: Path, threads: int) -> float:
    """In bytes per second."""
    return float(subprocess.check_output([probe, str(threads)]))


def race(row: Row, binary: Path, threads: int, rounds: int) -> dict[str, list[Rates]]:
    """Each server's rates in every round, and the rate at which memory could feed decoding."""
    with ExitStack() as running:
        probe = built_probe(running.enter_context(tempfile.TemporaryDirectory()))
        servers = {}
        for name, command in commands(row, binary).items():
            servers[name] = running.enter_context(serving([*command, "--threads", str(threads)]))
            complete(servers[name], random_ids(16), 4)
        results: dict[str, list[Rates]] = {name: [] for name in servers}
        for _ in range(rounds):
            for name, server in servers.items():
                results[name].append(row.workload(server))
            if row.cache_bytes:
                limit = bandwidth(probe, threads) / token_bytes(row)
                results.setdefault(MEMORY, []).append({"decode": limit})
        return results


def main() -> Table:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(ROWS)}; default: all")
    parser.add_argument("--bin", type=harness.binary, default=str(harness.RELEASE_BINARY))
    parser.add_argument("--rounds", type=harness.positive, default=3)
    parser.add_argument("--threads", type=harness.positive, default=harness.usable_cpus())
    args = parser.parse_args()
    if unknown := [name for name in args.rows if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]}; choose from {', '.join(ROWS)}")

    table = Table("Row", "Model", "Rate", "llama-server", "Its flags", OURS, "Ratio")
    for name in args.rows or ROWS:
        row = ROWS[name]
        results = race(row, args.bin, args.threads, args.rounds)
        limits = [turn["decode"] for turn in results.pop(MEMORY, [])]
        for figure, target in row.speedups.items():
            rates = {who: [turn[figure] for turn in turns] for who, turns in results.items()}
            ours = rates.pop(OURS)
            flags, theirs = max(rates.items(), key=lambda peer: median(peer[1]))
            speedup = median(a / b for a, b in zip(ours, theirs, strict=True))
            cells = [
                f"{median(theirs):.1f}",
                f"`{flags}`",
                f"{median(ours):.1f}",
                f"{speedup:.2f}x",
            ]
            table.check(name, row.model, figure, *cells, target=f"{target}x", met=speedup >= target)
        if limits:
            decodes = [turn["decode"] for turn in results[OURS]]
            share = median(a / b for a, b in zip(decodes, limits, strict=True))
            read, most = (median(each) * token_bytes(row) / 1e9 for each in (decodes, limits))
            cells = ["GB/s", "-", "-", f"{read:.1f} of {most:.1f}", f"{share:.0%}"]
            met = share >= BANDWIDTH_SHARE
            table.check(name, row.model, *cells, target=f"{BANDWIDTH_SHARE:.0%}", met=met)
    return table


if __name__ == "__main__":
    harness.run(main)
