#!/usr/bin/env python3
"""Measures tokenmill's start-up, drafting, schemas, overload, token gaps and placement over HTTP.

A model is a GGUF file's path, or the name of one that setup_peer.sh makes. Memory needs Linux.
"""

import argparse
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

import harness
from draft_tasks import EDITS, QUESTIONS
from harness import Table, model_path, positive
from placement import placement
from schema_tasks import RECIPE, RECIPES, STORIES, TEXT
from servers import Server, ServerError, serving
from workloads import CROWD_OUTPUT, CROWD_PROMPT, Reply, chat, chunks, complete, crowd, random_ids

MIB = 1 << 20
MAX_START_SECONDS = 3.0
MAX_MEMORY_RATIO = 1.15
MIN_EDIT_SPEEDUP = 1.8
MIN_CHAT_SPEEDUP = 0.97
MIN_SCHEMA_SPEED = 0.95
MIN_SHARE_OF_PEAK = 0.85
MAX_MEMORY_GROWTH = 1.05

Args = argparse.Namespace


def serve(args: Args, *flags: str) -> AbstractContextManager[Server]:
    return serving([args.bin, "serve", model_path(args.model), *flags])


def cache_bytes(args: Args, prompt: int, output: int) -> int:
    """The cache pages that one such request fills."""
    command = [args.bin, "bench", model_path(args.model), "--json", "--rounds=1"]
    command += [f"--prompt-tokens={prompt}", f"--output-tokens={output}"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return int(json.loads(report)["cache_bytes"])


def startup(args: Args) -> Table:
    """The time from process start to the first streamed token, and peak memory."""
    # This also brings the weights into the page cache.
    cache = cache_bytes(args, 512, 64)
    weights = model_path(args.model).stat().st_size
    waits, peaks = [], []
    for _ in range(args.rounds):
        prompt, start = random_ids(512), time.perf_counter()
        with serve(args) as server:
            waits.append(complete(server, prompt[:16], 1).first_token - start)
            complete(server, prompt, 64)
            peaks.append(server.memory("VmHWM"))

    wait, ratio = median(waits), max(peaks) / (weights + cache)
    table = Table(args.model, "Measured")
    table.check(
        "Process start to first token",
        f"{wait:.2f} s ({min(waits):.2f} to {max(waits):.2f})",
        target=f"at most {MAX_START_SECONDS:g} s",
        met=wait <= MAX_START_SECONDS,
    )
    table.row("Weight file + cache in use", f"{weights / MIB:.0f} + {cache / MIB:.0f} MiB")
    table.check(
        "Peak resident memory",
        f"{max(peaks) / MIB:.0f} MiB, {ratio:.2f}x",
        target=f"at most {MAX_MEMORY_RATIO}x",
        met=ratio <= MAX_MEMORY_RATIO,
    )
    return table


@dataclass(frozen=True)
class DraftTask:
    name: str
    messages: list[str]
    max_tokens: int
    rounds: int = 1
    target: float | None = None


def decode_speeds(pairs: list[tuple[Reply, Reply]]) -> tuple[float, list[str]]:
    """The median of the second reply's speed over the first's, and three cells that show it."""
    ratios = sorted(b.decode_rate() / a.decode_rate() for a, b in pairs)
    ratio, quarter = median(ratios), len(ratios) // 4
    rates = [f"{median(r.decode_rate() for r in side):.1f}" for side in zip(*pairs, strict=True)]
    return ratio, [*rates, f"{ratio:.2f}x ({ratios[quarter]:.2f} to {ratios[-1 - quarter]:.2f})"]


def compare(table: Table, args: Args, name: str, source: str, task: DraftTask) -> None:
    """Sends each message to both servers back to back, so that they meet the same noise."""
    pairs, drafted, accepted = [], 0.0, 0.0
    for turn in range(task.rounds):
        # A process keeps the luck of its memory's placement, so each round has new ones.
        with serve(args) as plain, serve(args, "--draft", source) as drafting:
            for server in (plain, drafting):
                chat(server, "Hello", 4)
            for index, message in enumerate(task.messages, turn):
                order = (drafting, plain) if index % 2 else (plain, drafting)
                replies = {server: chat(server, message, task.max_tokens) for server in order}
                pairs.append((replies[plain], replies[drafting]))
            drafted += drafting.counter("tokenmill_draft_tokens_total")
            accepted += drafting.counter("tokenmill_draft_accepted_tokens_total")

    speedup, speeds = decode_speeds(pairs)
    identical = sum(a.text == b.text for a, b in pairs)
    table.check(
        name,
        task.name,
        *speeds,
        f"{accepted:.0f} of {drafted:.0f}",
        f"{identical} of {len(pairs)}",
        target="same text" + (f", at least {task.target}x" if task.target else ""),
        met=identical == len(pairs) and speedup >= (task.target or 0),
    )


def draft(args: Args) -> Table:
    """Decode speed with and without speculative decoding."""
    edit_tokens, chat_tokens = 3 * args.tokens, args.tokens
    # Chat gets the most pairs, because its target is far smaller than the noise.
    lookup_tasks = [
        DraftTask("copy and edit", EDITS, edit_tokens, -(-args.rounds // 4), MIN_EDIT_SPEEDUP),
        DraftTask("chat", QUESTIONS, chat_tokens, args.rounds, MIN_CHAT_SPEEDUP),
    ]
    model_tasks = [
        DraftTask("copy and edit", EDITS, edit_tokens),
        DraftTask("chat", QUESTIONS, chat_tokens),
    ]
    sources = [
        ("prompt-lookup", "prompt-lookup", lookup_tasks),
        (args.draft_model, str(model_path(args.draft_model)), model_tasks),
    ]
    headings = ["Plain tok/s", "Drafting tok/s", "Speed-up (quartiles)", "Accepted", "Same text"]
    table = Table(f"Draft for {args.model}", "Task", *headings)
    for name, source, tasks in sources:
        for task in tasks:
            compare(table, args, name, source, task)
    return table


def schema_pairs(
    server: Server, shape: object, messages: list[str], args: Args
) -> list[tuple[Reply, Reply]]:
    """Plain and constrained replies of the same length, which take turns to go first."""
    wanted = {"type": "json_schema", "json_schema": {"name": "reply", "schema": shape}}

    def constrained(message: str) -> Reply:
        return chat(server, message, args.tokens, response_format=wanted)

    pairs = []
    for index, message in enumerate(messages):
        length = constrained(message).output_tokens
        for turn in range(index, index + args.rounds):
            early = constrained(message) if turn % 2 else None
            plain = chat(server, message, length, ignore_eos=True)
            pairs.append((plain, early or constrained(message)))
    return pairs


def schema(args: Args) -> Table:
    """Decode speed with and without a JSON schema."""
    headings = ["Tokens", "Plain tok/s", "Schema tok/s", "Ratio (quartiles)"]
    table = Table(f"Schema for {args.model}", *headings)
    # An object's keys are forced and so drafted, which hides the masks' cost. A string's is bare.
    tasks = [("typical object", RECIPE, RECIPES), ("free string", TEXT, STORIES)]
    with serve(args) as server:
        for name, shape, messages in tasks:
            pairs = schema_pairs(server, shape, messages, args)
            ratio, speeds = decode_speeds(pairs)
            lengths = sorted(reply.output_tokens for _, reply in pairs)
            table.check(
                *(name, f"{lengths[0]} to {lengths[-1]}", *speeds),
                target=f"over {MIN_SCHEMA_SPEED}x",
                met=ratio > MIN_SCHEMA_SPEED,
            )
    return table


def overload(args: Args) -> Table:
    """Throughput and memory under waves of ever more clients."""
    clients = sorted(set(args.clients))
    per_round = sum(clients) * cache_bytes(args, CROWD_PROMPT, CROWD_OUTPUT)
    if args.rounds < 2 or per_round <= args.cache_mib * MIB:
        raise ServerError(
            "to see memory level off, give at least 2 rounds, and a --cache-mib below the "
            f"{per_round // MIB} MiB that one round fills"
        )
    rates: dict[int, list[float]] = {count: [] for count in clients}
    resident: dict[int, list[int]] = {count: [] for count in clients}
    with serve(args, "--cache-memory", f"{args.cache_mib}MiB") as server:
        complete(server, random_ids(16), 4)
        for _ in range(args.rounds):
            for count in clients:
                rates[count].append(crowd(server, count)["output"])
                resident[count].append(server.memory("VmRSS"))

    peak = max(rates.values(), key=median)
    table = Table("Clients", "Output tok/s", "Of the peak", "Resident MiB after each wave")
    for count in clients:
        share = median(a / b for a, b in zip(rates[count], peak, strict=True))
        sizes = ", ".join(f"{size / MIB:.0f}" for size in resident[count])
        cells = [count, f"{median(rates[count]):.0f}", f"{share:.0%}", sizes]
        if count < clients[-1]:
            table.row(*cells)
        else:
            table.check(*cells, target=f"{MIN_SHARE_OF_PEAK:.0%}", met=share >= MIN_SHARE_OF_PEAK)
    first, *later = (max(sizes) for sizes in zip(*resident.values(), strict=True))
    growth = max(later) / first
    table.check(
        *("All", "-", "-", f"{growth:.3f}x the first round's"),
        target=f"at most {MAX_MEMORY_GROWTH}x",
        met=growth <= MAX_MEMORY_GROWTH,
    )
    return table


def gaps_beside_prefill(server: Server, prompt_tokens: int) -> tuple[float, list[float], float]:
    """A stream's usual gap, its gaps while a long prompt is computed, and that prompt's time."""
    # Counting gives visible text in every token, so every token is a chunk.
    body = {"prompt": "1, 2, 3, 4, 5,", "max_tokens": 1 << 20, "temperature": 0, "ignore_eos": True}
    before: list[float] = []
    with closing(chunks(server, "/v1/completions", body)) as stream, ThreadPoolExecutor(1) as pool:
        for _ in stream:
            before.append(time.perf_counter())
            if len(before) == 16:
                break
        prefill = pool.submit(complete, server, random_ids(prompt_tokens), 1)
        during = before[-1:]
        for _ in stream:
            during.append(time.perf_counter())
            if prefill.done():
                break
        else:
            raise ServerError("the stream ended before the prompt was computed")
    reply = prefill.result()
    usual = median(b - a for a, b in pairwise(before))
    return usual, [b - a for a, b in pairwise(during)], reply.first_token - reply.sent


def gap(args: Args) -> Table:
    """The longest wait for a running stream's next token while a long prompt arrives."""
    alone, rounds = [], []
    with serve(args) as server:
        for _ in range(args.rounds):
            reply = complete(server, random_ids(args.prompt_tokens), 1)
            alone.append(reply.first_token - reply.sent)
            rounds.append(gaps_beside_prefill(server, args.prompt_tokens))
    usual, gaps_by_round, beside = zip(*rounds, strict=True)
    gaps = [seconds for one_round in gaps_by_round for seconds in one_round]

    table = Table(f"{args.model}, {args.prompt_tokens}-token prompt", "Measured")
    table.row("Prefill alone", f"{median(alone):.2f} s")
    table.row("Prefill beside the stream", f"{median(beside):.2f} s")
    table.row("Median gap before the prefill", f"{median(usual) * 1000:.0f} ms")
    table.row("Median gap during it", f"{median(gaps) * 1000:.0f} ms")
    table.check(
        "Longest gap during it",
        f"{max(gaps) * 1000:.0f} ms",
        target=f"at most {args.max_gap_ms} ms",
        met=max(gaps) * 1000 <= args.max_gap_ms,
    )
    return table


def main() -> Table:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    parsers = {}
    for measure, model, rounds in [
        (startup, "1.7B-Q4_0", 3),
        (draft, "1.7B-Q4_0", 16),
        (schema, "360M-Q8_0", 8),
        (overload, "135M-Q8_0", 3),
        (gap, "135M-Q8_0", 3),
        (placement, "135M-Q8_0", 5),
    ]:
        command = parsers[measure] = commands.add_parser(measure.__name__, help=measure.__doc__)
        command.set_defaults(measure=measure)
        command.add_argument("--bin", type=harness.binary, default=str(harness.RELEASE_BINARY))
        command.add_argument("--model", default=model, help="default: %(default)s")
        command.add_argument("--rounds", type=positive, default=rounds, help="default: %(default)s")
    parsers[draft].add_argument("--draft-model", default="135M-Q8_0")
    parsers[draft].add_argument(
        "--tokens", type=positive, default=64, help="of a chat reply; edits get three times as many"
    )
    parsers[schema].add_argument("--tokens", type=positive, default=96, help="at most, in a reply")
    parsers[overload].add_argument("--clients", type=positive, nargs="+", default=[16, 32, 64, 160])
    parsers[overload].add_argument("--cache-mib", type=positive, default=256)
    parsers[gap].add_argument("--prompt-tokens", type=positive, default=4096)
    parsers[gap].add_argument("--max-gap-ms", type=positive, default=1000)
    parsers[placement].add_argument("--replicas", type=positive, default=2)
    parsers[placement].add_argument("--users", type=positive, default=8)
    args = parser.parse_args()
    table: Table = args.measure(args)
    return table


if __name__ == "__main__":
    harness.run(main)
