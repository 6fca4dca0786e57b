"""tokenmill as a worker of the real vllm-router."""

import json
import signal
import time
import urllib.error
import urllib.request

import pytest
from routed import (
    CHAT,
    COMPLETIONS,
    FIXTURES,
    MESSAGES,
    RESPONSES,
    RETRIED,
    ROUTES,
    Cluster,
    Load,
    answer,
    eventually,
    question,
    stop,
)

from servers import ServerError

PROMPT_TOKENS = "tokenmill_prompt_tokens_total"
CACHED_TOKENS = "tokenmill_cached_tokens_total"
FUNCTION = {"name": "weather", "parameters": {"type": "object", "properties": {}}}
TOOLS = {
    CHAT: {"tools": [{"type": "function", "function": FUNCTION}]},
    COMPLETIONS: {},
    RESPONSES: {"tools": [{"type": "function", **FUNCTION}]},
}
KEY = "the-workers-key"
TRANSFER_KEY = "--transfer-key=shared-by-both-workers"


@pytest.fixture
def cluster(binary):
    with Cluster(binary) as started:
        yield started


@pytest.fixture(scope="module")
def steady(binary):
    """A router with its two workers, which no test stops."""
    with Cluster(binary) as cluster:
        workers = [cluster.worker(), cluster.worker()]
        yield cluster.balancer(workers), workers


def wait_until_it_serves(worker):
    start = worker.counter(PROMPT_TOKENS)
    eventually(lambda: worker.counter(PROMPT_TOKENS) > start + 500)


def scored(server, route, body):
    """The choices of a reply, without their clock readings."""
    choices = server.post(route, body)["choices"]
    assert all(choice["logprobs"] for choice in choices)
    return [choice | {"arrival_time": 0} for choice in choices]


def test_every_request_sent_after_a_worker_is_killed_succeeds(cluster):
    killed, survivor = workers = [cluster.worker(), cluster.worker()]
    router = cluster.balancer(workers)
    with Load(router, RETRIED, survivor) as load:
        wait_until_it_serves(survivor)
        wait_until_it_serves(killed)
        stop(killed, signal.SIGKILL)
        death = time.monotonic()
        load.go_on()
    assert any(result.sent > death for result in load.results)
    # Only a stream that the worker had begun is beyond saving.
    lost = [result for result in load.results if result.problem]
    assert [result for result in lost if result.sent > death or not result.is_streamed] == []

    # The other routes are safe once the router's health check has noticed.
    eventually(lambda: not router.is_healthy())
    with Load(router, ROUTES, survivor) as load:
        load.go_on()
    assert load.problems() == []


@pytest.mark.parametrize(("delay", "routes"), [(0, RETRIED), (5, ROUTES)], ids=["retried", "all"])
def test_a_rolling_restart_loses_nothing(cluster, delay, routes):
    flag = f"--drain-delay={delay}"
    workers = [cluster.worker(flag), cluster.worker(flag)]
    with Load(cluster.balancer(workers), routes, workers[0]) as load:
        for worker in workers:
            wait_until_it_serves(worker)
            assert stop(worker, signal.SIGTERM) == 0
            wait_until_it_serves(cluster.worker(flag, replacing=worker))
        load.go_on()
    assert load.problems() == []


def test_the_router_passes_on_models_version_and_gauges(steady):
    router, workers = steady
    assert router.is_healthy()
    (listed,), (own,) = (json.loads(it.get("/v1/models"))["data"] for it in (router, workers[0]))
    assert (listed["id"], listed["max_model_len"]) == (own["id"], own["max_model_len"])
    assert router.get("/version") == workers[0].get("/version")
    for gauge in ["num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"]:
        assert router.counter(f"vllm:{gauge}") == 0


@pytest.mark.parametrize(
    ("route", "fields"),
    [(CHAT, {"logprobs": True, "top_logprobs": 2}), (COMPLETIONS, {"logprobs": 2, "echo": True})],
)
def test_a_request_that_the_router_has_rewritten_gets_the_same_bits(steady, route, fields):
    router, workers = steady
    sampling = {"temperature": 0.7, "top_p": 0.9, "top_k": 30, "seed": 5, "n": 2}
    body = question(route, "Rewritten") | fields | sampling | {"guided_regex": "[a-m]+"}
    assert scored(router, route, body) == scored(workers[0], route, body)


@pytest.mark.parametrize("route", TOOLS)
def test_the_ids_that_the_router_asks_for_are_those_that_the_model_reads(steady, route):
    _, (worker, _) = steady
    body = question(route, f"What does {route} read?", tokens=1) | TOOLS[route]
    body["cache_salt"] = route
    rendered = worker.post(f"{route}/render", body)
    ids = (rendered[0] if route == COMPLETIONS else rendered)["token_ids"]
    usage = worker.post(route, body)["usage"]
    assert len(ids) == usage.get("prompt_tokens", usage.get("input_tokens"))
    again = worker.post(COMPLETIONS, {"prompt": [*ids, 5], "max_tokens": 1, "cache_salt": route})
    assert again["usage"]["prompt_tokens_details"]["cached_tokens"] >= len(ids)

    with pytest.raises(ServerError, match="422.*temperature"):
        worker.post(f"{route}/render", body | {"temperature": "warm"})
    with pytest.raises(ServerError, match="400.*context_length_exceeded"):
        worker.post(f"{route}/render", question(route, "long " * 5000))


