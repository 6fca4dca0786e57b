"""Starts Chromium, and does on the page what a user does."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from playwright.sync_api import Browser, Locator, Page, Request, expect, sync_playwright

from servers import HOST

ROOT = Path(__file__).parents[2]
SCREENSHOTS = Path(__file__).parent / "screenshots"
KEY = "key-of-the-tests"
# Chromium takes this name for the loopback address, but treats its pages as another machine's.
FAR_HOST = "llm.test"
CHAT_ROUTE = "**/v1/chat/completions"
PATIENCE_MS = 60_000
PHONE: dict[str, Any] = {
    "viewport": {"width": 360, "height": 740},
    "device_scale_factor": 2,
    "is_mobile": True,
    "has_touch": True,
}


def binary() -> Path:
    path = Path(os.environ.get("TOKENMILL_BIN", ROOT / "target/debug/tokenmill"))
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist; run `cargo build` or set TOKENMILL_BIN")
    return path.resolve()


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    # The shell comes first, since the whole browser builds a window for each tab.
    known = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"]
    names = [os.environ["CHROMIUM_BIN"]] if "CHROMIUM_BIN" in os.environ else known
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        raise FileNotFoundError("Chromium is not on PATH; install it or set CHROMIUM_BIN")
    flags = [
        "--disable-gpu",
        "--disable-quic",
        "--disable-background-networking",
        "--no-proxy-server",
        f"--host-resolver-rules=MAP {FAR_HOST} {HOST}, MAP * ~NOTFOUND, EXCLUDE {HOST}",
    ]
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)


def events(*deltas: dict[str, str], last: str = "[DONE]") -> str:
    """A streamed reply, at 40 tokens a second."""
    chunks = [
        {
            "choices": [{"delta": delta, "arrival_time": count / 40}],
            "usage": {"prompt_tokens": 9, "completion_tokens": count},
        }
        for count, delta in enumerate(deltas, 1)
    ]
    frames = (f"data: {data}\n\n" for data in [*map(json.dumps, chunks), last])
    return ": keep-alive\n\n" + "".join(frames)


class Tab:
    """A page with storage of its own, which notes every request and every complaint."""

    def __init__(self, browser: Browser, url: str, **options: Any) -> None:
        self.url = url
        defaults: dict[str, Any] = {"viewport": {"width": 1100, "height": 800}}
        self.page: Page = browser.new_context(**defaults | options).new_page()
        self.page.set_default_timeout(PATIENCE_MS)
        self.requests: list[Request] = []
        self.complaints: list[str] = []
        # Chromium reports each failed call. These are parts of the reports that a test expects.
        self.expected: list[str] = []
        self.page.on("request", lambda request: self.requests.append(request))
        self.page.on("pageerror", lambda error: self.complaints.append(str(error)))
        self.page.on(
            "console",
            lambda line: self.complaints.append(line.text) if line.type == "error" else None,
        )
        self.message = self.page.get_by_role("textbox", name="Message")
        self.reply = self.page.locator(".reply").last
        self.answer = self.reply.locator("> .prose")

    def store(self, name: str, value: object, area: str = "localStorage") -> None:
        """Before the page loads, as an earlier visit would have."""
        key = json.dumps(f"tokenmill:{urlsplit(self.url).path or '/'}:{name}")
        entry = json.dumps(json.dumps({"version": 1, "value": value}))
        self.page.add_init_script(f"{area}[{key}] ??= {entry}")

    def open(self, **settings: object) -> "Tab":
        self.store("settings", [{"name": name, "value": str(it)} for name, it in settings.items()])
        self.page.goto(self.url)
        expect(self.page.get_by_role("combobox", name="Model")).to_be_visible()
        return self

    def button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True).last

    def send(self, text: str) -> None:
        self.message.fill(text)
        self.button("Send").click()

    def wait(self) -> None:
        expect(self.page.locator(".turn").last).to_have_attribute("aria-busy", "false")
        expect(self.button("Send")).to_be_visible()

    def ask(self, text: str) -> None:
        self.send(text)
        self.wait()

    def sent(self) -> Any:
        """The body of the latest chat request."""
        return [it for it in self.requests if it.method == "POST"][-1].post_data_json

    def mock_reply(self, *deltas: dict[str, str], last: str = "[DONE]") -> None:
        """For what the small models never write."""
        self.page.route(CHAT_ROUTE, lambda it: it.fulfill(body=events(*deltas, last=last)))

    def photograph(self, name: str) -> None:
        """Also checks that nothing sticks out sideways."""
        self.page.screenshot(path=SCREENSHOTS / f"{name}.png")
        frames = self.page.locator("html, header, .thread, .composer, .live-view, dialog")
        too_wide = (
            "all => all.filter(it => it.scrollWidth > it.clientWidth).map(it => it.outerHTML)"
        )
        assert [markup[:80] for markup in frames.evaluate_all(too_wide)] == []

    def check_conduct(self) -> None:
        own = (self.url.rstrip("/") + "/", "data:")
        assert [it.url for it in self.requests if not it.url.startswith(own)] == []
        assert [it for it in self.complaints if not any(part in it for part in self.expected)] == []
