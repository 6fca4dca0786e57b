"""Two models take turns in the memory for one. Each load must give back all that it took."""

from harness import Table
from soaking import bodies, process
from soaking.plan import Json, Plan, check_none, fixture
from soaking.process import Holdings
from soaking.wire import ask

MODELS = ["qwen3_vl", "gemma3-vision"]


def swap_models(plan: Plan, table: Table) -> None:
    models = [{"model": fixture(f"{name}/hf"), "alias": name} for name in MODELS]
    settings: Json = {"memory_limit": "256MiB", "cache_memory": "100MiB", "models": models}
    random = plan.random("swaps")
    route, body = bodies.with_file(random, "", "image_url", bodies.png(random))
    body |= {"stream": False, "logprobs": True}
    with plan.serve(settings | {"disk_cache": str(plan.folder / "pages")}) as server:

        def turn() -> list[object]:
            return [ask(server, route, body | {"model": name})["choices"] for name in MODELS]

        first, before, readings, faults = turn(), Holdings.of(server), [], []
        for round_ in range(plan.rounds):
            if turn() != first:
                faults.append(f"round {round_} gave other bits")
            readings.append(server.memory("RssAnon"))
        unloads = plan.log.read_text().count("Unloaded")
        least = 2 * plan.rounds
        table.check("swaps", "Models unloaded", unloads, target=f">= {least}", met=unloads >= least)
        check_none(table, "swaps", "Replies that changed", faults)
        process.check_holdings(table, "swaps", server, before)
        process.check_flat(table, "swaps", readings, is_long=plan.rounds >= 100)
