"""Large bodies, whose memory must go back to the system and not stay with the allocator."""

from harness import Table
from soaking import bodies
from soaking.plan import Plan, fixture
from soaking.process import MIB, wait_for
from soaking.wire import ask

BODY_MIB = 6


def send_large_bodies(plan: Plan, table: Table) -> None:
    with plan.serve({"model": fixture("llama/hf")}) as server:

        def send(mib: int) -> None:
            ask(server, bodies.COMPLETIONS, {"prompt": "a", "max_tokens": 1, "x": "x" * mib * MIB})

        def kept_mib() -> float:
            return (server.memory("RssAnon") - before) / MIB

        send(0)
        before = server.memory("RssAnon")
        for _ in range(3):
            send(BODY_MIB)
        met, what = wait_for(lambda: kept_mib() < BODY_MIB), f"MiB kept of {BODY_MIB} MiB bodies"
        table.check("buffers", what, f"{kept_mib():.1f}", target=f"< {BODY_MIB}", met=met)
