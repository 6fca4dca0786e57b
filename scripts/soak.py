"""Soaks a server under a memory cap, swaps models, and kills downloads, caches and batch runs.

It starts everything that it talks to, on loopback. It needs Linux, and `pip install websockets`.
"""

import argparse
import tempfile
from pathlib import Path

import harness
from soaking import buffers, decoders, downloads, kills, load, swaps
from soaking.plan import Plan

PARTS = {
    "load": load.soak,
    "buffers": buffers.send_large_bodies,
    "swaps": swaps.swap_models,
    "ffmpeg": decoders.leave_during_decoding,
    "download": downloads.kill_downloads,
    "disk": kills.kill_disk_writes,
    "batch": kills.kill_batches,
}


def main() -> harness.Table:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=harness.binary, default=str(harness.RELEASE_BINARY))
    parser.add_argument("--only", choices=PARTS, action="append", help="may be repeated")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=harness.positive, help="of load; 1200 by default")
    parser.add_argument("--rounds", type=harness.positive, help="of each other part; 100")
    parser.add_argument(
        "--cpu", type=harness.positive, default=100, help="percent of a core for the load"
    )
    parser.add_argument("--quick", action="store_true", help="5 s, 4 rounds, only tiny models")
    args = parser.parse_args()

    table = harness.Table("Part", "What", "Result")
    for name in args.only or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            plan = Plan(
                binary=args.binary,
                folder=Path(folder),
                seed=args.seed,
                seconds=args.seconds or (5 if args.quick else 1200),
                rounds=args.rounds or (4 if args.quick else 100),
                cores=args.cpu / 100,
                has_real_models=not args.quick,
            )
            PARTS[name](plan, table)
    return table


if __name__ == "__main__":
    harness.run(main)
