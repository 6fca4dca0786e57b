"""Mixed clients against one server under a memory cap, and the verdict on it."""

import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random
from threading import Lock

from harness import Table
from servers import Server
from soaking import bodies, clients, process
from soaking.plan import Json, Plan, check_none, fixture
from soaking.process import MIB, Holdings
from soaking.wire import Busy, ask

WORKERS = 12
DISK_BYTES = 24 * MIB
PROBE_SECONDS = 30
GAUGES = ["vllm:num_requests_waiting", "vllm:num_requests_running", "vllm:kv_cache_usage_perc"]
COUNTERS = {
    "Preemptions": "tokenmill_preemptions_total",
    "Tokens evicted and read back from disk": "tokenmill_disk_restored_tokens_total",
}


def memory_cap(plan: Plan) -> int:
    return (512 if plan.has_real_models else 256) * MIB


def settings(plan: Plan) -> Json:
    """Each cache holds about one context."""
    models: dict[str, Json] = {
        "plain": {"model": fixture("llama/hf"), "cache_memory": "1MiB", "draft": "prompt-lookup"},
        "hybrid": {"model": fixture("qwen3_5-trained/hf"), "draft": "mtp"},
        "windowed": {"model": fixture("gemma3-vision/hf")},
        "viewer": {"model": fixture("qwen3_vl/hf")},
        "listener": {"model": fixture("qwen2_audio/hf")},
        "embedder": {"model": fixture("bert/hf")},
        "ranker": {"model": fixture("bert-classifier/hf")},
    }
    if plan.has_real_models:
        writer = {"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "cache_memory": "24MiB"}
        models["real"] = writer | {"quant": "q8_0"}
        embedder = "sentence-transformers/all-MiniLM-L6-v2"
        models["real-embedder"] = {"model": embedder, "quant": "q8_0"}
    for name in models.keys() & {*bodies.WRITERS, "viewer", "real"}:
        models[name] |= {"disk_cache": str(plan.folder / name), "disk_cache_size": DISK_BYTES}
    return {
        "memory_limit": memory_cap(plan),
        "cache_memory": "2MiB",
        "max_running": clients.MAX_RUNNING,
        "max_queue": 16,
        "models": [model | {"alias": name} for name, model in models.items()],
    }


def probe(server: Server, plan: Plan) -> list[object]:
    """What fixed requests give, to the last bit of their logprobs. It loads every model."""
    random, real = Random(0), ["real"] * plan.has_real_models
    question: Json = {
        "messages": bodies.user("Name the parts of a mill, and say what each is for.")
    }
    chats: list[Json] = [
        question | {"model": name} for name in [*bodies.WRITERS, "listener", *real]
    ]
    chats.append(bodies.with_file(random, "viewer", "image_url", bodies.png(random))[1])
    scored: Json = {"seed": 1, "temperature": 1, "max_tokens": 8, "logprobs": True, "stream": False}
    requests = [(bodies.CHAT, body | scored, "choices") for body in chats]
    for name in ["embedder", *(f"{name}-embedder" for name in real)]:
        requests.append(("/v1/embeddings", {"model": name, "input": "A mill."}, "data"))
    pair = {"model": "ranker", "query": "Who?", "documents": ["The miller."]}
    requests.append(("/v1/rerank", pair, "results"))
    results = []
    while requests:
        try:
            route, body, field = requests[0]
            results.append(ask(server, route, body)[field])
            requests.pop(0)
        except Busy:
            time.sleep(0.1)
    return results


class Load:
    def __init__(self, server: Server, plan: Plan) -> None:
        self.server, self.plan, self.mix = server, plan, clients.mix(plan)
        self.began, self.cpu_before = time.monotonic(), self.cpu_seconds()
        self.visits: Counter[str] = Counter()
        self.busy = 0
        self.faults: list[str] = []
        self.stuck: list[str] = []
        self.lock = Lock()

    def elapsed(self) -> float:
        return time.monotonic() - self.began

    def cpu_seconds(self) -> float:
        return process.cpu_seconds(self.server) + time.process_time()

    def cores(self) -> float:
        return (self.cpu_seconds() - self.cpu_before) / self.elapsed()

    def work(self, worker: int) -> None:
        """Between them, the workers begin with every kind of client."""
        random, names = self.plan.random(worker), list(self.mix)
        for name in names[worker::WORKERS]:
            self.visit(name, random.getrandbits(32))
        weights = [weight for weight, _ in self.mix.values()]
        while self.elapsed() < self.plan.seconds:
            if self.cores() > self.plan.cores:
                # All wake together, so that a paced load still comes in crowds.
                time.sleep(1 - self.elapsed() % 1)
            else:
                self.visit(random.choices(names, weights)[0], random.getrandbits(32))

    def visit(self, name: str, seed: int) -> None:
        was_busy = False
        try:
            self.mix[name][1](clients.Visit(self.server, Random(seed), self.plan))
        except Busy:
            was_busy = True
        except TimeoutError as error:
            self.stuck.append(f"{name} with seed {seed}: {error}")
        except Exception as error:
            self.faults.append(f"{name} with seed {seed}: {error!r}")
        with self.lock:
            self.visits[name] += 1
            self.busy += was_busy

    def watch(self) -> list[int]:
        readings = []
        while self.elapsed() < self.plan.seconds:
            readings.append(self.server.memory("RssAnon"))
            time.sleep(0.5)
        return readings


def soak(plan: Plan, table: Table) -> None:
    with plan.serve(settings(plan)) as server, ThreadPoolExecutor(WORKERS + 1) as pool:
        probes = [probe(server, plan)]
        before, load = Holdings.of(server), Load(server, plan)
        workers = [pool.submit(load.work, worker) for worker in range(WORKERS)]
        readings = pool.submit(load.watch)
        while load.elapsed() < plan.seconds:
            time.sleep(min(PROBE_SECONDS, plan.seconds / 3))
            probes.append(probe(server, plan))
        cores = load.cores()
        for worker in workers:
            worker.result()
        # However little a slow machine got done, this preempts and sends the probe to the disk.
        load.visit("crowd", 0)
        probes.append(probe(server, plan))

        visits = f"{load.visits.total()} of {len(load.visits)} kinds; {load.busy} got a 429"
        table.row("load", f"Clients in {plan.seconds} s, on {cores:.2f} cores", visits)
        check_none(table, "load", "Server errors and wrong statuses", load.faults)
        check_none(table, "load", "Stuck requests", load.stuck)
        same = sum(it == probes[0] for it in probes)
        what = "Probes with the same bits"
        table.check("load", what, same, target=f"all {len(probes)}", met=same == len(probes))
        process.check_holdings(table, "load", server, before)
        process.check_flat(table, "load", readings.result(), is_long=plan.seconds >= 600)
        check_state(server, plan, table)


def check_state(server: Server, plan: Plan, table: Table) -> None:
    peak, cap = server.memory("VmHWM") / MIB, memory_cap(plan) // MIB
    table.check("load", "Peak resident MiB", f"{peak:.0f}", target=f"<= {cap}", met=peak <= cap)
    process.wait_for(lambda: not any(map(server.counter, GAUGES)))
    left = [name for name in GAUGES if server.counter(name)]
    check_none(table, "load", "Gauges that are not back to zero", left)
    for what, name in COUNTERS.items():
        count = int(server.counter(name))
        table.check("load", what, count, target="> 0", met=count > 0)
    folders = [path for path in plan.folder.iterdir() if path.is_dir()]
    most = max(sum(file.stat().st_size for file in it.iterdir()) for it in folders)
    table.check(
        "load", "Largest disk cache", most, target=f"<= {DISK_BYTES}", met=most <= DISK_BYTES
    )
    alarms = ("panicked", "ERROR", "restart", "damaged", "Unloaded")
    log = plan.log.read_text()
    statuses = Counter(re.findall(r" status=(\d)\d\d ", log))
    counts = ", ".join(f"{count} of {digit}xx" for digit, count in sorted(statuses.items()))
    met = "2" in statuses and "5" not in statuses
    table.check("load", "Statuses in the server's log", counts, target="no 5xx", met=met)
    lines = [line for line in log.splitlines() if any(word in line for word in alarms)]
    check_none(table, "load", "Alarming lines in the server's log", lines)
