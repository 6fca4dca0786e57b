"""What Linux knows of a running server."""

import contextlib
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import Table
from servers import Server

MIB = 1 << 20
# The server keeps an idle helper thread for 10 seconds.
SETTLING_SECONDS = 30


@dataclass(frozen=True)
class Holdings:
    threads: int
    descriptors: int

    @classmethod
    def of(cls, server: Server) -> "Holdings":
        """Without the thread for slow grammars, which a model starts when it first needs it."""
        threads = 0
        for task in os.listdir(f"/proc/{server.pid}/task"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                threads += Path(f"/proc/{server.pid}/task/{task}/comm").read_text() != "grammars\n"
        return cls(threads, len(os.listdir(f"/proc/{server.pid}/fd")))

    def is_within(self, other: "Holdings") -> bool:
        return self.threads <= other.threads and self.descriptors <= other.descriptors

    def __str__(self) -> str:
        return f"{self.threads} and {self.descriptors}"


def cpu_seconds(server: Server) -> float:
    """With those of the programs that it has run."""
    fields = Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def wait_for(condition: Callable[[], bool]) -> bool:
    """False if it has not come true in far more time than it should take."""
    deadline = time.monotonic() + SETTLING_SECONDS
    while not (is_true := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return is_true


def check_holdings(table: Table, part: str, server: Server, before: Holdings) -> None:
    met, after = wait_for(lambda: Holdings.of(server).is_within(before)), Holdings.of(server)
    table.check(part, "Threads and descriptors at rest", after, target=f"<= {before}", met=met)


def check_flat(table: Table, part: str, readings: list[int], is_long: bool) -> None:
    """Compares the medians of the second and the last quarter. The first fills the caches."""
    size = max(len(readings) // 4, 1)
    early, late = (sorted(it)[size // 2] / MIB for it in (readings[size:][:size], readings[-size:]))
    what, result = "Own memory, second and last quarter", f"{early:.1f} and {late:.1f} MiB"
    if is_long:
        table.check(part, what, result, target="at most 5% more", met=late <= 1.05 * early)
    else:
        table.row(part, what, f"{result}; too short a run to judge")
