"""Kills during a download."""

import shutil
import subprocess
import time
from pathlib import Path

from harness import Table
from soaking.hub import Hub
from soaking.kills import kill_when
from soaking.plan import FIXTURES, Plan, check_none


class Downloader:
    """Runs a sharded model of the hub's, with a cache of its own and no other variables."""

    def __init__(self, plan: Plan, hub: Hub) -> None:
        self.hub, self.home = hub, plan.folder / "home"
        self.command = [str(plan.binary), "run", "org/repo", "Hello", "--seed=1", "--max-tokens=9"]
        self.command += ["--threads=1", "--device=cpu"]
        self.variables = {"HF_ENDPOINT": hub.url, "HF_HOME": str(self.home)}

    def answer(self, **more: str) -> bytes | None:
        ended = subprocess.run(self.command, env=self.variables | more, capture_output=True)
        return None if ended.returncode else ended.stdout

    def kill_after(self, more_bytes: float, more_seconds: float) -> bool:
        goal = self.hub.sent_bytes + more_bytes

        def is_due() -> bool:
            if self.hub.sent_bytes < goal:
                return False
            time.sleep(more_seconds)
            return True

        return kill_when(self.command, is_due, self.variables)

    def files(self, pattern: str) -> list[Path]:
        return sorted(self.home.glob(f"hub/models--org--repo/{pattern}"))

    def partial_sizes(self) -> dict[str, int]:
        sizes = {it.stem: it.stat().st_size for it in self.files("blobs/*.incomplete")}
        return {name: sizes.get(self.hub.etag(name), 0) for name in self.hub.files}

    def wrong_files(self) -> list[str]:
        blobs = [it for it in self.files("blobs/*") if it.suffix != ".incomplete"]
        wrong = [it for it in blobs if it.read_bytes() not in self.hub.files.values()]
        links = self.files("snapshots/*/*")
        wrong += [it for it in links if it.read_bytes() != self.hub.files[it.name]]
        return [f"{path} passes for whole" for path in wrong]


def kill_downloads(plan: Plan, table: Table) -> None:
    hub = Hub({path.name: path.read_bytes() for path in (FIXTURES / "llama/hf").iterdir()})
    random, downloader = plan.random("download"), Downloader(plan, hub)
    faults: list[str] = []
    kills = resumed = finished = 0
    with hub.running():
        expected, whole, size = downloader.answer(), downloader.files("**/*"), hub.sent_bytes
        if expected is None or not size:
            faults.append("the model does not download and run")
        while kills < plan.rounds and not faults:
            shutil.rmtree(downloader.home)
            is_running = True
            while is_running:
                partial, hub.downloads = downloader.partial_sizes(), []
                # The small files come first, and get as many kills as the large ones.
                is_running = downloader.kill_after(size ** random.random(), random.random() / 100)
                kills += is_running
                resumed += sum(start > 0 for _, start in hub.downloads)
                again = [name for name, start in hub.downloads if start < partial[name]]
                faults += [f"{name} began again" for name in again] + downloader.wrong_files()
                if downloader.answer(HF_HUB_OFFLINE="1") not in (None, expected):
                    faults.append("offline, a part of the files passed for the model")
                is_running &= kills < plan.rounds
            finished += 1
            if downloader.answer() != expected or downloader.files("**/*") != whole:
                faults.append(f"the download ended as {downloader.files('**/*')}")
            faults += downloader.wrong_files()
    table.row("download", "Kills", f"{kills} in {finished} downloads; {resumed} files resumed")
    check_none(table, "download", "Bytes lost, wrong files and litter", faults)
