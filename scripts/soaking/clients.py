"""The kinds of client in the mix. Each makes one visit, and raises if the server wrongs it."""

import json
import shutil
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from random import Random

from servers import Server
from soaking import bodies
from soaking.bodies import RESPONSES, Request
from soaking.plan import Json, Plan
from soaking.wire import STUCK_SECONDS, Client, Fault, ask, is_last, open_socket, read_whole

MAX_RUNNING = 8
JUNK: list[object] = [None, -1, 99999999, 1e99, "", "x", True, [], [[]], {}, {"type": "?"}, "\0"]


@dataclass(frozen=True)
class Visit:
    server: Server
    random: Random
    plan: Plan

    def any_request(self) -> Request:
        return self.random.choice(bodies.GENERATING)(self.random)

    def linger(self, most_seconds: float) -> None:
        time.sleep(self.random.uniform(0, min(most_seconds, self.plan.seconds / 8)))


def asking(make: Callable[[Random], Request]) -> Callable[[Visit], None]:
    return lambda visit: ask(visit.server, *make(visit.random))


def conversation(visit: Visit) -> None:
    """On one connection. It deletes what it stored, or the store would fill for hours."""
    stored: list[str] = []
    model = visit.random.choice(bodies.WRITERS)
    try:
        with Client(visit.server) as client:
            for _ in range(3):
                previous = {"previous_response_id": stored[-1]} if stored else {}
                body = bodies.response(visit.random)[1] | {"model": model, "store": True}
                reply = client.ask(RESPONSES, body | previous)
                stored.append(reply.get("response", reply)["id"])
    finally:
        with Client(visit.server) as client:
            for name in stored:
                for method in ("GET", "DELETE"):
                    client.request(method, f"{RESPONSES}/{name}")
                    client.accepted().read()


def websocket(visit: Visit) -> None:
    """Two turns, and then it leaves during a third."""
    previous = None
    with open_socket(visit.server) as peer:
        for turn in range(3):
            body = bodies.response(visit.random)[1] | {"previous_response_id": previous}
            peer.send(json.dumps(body | {"type": "response.create", "stream": None}))
            while not is_last(event := json.loads(peer.recv(STUCK_SECONDS))):
                if turn == 2:
                    return
            previous = event["response"]["id"]


def reading_state(visit: Visit) -> None:
    with Client(visit.server) as client:
        for route in ("/metrics", "/metrics?format=json", "/health", "/v1/models", "/version"):
            client.request("GET", route)
            client.accepted().read()


