"""What every part of the soak is given."""

import contextlib
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import servers
from harness import Table

FIXTURES = Path(__file__).resolve().parents[2] / "tests/fixtures"

Json = dict[str, Any]


@dataclass(frozen=True)
class Plan:
    binary: Path
    folder: Path
    seed: int
    seconds: int
    rounds: int
    cores: float
    has_real_models: bool

    @property
    def log(self) -> Path:
        return self.folder / "server.log"

    def random(self, purpose: object) -> Random:
        return Random(f"{self.seed} {purpose}")

    def serve(
        self, settings: Json, *variables: str
    ) -> contextlib.AbstractContextManager[servers.Server]:
        config = self.folder / "config.json"
        config.write_text(json.dumps({"threads": 1, **settings}))
        command = ["env", *variables, str(self.binary), "serve", "--config", str(config)]
        return servers.serving(command, log_path=self.log)


def fixture(path: str) -> str:
    return str(FIXTURES / path)


def check_none(table: Table, part: str, what: str, faults: Sequence[str]) -> None:
    table.check(part, what, len(faults), target="0", met=not faults)
    for fault in faults[:20]:
        print(f"{part}: {fault:.600}", file=sys.stderr)
