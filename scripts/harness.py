"""What the benchmark scripts share: where their files are, and their tables and exit status."""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path

from servers import ServerError

PEER_HOME = Path(os.environ.get("PEER_HOME") or Path.home() / ".cache/tokenmill-peer")
RELEASE_BINARY = Path(__file__).resolve().parents[1] / "target/release/tokenmill"


def installed(path: str) -> Path:
    if not (PEER_HOME / path).exists():
        raise FileNotFoundError(f"{PEER_HOME / path} does not exist; run scripts/setup_peer.sh")
    return PEER_HOME / path


def model_path(name: str) -> Path:
    """A path, or the name of a file that setup_peer.sh makes, such as `135M-Q8_0`."""
    return Path(name) if Path(name).exists() else installed(f"gguf/{name}.gguf")


def binary(path: str) -> Path:
    if not Path(path).is_file():
        raise argparse.ArgumentTypeError(f"{path} does not exist; run `cargo build --release`")
    return Path(path).absolute()


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError("give a whole number of at least 1")
    return int(text)


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Table:
    """Prints Markdown a row at a time. The last two columns are a target and its verdict."""

    def __init__(self, *headings: str) -> None:
        self.all_met = True
        self.line(*headings, "Target", "Verdict")
        print("|---" * (len(headings) + 2) + "|", flush=True)

    def row(self, *cells: object) -> None:
        self.line(*cells, "-", "-")

    def check(self, *cells: object, target: str, met: bool) -> None:
        self.all_met &= met
        self.line(*cells, target, "met" if met else "MISSED")

    @staticmethod
    def line(*cells: object) -> None:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def run(benchmark: Callable[[], Table]) -> None:
    """Exits with 1 if a target was missed, and with 2 if there was no measurement."""
    # The targets are the CPU's, and tokenmill would take a GPU if it found one.
    os.environ["TOKENMILL_DEVICE"] = "cpu"
    try:
        sys.exit(0 if benchmark().all_met else 1)
    except (ServerError, OSError, HTTPException, subprocess.CalledProcessError) as error:
        print(f"error: {error}\n{getattr(error, 'stderr', '')}".rstrip(), file=sys.stderr)
        sys.exit(2)
