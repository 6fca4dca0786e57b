"""Models that do not chat, and what the page offers for them."""

import contextlib
import json
import shlex
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from conftest import Visit
from driving import ROOT, binary
from playwright.sync_api import expect

from servers import Server, serving

FIXTURES = ROOT / "tests/fixtures"

Serve = Callable[[Path], Server]


@pytest.fixture
def serve() -> Iterator[Serve]:
    """Name it before `visit`, so that a server outlives the tabs that poll it."""
    with contextlib.ExitStack() as stack:
        yield lambda model: stack.enter_context(serving([binary(), "serve", model, "--device=cpu"]))


def without_template(model: Path, folder: Path) -> Path:
    copy = shutil.copytree(model, folder / "bare")
    settings = copy / "tokenizer_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"chat_template": None}))
    return copy


@pytest.mark.parametrize(
    ("name", "loses_template", "does", "sent", "result"),
    [
        ("bert-classifier", False, "ranks documents", "An apple", "relevance_score"),
        ("llama-reward", False, "scores text", "Hello", "score"),
        ("llama-reward", True, "scores text", "messages", "score"),
    ],
)
def test_the_request_to_paste_succeeds(
    serve: Serve,
    visit: Visit,
    tmp_path: Path,
    name: str,
    loses_template: bool,
    does: str,
    sent: str,
    result: str,
) -> None:
    model = FIXTURES / name / "hf"
    server = serve(without_template(model, tmp_path) if loses_template else model)
    page = visit(server.url, key="").open().page
    expect(page.get_by_role("heading", name=does)).to_be_visible()
    _, url, _, _, body = shlex.split(page.locator("pre").inner_text())
    assert sent in body
    reply = server.post(url.removeprefix(server.url), json.loads(body))
    assert result in (reply.get("results") or reply["data"])[0]


def test_a_model_with_no_template_is_refused_with_a_way_out(
    serve: Serve, visit: Visit, tmp_path: Path
) -> None:
    tab = visit(serve(without_template(FIXTURES / "llama/hf", tmp_path)).url, key="").open()
    tab.expected.append("status of 400")
    tab.ask("Hello")
    for words in ("no chat template", "/v1/completions", "--chat-format", "--chat-template"):
        expect(tab.reply).to_contain_text(words)
