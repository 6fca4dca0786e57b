"""Clients that leave while FFmpeg works for them. A stand-in for it takes as long as it is let."""

import json
import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import Table
from servers import Server
from soaking import bodies
from soaking.plan import Json, Plan, check_none, fixture
from soaking.process import SETTLING_SECONDS, wait_for
from soaking.wire import Client, open_socket

SOCKET = "a WebSocket"


@contextmanager
def waiting(server: Server, route: str, body: Json) -> Iterator[None]:
    if route == SOCKET:
        with open_socket(server) as peer:
            peer.send(json.dumps(body | {"type": "response.create"}))
            yield
    else:
        with Client(server) as client:
            client.submit(route, body)
            yield


def leave_during_decoding(plan: Plan, table: Table) -> None:
    if not shutil.which("ffprobe"):
        table.row("ffmpeg", "NOT RUN", "install FFmpeg")
        return
    chat = {"messages": bodies.video(plan.random("ffmpeg"))[1]["messages"]}
    response = {"input": chat["messages"]}
    requests = [(bodies.CHAT, chat | {"stream": stream}) for stream in (False, True)]
    requests += [(bodies.RESPONSES, response), (SOCKET, response)]
    record, faults = plan.folder / "pid", []
    script = f"#!/bin/sh\necho $$ >{shlex.quote(str(record))}\nexec sleep {2 * SETTLING_SECONDS}\n"
    path = f"PATH={plan.folder}:{os.environ['PATH']}"

    def is_running() -> bool:
        pid = record.read_text().strip()
        return bool(pid) and Path("/proc", pid).exists()

    with plan.serve({"model": fixture("qwen3_vl/hf")}, path) as server:
        # In this order, since `ffmpeg` is run only after the real `ffprobe`.
        for program in ("ffmpeg", "ffprobe"):
            (plan.folder / program).write_text(script)
            (plan.folder / program).chmod(0o700)
            for route, body in requests:
                record.write_text("")
                with waiting(server, route, body):
                    if not wait_for(is_running):
                        faults.append(f"{program} did not start for {route}")
                if not wait_for(lambda: not is_running()):
                    faults.append(f"{program} outlived its client on {route}")
    check_none(table, "ffmpeg", f"Programs that outlived {2 * len(requests)} clients", faults)
