"""Workers behind the real vllm-router, all on loopback, and clients that keep them busy."""

import contextlib
import http.client
import itertools
import json
import os
import signal
import sys
import threading
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

from servers import HOST, Server, ServerError, free_port, listening

FIXTURES = Path(__file__).parents[1] / "fixtures"
MODEL = FIXTURES / "qwen3/hf"
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
# The router tries these again on another worker. It passes the others on once.
RETRIED = [CHAT, COMPLETIONS]
ROUTES = [*RETRIED, RESPONSES, MESSAGES]
CLIENTS = 4
PATIENCE = 120
# Those of docs/scaling.md. By default the router notices a dead worker after three minutes or ten
# failures, and gives a request up after five.
ROUTER_FLAGS = [
    "--balance-abs-threshold=8",
    "--worker-startup-check-interval=1",
    "--health-check-interval-secs=1",
    "--health-failure-threshold=2",
    "--health-success-threshold=1",
    "--cb-failure-threshold=2",
    "--cb-timeout-duration-secs=2",
    "--retry-max-retries=10",
]


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def stop(server, how):
    """Signals the process and gives its exit status. It stays a zombie until `listening` ends."""
    os.kill(server.pid, how)
    return os.waitid(os.P_PID, server.pid, os.WEXITED | os.WNOWAIT).si_status


@dataclass(frozen=True)
class Router(Server):
    own_metrics: Server

    def prefix_hits(self):
        """How many requests it has sent to the worker that had seen their prefix."""
        lines = self.own_metrics.get("/metrics").splitlines()
        return sum(int(line.split()[-1]) for line in lines if 'outcome="prefix_hit"' in line)


class Cluster(contextlib.ExitStack):
    def __init__(self, binary):
        super().__init__()
        self.binary = binary

    def start(self, command, port, health):
        command = [*command, f"--host={HOST}", f"--port={port}"]
        server = self.enter_context(listening(command, port, None, health))
        self.callback(stop, server, signal.SIGKILL)
        return server

    def worker(self, *flags, model=MODEL, replacing=None):
        port = int(replacing.url.rpartition(":")[2]) if replacing else free_port()
        return self.start([self.binary, "serve", model, "--threads=1", *flags], port, "/health")

    def router(self, *flags, environment=()):
        port = free_port()
        metrics_port = next(other for other in iter(free_port, None) if other != port)
        command = ["env", f"NO_PROXY={HOST}", *environment, sys.executable]
        command += ["-m", "vllm_router.launch_router", *ROUTER_FLAGS, *flags]
        command += [f"--prometheus-host={HOST}", f"--prometheus-port={metrics_port}"]
        router = self.start(command, port, "/readiness")
        metrics = Server(f"http://{HOST}:{metrics_port}", router.pid, router.opener)
        return Router(router.url, router.pid, router.opener, metrics)

    def balancer(self, workers, *flags):
        return self.router(*flags, "--worker-urls", *(worker.url for worker in workers))


def question(route, text, tokens=40):
    """The same greedy request in each route's words."""
    messages = [{"role": "user", "content": text}]
    return {"temperature": 0} | {
        CHAT: {"messages": messages, "max_tokens": tokens},
        COMPLETIONS: {"prompt": text, "max_tokens": tokens},
        RESPONSES: {"input": text, "max_output_tokens": tokens},
        MESSAGES: {"messages": messages, "max_tokens": tokens},
    }[route]


def answer(server, route, body):
    """The text of a reply. A stream that does not end as it should is an error."""
    if not body.get("stream"):
        reply = server.post(route, body)
        return {
            CHAT: lambda: reply["choices"][0]["message"]["content"],
            COMPLETIONS: lambda: reply["choices"][0]["text"],
            RESPONSES: lambda: reply["output"][0]["content"][0]["text"],
            MESSAGES: lambda: reply["content"][0]["text"],
        }[route]()
    with server.open(route, body) as stream:
        data = [line[6:].strip() for line in stream if line.startswith(b"data: ")]
    events = [json.loads(it) if it != b"[DONE]" else {"type": "done"} for it in data]
    endings = {"done", "response.completed", "response.incomplete", "message_stop"}
    if not events or events[-1].get("type") not in endings:
        raise ServerError(f"{route} broke off after {events[-1:]}")
    return "".join(map(text_in, events))


def text_in(event):
    match event:
        case (
            {"choices": [{"delta": {"content": str(text)}}]}
            | {"choices": [{"text": text}]}
            | {"type": "response.output_text.delta", "delta": text}
            | {"type": "content_block_delta", "delta": {"text": text}}
        ):
            return text
    return ""


@dataclass(frozen=True)
class Result:
    sent: float
    is_streamed: bool
    problem: str | None


class Load:
    """Clients that never retry. Each reply must be the one that `reference` gives directly."""

    def __init__(self, router, routes, reference):
        self.router, self.results, self.is_over = router, [], False
        bodies = {route: question(route, "Tell me about rivers.") for route in routes}
        self.cases = [
            (route, body | {"stream": stream}, answer(reference, route, body))
            for route, body in bodies.items()
            for stream in (False, True)
        ]
        assert all(expected for _, _, expected in self.cases)
        self.threads = [threading.Thread(target=self.ask, args=[n]) for n in range(CLIENTS)]

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.is_over = True
        for thread in self.threads:
            thread.join()

    def ask(self, first):
        for route, body, expected in itertools.islice(itertools.cycle(self.cases), first, None):
            if self.is_over:
                return
            sent = time.monotonic()
            try:
                # With a salt of its own, a request has no worker that the router would prefer.
                text = answer(self.router, route, body | {"cache_salt": uuid.uuid4().hex})
                problem = None if text == expected else f"{route} said {text!r}"
            except (ServerError, OSError, http.client.HTTPException, ValueError, KeyError) as error:
                problem = f"{route}: {error!r}"
            self.results.append(Result(sent, body["stream"], problem))

    def go_on(self):
        """Waits until there has been time for each client to try each case."""
        count = len(self.results) + 2 * CLIENTS * len(self.cases)
        eventually(lambda: len(self.results) >= count)

    def problems(self):
        return [result.problem for result in self.results if result.problem]
