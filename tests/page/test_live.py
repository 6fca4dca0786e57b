"""The live view, against the work that the server was given."""

import re
from typing import Any

import pytest
from conftest import Visit
from playwright.sync_api import expect

from servers import Server

# SmolLM2-135M has 30 layers, each with keys and values of 3 heads of 64 16-bit numbers.
TOKEN_BYTES = 30 * 2 * 3 * 64 * 2
PAGE_TOKENS = 32


def test_each_replica_shows_its_own_work(visit: Visit, server: Server) -> None:
    def work(replica: int, topic: str) -> Any:
        request = {"prompt": f"All about {topic}. " * 16, "gpu_preference": replica}
        return server.post("/v1/completions", request | {"max_tokens": 16, "ignore_eos": True})

    def metric(name: str, replica: int) -> float:
        series = (
            f'tokenmill_replica_{name}{{model_name="SmolLM2-135M-Instruct",replica="{replica}"}}'
        )
        return float(server.get("/metrics").split(series)[1].split()[0])

    server.post("/controller/scheduler", {"reset": True})
    tab = visit(viewport={"width": 1100, "height": 900}).open()
    page = tab.page
    page.get_by_role("link", name="Live").click()
    rows = page.get_by_role("row").filter(has_text=re.compile("^(SmolLM2.*)?[Rr]eplica [01]"))
    expect(rows).to_have_count(2)
    cells = [rows.nth(replica).get_by_role("cell") for replica in (0, 1)]
    expect(cells[1]).to_have_text(
        ["Serving", "0", "0", "0", "–", "–", "–", re.compile("^0 MiB of")]
    )

    usages = [work(1, "wheat")["usage"] for _ in range(2)]
    cached = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
    hits = 100 * cached / sum(usage["prompt_tokens"] for usage in usages)
    assert hits > 40
    expect(cells[1].nth(6)).to_have_text(f"{hits:.1f}%".replace(".0%", "%"))
    expect(cells[1].nth(5)).to_have_text(re.compile(r"^[\d.]+ m?s$"))
    expect(cells[0].nth(5)).to_have_text("–")

    held = metric("cache_bytes", 1)
    assert held / TOKEN_BYTES == pytest.approx(usages[0]["total_tokens"], abs=2 * PAGE_TOKENS)
    assert held < metric("cache_capacity_bytes", 1) <= 64 << 20
    expect(cells[1].nth(7)).to_contain_text(f"{held / 2**20:.3g} MiB of")

    for topic in ("rye", "rye", "oats"):
        work(0, topic)
    expect(cells[0].nth(5)).not_to_have_text("–")
    latency = page.get_by_role("slider", name="Time to first token")
    latency.press("Home")
    expect(latency).to_have_attribute("aria-valuetext", re.compile(r"0: –, .*1: [\d.]+ m?s"))
    latency.blur()
    tab.photograph("live")
    page.emulate_media(color_scheme="dark")
    page.get_by_role("slider", name="Throughput").hover()
    expect(page.locator(".readout:visible")).to_contain_text("eplica 1")
    tab.photograph("live-dark")

    ended = server.counter("tokenmill_requests_total")
    with page.expect_response("**/metrics?*"):
        pass
    assert server.counter("tokenmill_requests_total") == ended, "the page's own calls do not count"


def test_rates_come_from_differences_and_never_span_a_restart_or_a_pause(visit: Visit) -> None:
    read = """async (steps) => {
      const { parseReading } = await import("./page/live/readings.js");
      let reading;
      return steps.map(([time, total]) => {
        const labels = String.raw`{model_name="a \\\\"b\\\\"} 1",replica="0"}`;
        reading = parseReading(`tokenmill_replica_x_total${labels} ${total}\\n`, time, reading);
        const [{ added }] = reading.replicas.values();
        return added.x_total / added.seconds || null;
      });
    }"""
    steps = [[0, 100], [2, 160], [3, 5], [4, 25], [100, 900], [101, 910]]
    assert visit().open().page.evaluate(read, steps) == [None, 30, None, 20, None, 10]
