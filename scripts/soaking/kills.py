"""Kills while the disk cache or a batch's output is being written."""

import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from http.client import HTTPException
from pathlib import Path
from random import Random

from harness import Table
from servers import Server
from soaking import bodies
from soaking.plan import Json, Plan, check_none, fixture
from soaking.process import wait_for
from soaking.wire import ask, timeless

DISK_MODELS = ["llama/hf", "qwen3_5-trained/hf", "gemma3/hf"]
# A folder starts afresh after this many kills.
KILLS_PER_FOLDER = 10
ROWS_PER_KILL = 10
# A short batch can end before any kill lands, and is then begun again.
BATCH_ATTEMPTS = 50


def kill_when(
    command: Sequence[str], is_due: Callable[[], bool], variables: dict[str, str] | None = None
) -> bool:
    """False if the command ended first."""
    silence = subprocess.DEVNULL
    with subprocess.Popen(command, stdout=silence, stderr=silence, env=variables) as child:
        while child.poll() is None and not is_due():
            time.sleep(0.001)
        child.kill()
        return child.wait() == -signal.SIGKILL


@dataclass
class Prompt:
    ids: list[int]
    choices: object = None
    # The most of it that a restart has found on disk.
    stored: int = 0

    def send(self, server: Server) -> tuple[object, int]:
        body = {"prompt": self.ids, "max_tokens": 2, "logprobs": 2, "seed": 1, "ignore_eos": True}
        reply = ask(server, bodies.COMPLETIONS, body)
        return timeless(reply["choices"]), reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    @classmethod
    def answered(cls, server: Server, random: Random) -> "Prompt":
        prompt = cls(random.choices(range(10, 300), k=random.randint(40, 400)))
        prompt.choices = prompt.send(server)[0]
        return prompt

    def check(self, server: Server) -> list[str]:
        choices, cached = self.send(server)
        faults = ["a reply changed"] if choices != self.choices else []
        if cached < self.stored:
            faults.append(f"{cached} tokens were found, where there had been {self.stored}")
        self.stored = cached
        return faults


def keep_writing(server: Server, random: Random, known: list[Prompt]) -> list[Prompt]:
    """Gives the new prompts that were answered before the server died."""
    answered: list[Prompt] = []
    with contextlib.suppress(OSError, HTTPException, json.JSONDecodeError):
        while True:
            answered.append(prompt := Prompt.answered(server, random))
            # This replaces the entry of a page that was not full.
            Prompt(random.choice(known + answered).ids + prompt.ids[:40]).send(server)
    return answered


def await_a_write(folder: Path, seconds: float) -> None:
    """A write takes microseconds, so a kill at any moment would seldom meet one."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and not litter(folder):
        pass


def has_entries(folder: Path) -> bool:
    return any(folder.glob("*.page"))


def litter(folder: Path) -> list[str]:
    return [name for name in os.listdir(folder) if not name.endswith(".page")]


def kill_disk_writes(plan: Plan, table: Table) -> None:
    random = plan.random("disk")
    faults: list[str] = []
    torn = found = 0
    for group, first in enumerate(range(0, plan.rounds, KILLS_PER_FOLDER)):
        folder, model = plan.folder / str(group), DISK_MODELS[group % len(DISK_MODELS)]
        known: list[Prompt] = []
        for kills_left in range(min(KILLS_PER_FOLDER, plan.rounds - first), -1, -1):
            settings = {"model": fixture(model), "disk_cache": str(folder)}
            with plan.serve(settings) as server, ThreadPoolExecutor(1) as pool:
                faults += [f"{name} is left over" for name in litter(folder)]
                faults += [fault for prompt in known for fault in prompt.check(server)]
                found += sum(prompt.stored for prompt in known)
                if not known:
                    known = [Prompt.answered(server, random)]
                    wait_for(partial(has_entries, folder))
                if kills_left:
                    writing = pool.submit(keep_writing, server, Random(random.random()), known)
                    time.sleep(random.uniform(0.05, 0.25))
                    await_a_write(folder, random.choice([0, 0.5, 0.5]))
                    os.kill(server.pid, signal.SIGKILL)
                    known = known + writing.result()[-2:]
            torn += bool(litter(folder))
            faults += [it for it in plan.log.read_text().splitlines() if "damaged" in it]
    table.row("disk", "Kills", f"{plan.rounds}; {torn} in the middle of an entry")
    table.check("disk", "Tokens found after kills", found, target="> 0", met=found > 0)
    check_none(table, "disk", "Entries lost, replies changed and litter", faults)


def batch_line(random: Random, number: int) -> str:
    """Some are refused, and get a row all the same."""
    route, body = random.choice([bodies.chat, bodies.completion, bodies.pooling])(random)
    body |= {"stream": False, "max_tokens": 4}
    return json.dumps({"custom_id": str(number), "method": "POST", "url": route, "body": body})


def essence(line: bytes) -> object:
    """A row without its random ids and its times."""
    row: Json = json.loads(line)
    body = (row["response"] or {}).get("body") or {}
    choices = timeless(body.get("choices", []))
    for choice in choices:
        for call in choice.get("message", {}).get("tool_calls") or []:
            del call["id"]
    return row["id"], row["custom_id"], row["error"], choices, body.get("data")


def kill_batches(plan: Plan, table: Table) -> None:
    random, count = plan.random("batch"), plan.rounds * ROWS_PER_KILL
    requests, output = plan.folder / "in.jsonl", plan.folder / "out.jsonl"
    requests.write_text("".join(batch_line(random, number) + "\n" for number in range(count)))
    command = [str(plan.binary), "run-batch", fixture("llama/hf"), "-i", str(requests)]
    command += ["-o", str(output), "--threads=1", "--max-running=2"]

    def finish() -> bytes:
        ended = subprocess.run(command, capture_output=True, text=True)
        if ended.returncode not in (0, 3):
            ended.check_returncode()
        return output.read_bytes()

    def kill_at(size: int) -> bool:
        return kill_when(command, lambda: output.stat().st_size >= size)

    def run_with_kills() -> int:
        """Gives the number of kills that left rows to write."""
        kept, kills = b"", 0
        output.write_bytes(b"")
        for size in sorted(random.randrange(len(reference) * 9 // 10) for _ in range(plan.rounds)):
            was_killed = kill_at(max(size, len(kept) + 1))
            written = output.read_bytes()
            if not written.startswith(kept):
                faults.append("a row that had been written changed")
            kept = written[: written.rfind(b"\n") + 1]
            kills += was_killed and kept.count(b"\n") < count
        return kills

    reference = finish()
    faults: list[str] = []
    for _ in range(BATCH_ATTEMPTS):
        if kills := run_with_kills():
            break
    rows, expected = ([*map(essence, it.splitlines())] for it in (finish(), reference))
    if not len(rows) == len(expected) == count:
        faults.append(f"there are {len(rows)} rows for {count} requests")
    faults += [
        f"{row} is not {right}" for row, right in zip(rows, expected, strict=False) if row != right
    ]
    table.check("batch", f"Kills in a run of {count} rows", kills, target="> 0", met=kills > 0)
    check_none(table, "batch", "Rows lost, repeated or changed", faults)
