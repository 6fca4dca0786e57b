"""Timed streaming requests, and the workloads that the benchmarks make of them."""

import json
import random
import time
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from servers import Server, ServerError

DECODE_STEPS = 64
CROWD_PROMPT = 32
CROWD_OUTPUT = 96

# Tokens per second, by what they count.
Rates = dict[str, float]


@dataclass(frozen=True)
class Reply:
    """Its times are readings of `time.perf_counter`."""

    sent: float
    first_token: float
    last_token: float
    text: str
    prompt_tokens: int
    output_tokens: int

    def prefill_rate(self) -> float:
        return self.prompt_tokens / (self.first_token - self.sent)

    def decode_rate(self) -> float:
        if self.output_tokens < 2:
            raise ServerError(f"a reply is too short to time: {self.text!r}")
        return (self.output_tokens - 1) / (self.last_token - self.first_token)


def chunks(
    server: Server, route: str, body: dict[str, Any]
) -> Generator[dict[str, Any], None, None]:
    streamed = body | {"stream": True, "stream_options": {"include_usage": True}}
    with server.open(route, streamed) as reply:
        for line in reply:
            if line.startswith(b"data: {"):
                chunk = json.loads(line.removeprefix(b"data: "))
                if "error" in chunk:
                    raise ServerError(f"{route} failed: {chunk['error']}")
                yield chunk


def timed(server: Server, route: str, body: dict[str, Any]) -> Reply:
    sent, arrivals, text, usage = time.perf_counter(), [], "", None
    for chunk in chunks(server, route, body):
        usage = chunk.get("usage") or usage
        for choice in chunk.get("choices") or []:
            arrivals.append(time.perf_counter())
            text += choice.get("text") or choice.get("delta", {}).get("content") or ""
    if not usage or not arrivals:
        raise ServerError(f"{route} ended without tokens or usage")
    counts = usage["prompt_tokens"], usage["completion_tokens"]
    return Reply(sent, arrivals[0], arrivals[-1], text, *counts)


def random_ids(count: int) -> list[int]:
    """Ordinary tokens of SmolLM2, in an order that no cache holds."""
    return random.choices(range(1000, 40000), k=count)


def complete(server: Server, prompt: list[int], tokens: int) -> Reply:
    """Samples exactly `tokens` tokens, so that every server does the same work."""
    body = {"prompt": prompt, "max_tokens": tokens, "ignore_eos": True}
    reply = timed(server, "/v1/completions", body | {"temperature": 1, "top_k": 40, "top_p": 0.95})
    asked, done = (len(prompt), tokens), (reply.prompt_tokens, reply.output_tokens)
    if asked != done:
        raise ServerError(f"asked for {asked} prompt and output tokens, and got {done}")
    return reply


def chat(server: Server, message: str, max_tokens: int, **fields: object) -> Reply:
    body = {"messages": [{"role": "user", "content": message}], "max_tokens": max_tokens}
    return timed(server, "/v1/chat/completions", body | {"temperature": 0} | fields)


def output_rate(users: int, work: Callable[[], list[Reply]]) -> float:
    """Output tokens per second while `users` threads each do `work` once."""
    start = time.perf_counter()
    with ThreadPoolExecutor(users) as pool:
        running = [pool.submit(work) for _ in range(users)]
        tokens = sum(reply.output_tokens for user in running for reply in user.result())
    return tokens / (time.perf_counter() - start)


def one_user(server: Server, prompt_tokens: int) -> Rates:
    """Prefill makes the first token, and the decode steps make the rest."""
    reply = complete(server, random_ids(prompt_tokens), 1 + DECODE_STEPS)
    return {"prefill": reply.prefill_rate(), "decode": reply.decode_rate()}


def crowd(server: Server, users: int) -> Rates:
    """Short unrelated requests that arrive together."""

    def ask() -> list[Reply]:
        return [complete(server, random_ids(CROWD_PROMPT), CROWD_OUTPUT)]

    return {"output": output_rate(users, ask)}


def agents(server: Server, users: int, shared_tokens: int = 1024, own_tokens: int = 0) -> Rates:
    """Conversations behind one new system prompt. Three turns each add 48 tokens and get 24.

    Each may have `own_tokens` more before its first turn.
    """
    shared = random_ids(shared_tokens)

    def converse() -> list[Reply]:
        system, turns = shared + random_ids(own_tokens), random_ids(3 * 48)
        return [complete(server, system + turns[: 48 * turn], 24) for turn in (1, 2, 3)]

    return {"output": output_rate(users, converse)}
