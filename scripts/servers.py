"""Starts tokenmill or another server on a loopback port, for the scripts beside this file."""

import contextlib
import json
import re
import socket
import ssl
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from http.client import HTTPResponse
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"
START_SECONDS = 600
REPLY_SECONDS = 900
STOP_SECONDS = 10


class ServerError(Exception):
    """A server did not start, or refused a request."""


@dataclass(frozen=True)
class Server:
    url: str
    pid: int
    opener: urllib.request.OpenerDirector

    def get(self, route: str) -> str:
        with self.opener.open(self.url + route, timeout=REPLY_SECONDS) as reply:
            return str(reply.read().decode())

    def open(self, route: str, body: object) -> HTTPResponse:
        """Posts JSON and returns the reply unread, so that a stream can be timed."""
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self.url + route, json.dumps(body).encode(), headers)
        try:
            reply: HTTPResponse = self.opener.open(request, timeout=REPLY_SECONDS)
        except urllib.error.HTTPError as error:
            reason = error.read().decode(errors="replace")
            raise ServerError(f"{route} answered {error.code}: {reason}") from None
        return reply

    def post(self, route: str, body: object) -> Any:
        with self.open(route, body) as reply:
            return json.load(reply)

    def counter(self, name: str) -> float:
        """The sum of a Prometheus metric over its labels."""
        values = re.findall(rf"^{name}(?:{{.*}})? (\S+)", self.get("/metrics"), re.MULTILINE)
        if not values:
            raise ServerError(f"/metrics has no {name}")
        return sum(map(float, values))

    def memory(self, field: str) -> int:
        """Bytes of `VmRSS` (resident now) or `VmHWM` (its peak). Only Linux has them."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        found = re.search(rf"^{field}:\s*(\d+) kB", status, re.MULTILINE)
        if not found:
            raise ServerError("the server has ended")
        return int(found[1]) * 1024

    def is_healthy(self, route: str = "/health") -> bool:
        try:
            with self.opener.open(self.url + route, timeout=5):
                return True
        except OSError:
            return False


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind((HOST, 0))
        return int(listener.getsockname()[1])


def serving(
    command: Sequence[str | Path],
    tls: ssl.SSLContext | None = None,
    health: str = "/health",
    log_path: Path | None = None,
) -> contextlib.AbstractContextManager[Server]:
    """Runs `command` with `--host` and `--port` added, and waits until it is healthy.

    If the command serves HTTPS, `tls` must trust its certificate.
    """
    port = free_port()
    return listening([*command, "--host", HOST, "--port", str(port)], port, tls, health, log_path)


@contextlib.contextmanager
def listening(
    command: Sequence[str | Path],
    port: int,
    tls: ssl.SSLContext | None,
    health: str,
    log_path: Path | None = None,
) -> Iterator[Server]:
    """Runs a command that already names `port`, and waits until the route `health` answers."""
    # Requests to our own child must not go through a proxy named in the environment.
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
    )
    with (
        log_path.open("a+b") if log_path else tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process,
    ):
        try:
            server = Server(f"{'https' if tls else 'http'}://{HOST}:{port}", process.pid, opener)
            deadline = time.monotonic() + START_SECONDS
            while not server.is_healthy(health):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    output = log.read()[-2000:].decode(errors="replace")
                    raise ServerError(f"{command[0]} did not become healthy:\n{output}")
                time.sleep(0.02)
            yield server
        finally:
            process.terminate()
            try:
                process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
