"""Sends requests over plain sockets, so that a client can misbehave, and judges the replies."""

import json
import socket
import time
from http.client import HTTPConnection, HTTPResponse
from typing import Any
from urllib.parse import urlsplit

from websockets.sync.client import ClientConnection, connect

from servers import HOST, Server
from soaking.plan import Json

# A reply that is being read and has not ended by then is stuck.
STUCK_SECONDS = 180
BUSY = 429
LAST_EVENTS = {"response.completed", "response.incomplete", "message_stop"}


class Fault(Exception):
    """The server did something that it must not."""


class Busy(Exception):
    """The queue was full, which is a right answer to any request."""


class Client(HTTPConnection):
    def __init__(self, server: Server, has_small_buffer: bool = False) -> None:
        super().__init__(HOST, urlsplit(server.url).port)
        self.sock = socket.socket()
        self.sock.settimeout(STUCK_SECONDS)
        if has_small_buffer:
            self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        self.sock.connect((self.host, self.port))

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(self, route: str, body: Json | bytes) -> None:
        self.request("POST", route, body if isinstance(body, bytes) else json.dumps(body).encode())

    def accepted(self) -> HTTPResponse:
        reply = self.getresponse()
        if reply.status == BUSY:
            raise Busy
        if reply.status != 200:
            raise Fault(f"status {reply.status}: {reply.read()!r}")
        return reply

    def ask(self, route: str, body: Json) -> Any:
        self.submit(route, body)
        return read_whole(self.accepted())


def ask(server: Server, route: str, body: Json) -> Any:
    with Client(server) as client:
        return client.ask(route, body)


def timeless(choices: list[Json]) -> list[Json]:
    return [choice | {"arrival_time": None} for choice in choices]


def open_socket(server: Server) -> ClientConnection:
    url = server.url.replace("http", "ws", 1) + "/v1/responses"
    return connect(url, proxy=None, open_timeout=STUCK_SECONDS, max_queue=None)


def is_last(event: Json) -> bool:
    """Raises if the event of a stream or a socket is an error."""
    error = event.get("error") or event.get("response", {}).get("error")
    if error and (error.get("code") == "queue_full" or error.get("type") == "rate_limit_error"):
        raise Busy
    if error or event.get("type") in ("error", "response.failed"):
        raise Fault(f"an error in the stream: {event}")
    return event.get("type") in LAST_EVENTS


def read_whole(reply: HTTPResponse, pause: float = 0) -> Any:
    """Gives the JSON, or a stream's last event. It waits `pause` seconds after each event."""
    if not reply.getheader("Content-Type", "").startswith("text/event-stream"):
        return json.load(reply)
    deadline = time.monotonic() + STUCK_SECONDS
    event: Json = {}
    has_ended = False
    for line in reply:
        if time.monotonic() > deadline:
            raise TimeoutError("the stream goes on and on")
        if line.startswith(b"data: [DONE]"):
            has_ended = True
        elif line.startswith(b"data:"):
            has_ended = is_last(event := json.loads(line[5:]))
            if pause:
                time.sleep(pause)
    if not has_ended:
        raise Fault(f"the stream broke off after {event}")
    return event
