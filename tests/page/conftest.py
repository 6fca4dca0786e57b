"""Drives the web page in headless Chromium, against the real binary and real models.

    cargo build
    pip install -r tests/page/requirements.txt
    pytest tests/page

TOKENMILL_BIN names another binary than target/debug/tokenmill, and CHROMIUM_BIN another browser
than the one on PATH. Screenshots go to tests/page/screenshots.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

import pytest

pytest.register_assert_rewrite("driving")

from driving import FAR_HOST, KEY, Tab, binary, chromium  # noqa: E402
from playwright.sync_api import Browser  # noqa: E402

from servers import Server, serving  # noqa: E402

CONFIG = {
    "version": 1,
    "device": "cpu",
    "replicas": 2,
    "ctx": 512,
    "quant": "q8_0",
    "cache_memory": "128MiB",
    "temperature": 0,
    "models": [
        {"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "alias": ["SmolLM2-135M-Instruct", "s"]},
        {"model": "HuggingFaceTB/SmolVLM-256M-Instruct"},
    ],
}

Visit = Callable[..., Tab]


@pytest.fixture(scope="session")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    config = tmp_path_factory.mktemp("page") / "config.json"
    config.write_text(json.dumps(CONFIG))
    flags = [f"--config={config}", f"--api-key={KEY}", f"--allowed-host={FAR_HOST}"]
    with serving([binary(), "serve", *flags]) as running:
        running.opener.addheaders = [("x-api-key", KEY)]
        yield running


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser: Browser, server: Server) -> Iterator[Visit]:
    """Makes tabs. None may call another site or have an error that its test does not expect."""
    tabs: list[Tab] = []

    def make(url: str = server.url, key: str = KEY, **options: Any) -> Tab:
        tabs.append(Tab(browser, url, **options))
        if key:
            tabs[-1].store("key", key, "sessionStorage")
        return tabs[-1]

    yield make
    for tab in tabs:
        tab.page.unroute_all(behavior="ignoreErrors")
        tab.page.context.close()
    for tab in tabs:
        tab.check_conduct()
