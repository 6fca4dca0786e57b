"""The `placement` command of measure.py."""

import argparse
from dataclasses import dataclass
from statistics import median

from harness import Table, model_path
from servers import Server, serving
from workloads import agents, complete, random_ids

# The tokens that all conversations share, and those that each has before its first turn.
WORKLOADS = {"One shared system prompt": (1024, 0), "A system prompt each": (0, 256)}


@dataclass(frozen=True)
class Round:
    hit_rate: float
    output_rate: float


def run_agents(server: Server, users: int, shared_tokens: int, own_tokens: int) -> Round:
    counters = ["tokenmill_cached_tokens_total", "tokenmill_prompt_tokens_total"]
    before = {name: server.counter(name) for name in counters}
    rate = agents(server, users, shared_tokens, own_tokens)["output"]
    cached, prompt = (server.counter(name) - before[name] for name in counters)
    return Round(cached / prompt, rate)


def placement(args: argparse.Namespace) -> Table:
    """Cache hits and throughput of agents on replicas, placed by prefix and by round robin."""
    command = [args.bin, "serve", model_path(args.model), f"--replicas={args.replicas}"]
    table = Table(
        f"{args.users} agents, {args.replicas} replicas of {args.model}",
        *("Cached, round robin", "Cached, prefix"),
        *("Output tok/s, round robin", "Output tok/s, prefix", "Ratio (range)"),
    )
    with (
        serving([*command, "--placement=round-robin"]) as in_turn,
        serving([*command, "--placement=prefix"]) as by_prefix,
    ):
        servers = [in_turn, by_prefix]
        for server in servers * args.replicas:
            complete(server, random_ids(16), 4)
        for name, tokens in WORKLOADS.items():
            rounds: dict[Server, list[Round]] = {server: [] for server in servers}
            for turn in range(args.rounds):
                for server in reversed(servers) if turn % 2 else servers:
                    rounds[server].append(run_agents(server, args.users, *tokens))
            hits = [median(one.hit_rate for one in side) for side in rounds.values()]
            rates = [median(one.output_rate for one in side) for side in rounds.values()]
            ratios = [b.output_rate / a.output_rate for a, b in zip(*rounds.values(), strict=True)]
            table.check(
                name,
                *(f"{share:.1%}" for share in hits),
                *(f"{rate:.1f}" for rate in rates),
                f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})",
                target="both higher by prefix",
                met=hits[1] > hits[0] and median(ratios) > 1,
            )
    return table