def long_text(visit: Visit) -> None:
    size = 6_000_000 if visit.plan.has_real_models else 200_000
    piece = bodies.text(visit.random, 2000) + " and so on."
    body = {"model": "real" if visit.plan.has_real_models else "plain"}
    body["input"] = piece * (size // len(json.dumps(piece)))
    ask(visit.server, "/extras/tokenize/count", body)


def crowd(visit: Visit) -> None:
    """Choices that outgrow the cache together."""
    route, body = bodies.long_reply(visit.random, 6, 450)
    ask(visit.server, route, body | {"model": "plain"})


def leaving_in_queue(visit: Visit) -> None:
    route, body = bodies.long_reply(visit.random, MAX_RUNNING, 1000)
    with ExitStack() as stack:
        hog = stack.enter_context(Client(visit.server))
        hog.submit(route, body | {"stream": True, "priority": -2})
        hog.accepted().readline()
        for make in (bodies.chat, bodies.response, bodies.message):
            later_route, later = make(visit.random)
            waiting = stack.enter_context(Client(visit.server))
            waiting.submit(later_route, later | {"model": body["model"]})
        visit.linger(0.1)


def leaving_in_prefill(visit: Visit) -> None:
    makers = [bodies.long_prompt, bodies.long_prompt, bodies.picture, bodies.video, bodies.pooling]
    with Client(visit.server) as client:
        client.submit(*visit.random.choice(makers)(visit.random))
        visit.linger(0.15)


def leaving_in_decode(visit: Visit) -> None:
    route, body = bodies.long_reply(visit.random, 2, 1500)
    with Client(visit.server) as client:
        client.submit(route, body)
        if body["stream"]:
            client.accepted().read(visit.random.randint(1, 5000))
        else:
            visit.linger(0.2)


def slow_reader(visit: Visit) -> None:
    route, body = visit.any_request()
    with Client(visit.server, has_small_buffer=True) as client:
        client.submit(route, body | {"stream": True})
        read_whole(client.accepted(), pause=min(0.03, visit.plan.seconds / 1000))


def stalled_reader(visit: Visit) -> None:
    """Its stream outgrows the socket's buffers. It reads on in time, or stays past the timeout."""
    route, body = bodies.long_reply(visit.random, 2, 500 if visit.plan.has_real_models else 50)
    with Client(visit.server, has_small_buffer=True) as client:
        client.submit(route, body | {"stream": True, "logprobs": 250})
        reply = client.accepted()
        if visit.random.random() < 0.5:
            visit.linger(20)
            read_whole(reply)
        else:
            visit.linger(150)


def half_sent(visit: Visit) -> None:
    route, body = visit.any_request()
    data = json.dumps(body | {"padding": "x" * visit.random.choice([0, 0, 300_000])})
    whole = f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n{data}"
    with Client(visit.server) as client:
        client.send(whole[: int(len(whole) * visit.random.random() ** 2)].encode())
        visit.linger(visit.random.choice([90] + [0.5] * 40))
        if visit.random.random() < 0.5:
            client.sock.shutdown(socket.SHUT_WR)
            if client.sock.recv(10).startswith((b"HTTP/1.1 5", b"HTTP/1.1 2")):
                raise Fault("half a request was not refused")


def bad_request(visit: Visit) -> None:
    random, (route, body) = visit.random, visit.any_request()
    requests: list[tuple[str, Json | bytes]] = [
        (route, json.dumps(body).encode()[: random.randrange(60)]),
        (route, random.randbytes(200)),
        (route, b"[" * 5000),
        (route, body | {"model": "absent"}),
        (route, body | {"model": "embedder"}),
        (route + "/absent", body),
        (bodies.COMPLETIONS, {"prompt": [99999999]}),
        (bodies.COMPLETIONS, {"prompt": [5] * 3000}),
        (bodies.COMPLETIONS, {"prompt": "a", "guided_regex": "(("}),
        bodies.with_file(random, "viewer", "image_url", bodies.png(random)[:-30]),
        bodies.with_file(random, "listener", "audio_url", b"RIFF" + random.randbytes(99)),
    ]
    route, bad = (route, b" " * (9 << 20)) if random.random() < 0.01 else random.choice(requests)
    with Client(visit.server) as client:
        client.submit(route, bad)
        reply = client.getresponse()
        if reply.status // 100 != 4 or not json.load(reply)["error"]["message"]:
            raise Fault(f"status {reply.status} for {bad!r}")


def spoilt_field(visit: Visit) -> None:
    """The request may still be valid."""
    random = visit.random
    route, body = random.choice([*bodies.GENERATING, bodies.pooling, bodies.tokens])(random)
    field = random.choice([name for name in body if name != "store"])
    body[field] = random.choice(JUNK)
    with Client(visit.server) as client:
        client.submit(route, body)
        reply = client.getresponse()
        if reply.status >= 500:
            raise Fault(f"status {reply.status} for {field}={body[field]!r}: {reply.read()!r}")
        read_whole(reply)


def mix(plan: Plan) -> dict[str, tuple[float, Callable[[Visit], None]]]:
    """Each kind of client by name, with how often it comes."""
    makers = {bodies.chat: 12, bodies.completion: 6, bodies.response: 4, bodies.message: 6}
    makers |= {bodies.pooling: 6, bodies.tokens: 4, bodies.picture: 4, bodies.sound: 1}
    if plan.has_real_models:
        makers[bodies.real] = 2
    if shutil.which("ffmpeg"):
        makers[bodies.video] = 1
    others = {conversation: 2, websocket: 2, reading_state: 2, long_text: 0.03, crowd: 0.3}
    others |= {leaving_in_queue: 2, leaving_in_prefill: 3, leaving_in_decode: 3}
    others |= {slow_reader: 2, stalled_reader: 0.15, half_sent: 3, bad_request: 6, spoilt_field: 6}
    return {make.__name__: (weight, asking(make)) for make, weight in makers.items()} | {
        visit.__name__: (weight, visit) for visit, weight in others.items()
    }