@pytest.mark.parametrize("route", TOOLS)
def test_the_router_knows_the_prefix_of_a_request_with_tools(steady, route):
    router, _ = steady
    before = router.prefix_hits()
    body = question(route, f"{route} has a long way to go. " * 5, tokens=1) | TOOLS[route]
    # The router waits a second for the ids, which a busy machine can miss.
    eventually(lambda: router.post(route, body) and router.prefix_hits() > before)


def test_a_stored_response_is_found_on_whichever_worker_has_it(steady):
    router, workers = steady
    for worker in workers:
        made = worker.post(RESPONSES, question(RESPONSES, "Keep this."))
        assert json.loads(router.get(f"{RESPONSES}/{made['id']}")) == made


def test_a_session_header_keeps_a_chain_of_responses_on_one_worker(cluster, steady):
    router = cluster.balancer(steady[1], "--policy=consistent_hash")
    for session in range(4):
        headers = {"Content-Type": "application/json", "X-Session-ID": f"session-{session}"}
        body, lengths = question(RESPONSES, "Go on.", tokens=2), []
        for _ in range(3):
            request = urllib.request.Request(
                router.url + RESPONSES, json.dumps(body).encode(), headers
            )
            with router.opener.open(request) as reply:
                made = json.load(reply)
            body["previous_response_id"] = made["id"]
            lengths.append(made["usage"]["input_tokens"])
        assert lengths[0] < lengths[1] < lengths[2]


def test_embeddings_and_reranking(cluster, tmp_path):
    names = ["bert", "bert-classifier"]
    models = [{"model": str(FIXTURES / name / "hf"), "alias": name} for name in names]
    config = tmp_path / "models.json"
    config.write_text(json.dumps({"version": 1, "models": models}))
    worker = cluster.worker(model=f"--config={config}")
    router = cluster.balancer([worker])
    ranking = {"model": "bert-classifier", "query": "Hi", "documents": ["Ho", "Hm"]}
    for route, body, field in [
        ("/v1/embeddings", {"model": "bert", "input": ["Hi", "Ho"]}, "data"),
        ("/v2/rerank", ranking, "results"),
    ]:
        routed = router.post(route, body)[field]
        assert len(routed) == 2 and routed == worker.post(route, body)[field]


def test_only_the_retried_routes_bring_the_clients_key_to_the_worker(cluster):
    """So whoever reaches the router can use the other routes, with the router's own key."""
    router = cluster.balancer([cluster.worker(f"--api-key={KEY}")], f"--api-key={KEY}")

    def status(route, key):
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {key}"}
        body = json.dumps(question(route, "Hi")).encode()
        try:
            with router.opener.open(urllib.request.Request(router.url + route, body, headers)):
                return 200
        except urllib.error.HTTPError as error:
            return error.code

    assert [status(route, KEY) for route in ROUTES] == [200, 200, 200, 200]
    assert [status(route, "wrong") for route in ROUTES] == [401, 401, 200, 200]


def test_a_decode_worker_gives_the_local_reply_without_computing_the_prompt(cluster, steady):
    _, (local, _) = steady
    prefill = cluster.worker(TRANSFER_KEY)
    decode = cluster.worker(TRANSFER_KEY, f"--transfer-peer={prefill.url.removeprefix('http://')}")
    router = cluster.router(
        "--vllm-pd-disaggregation", "--prefill", prefill.url, "--decode", decode.url
    )

    def computed(worker):
        return worker.counter(PROMPT_TOKENS) - worker.counter(CACHED_TOKENS)

    sampling = {"temperature": 0.8, "seed": 3}
    for route, fields in [(CHAT, {"logprobs": True}), (COMPLETIONS, {"logprobs": 1})]:
        body = question(route, f"{route} is a long prompt. " * 10) | sampling | fields
        assert scored(router, route, body) == scored(local, route, body)
    for route in [RESPONSES, MESSAGES]:
        body = question(route, f"{route} is a long prompt. " * 10)
        assert answer(router, route, body) == answer(local, route, body)
    for route in ROUTES:
        body = question(route, f"A stream from {route}. " * 10) | sampling | {"stream": True}
        assert answer(router, route, body) == answer(local, route, body)

    # Pages hold no logits, so the decode worker computes each prompt's last token.
    assert computed(decode) == 8
    assert computed(prefill) > 800
    assert 'tokenmill_transfers_total{outcome="complete"} 8' in decode.get("/metrics")
    eventually(lambda: prefill.counter("tokenmill_transfers_held") == 0)
