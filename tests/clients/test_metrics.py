"""Prometheus's own parser reads /metrics from the real binary."""

import math

import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

COUNTERS = [
    "tokenmill_prompt_tokens",
    "tokenmill_cached_tokens",
    "tokenmill_generated_tokens",
    "tokenmill_draft_tokens",
    "tokenmill_draft_accepted_tokens",
    "tokenmill_disk_restored_tokens",
    "tokenmill_preemptions",
]
HISTOGRAMS = [
    "tokenmill_queue_time_seconds",
    "tokenmill_time_to_first_token_seconds",
    "tokenmill_time_per_token_seconds",
    "tokenmill_request_duration_seconds",
]
GAUGES = ["vllm:num_requests_waiting", "vllm:num_requests_running", "vllm:kv_cache_usage_perc"]
REPLICA_COUNTERS = [
    "tokenmill_replica_requests",
    "tokenmill_replica_prompt_tokens",
    "tokenmill_replica_cached_tokens",
    "tokenmill_replica_generated_tokens",
    "tokenmill_replica_busy_seconds",
    "tokenmill_replica_restarts",
    "tokenmill_replica_rescued_choices",
]
REPLICA_GAUGES = [
    "tokenmill_replica_up",
    "tokenmill_replica_takes_work",
    "tokenmill_replica_waiting",
    "tokenmill_replica_running",
    "tokenmill_replica_cache_usage_ratio",
    "tokenmill_replica_cache_bytes",
    "tokenmill_replica_cache_capacity_bytes",
]
REPLICA_HISTOGRAMS = [
    "tokenmill_replica_time_to_first_token_seconds",
    "tokenmill_replica_time_per_token_seconds",
]
TRANSFER_COUNTERS = [
    "tokenmill_transfers",
    "tokenmill_transfer_received_tokens",
    "tokenmill_transfer_sent_bytes",
    "tokenmill_transfer_received_bytes",
]


def scrape(server):
    families = text_string_to_metric_families(server.get("/metrics"))
    return {family.name: family for family in families}


def outcomes(families):
    return {one.labels["outcome"]: one.value for one in families["tokenmill_requests"].samples}


def test_every_family_has_its_type_and_labels(server, model):
    families = scrape(server)
    assert {name: family.type for name, family in families.items()} == {
        **dict.fromkeys([*COUNTERS, "tokenmill_requests"], "counter"),
        **dict.fromkeys(REPLICA_COUNTERS + TRANSFER_COUNTERS, "counter"),
        **dict.fromkeys(HISTOGRAMS + REPLICA_HISTOGRAMS, "histogram"),
        **dict.fromkeys([*REPLICA_GAUGES, "tokenmill_transfers_held"], "gauge"),
        **dict.fromkeys([*GAUGES, "process_resident_memory_bytes"], "gauge"),
    }
    for name in COUNTERS + HISTOGRAMS + GAUGES:
        assert {one.labels["model_name"] for one in families[name].samples} == {model}
    for name in REPLICA_COUNTERS + REPLICA_GAUGES + REPLICA_HISTOGRAMS:
        labels = {
            (one.labels["model_name"], one.labels["replica"]) for one in families[name].samples
        }
        assert labels == {(model, "0")}
    assert families["process_resident_memory_bytes"].samples[0].value > 100e6


def test_requests_are_counted_and_timed(server, client, model):
    def ask(**fields):
        extra = {"priority": -1, "cache_salt": "metrics", "ignore_eos": True}
        messages = [{"role": "user", "content": "Count to ten."}]
        return client.chat.completions.create(
            model=model, messages=messages, max_completion_tokens=4, extra_body=extra, **fields
        ).usage

    before = scrape(server)
    cold, warm = ask(), ask()
    assert cold.prompt_tokens_details.cached_tokens == 0
    assert warm.prompt_tokens_details.cached_tokens == warm.prompt_tokens - 1
    with pytest.raises(openai.UnprocessableEntityError):
        ask(temperature=3)
    after = scrape(server)

    for outcome, count in [("success", 2), ("client_error", 1), ("rejected", 0), ("failed", 0)]:
        assert outcomes(after)[outcome] - outcomes(before)[outcome] == count
    for name in HISTOGRAMS:
        samples = after[name].samples
        buckets = {float(one.labels["le"]): one.value for one in samples if "le" in one.labels}
        assert list(buckets) == sorted(buckets)
        assert list(buckets.values()) == sorted(buckets.values())
        (earlier,) = (one.value for one in before[name].samples if one.name.endswith("_count"))
        assert buckets[math.inf] == earlier + 2
