"""A slow stand-in for the Hugging Face hub, with one repository."""

import contextlib
import hashlib
import json
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from servers import HOST

PIECE_BYTES = 4096


class Hub(ThreadingHTTPServer):
    def __init__(self, files: dict[str, bytes]) -> None:
        super().__init__((HOST, 0), Handler)
        self.files = files
        self.url = f"http://{HOST}:{self.server_port}"
        self.sent_bytes = 0
        # Each download's file, and where it began.
        self.downloads: list[tuple[str, int]] = []

    def etag(self, name: str) -> str:
        return hashlib.sha256(self.files[name]).hexdigest()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        Thread(target=self.serve_forever, args=[0.05]).start()
        try:
            yield
        finally:
            self.shutdown()
            self.server_close()


class Handler(BaseHTTPRequestHandler):
    server: Hub

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *_: object) -> None:
        pass

    def do_GET(self) -> None:
        hub, name = self.server, self.path.rpartition("/")[2]
        if self.path.startswith("/api/"):
            listing = {"sha": "a" * 40, "siblings": [{"rfilename": it} for it in hub.files]}
            self.begin(200, len(body := json.dumps(listing).encode()), {})
            self.wfile.write(body)
            return
        if name not in hub.files:
            return self.send_error(404)
        file = hub.files[name]
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        headers = {"ETag": f'"{hub.etag(name)}"'}
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(file) - 1}/{len(file)}"
        self.begin(206 if start else 200, len(file) - start, headers)
        if self.command == "GET":
            hub.downloads.append((name, start))
            for at in range(start, len(file), PIECE_BYTES):
                hub.sent_bytes += self.wfile.write(file[at : at + PIECE_BYTES])
                time.sleep(0.002)

    do_HEAD = do_GET

    def begin(self, status: int, length: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(length)}).items():
            self.send_header(name, value)
        self.end_headers()
