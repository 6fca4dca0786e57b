"""Keys, other addresses, damaged storage, and everything that can go wrong with a reply."""

import json
import os
import shlex
import signal

from conftest import Visit
from driving import FAR_HOST, KEY, ROOT, binary
from playwright.sync_api import Route, expect

from servers import HOST, Server, listening, serving

ENCODER = ROOT / "tests/fixtures/bert/hf"


def test_the_page_asks_for_the_key_and_keeps_it_only_as_long_as_it_is_told(visit: Visit) -> None:
    tab = visit(key="")
    page = tab.page
    tab.expected.append("status of 401")
    page.goto(tab.url)
    field = page.get_by_label("API key")
    expect(field).to_be_focused()
    page.keyboard.type("wrong ☃\n")
    expect(page.get_by_text("The server does not accept this key.")).to_be_visible()
    tab.photograph("key")
    page.keyboard.press("Escape")

    tab.ask("Say hello.")
    expect(tab.reply).to_contain_text("The API key is missing or wrong.")
    tab.mock_reply({"content": "Hello."})
    tab.reply.get_by_role("button", name="Enter key").click()
    field.fill(KEY)
    tab.button("Connect").click()
    expect(tab.answer).to_have_text("Hello.")
    expect(page.get_by_role("combobox", name="Model")).to_be_visible()
    assert KEY not in page.evaluate("JSON.stringify(localStorage)") + page.content()
    assert not any("tests" in request.url for request in tab.requests)

    tab.button("Settings").click()
    tab.button("Forget the API key").click()
    field.fill(KEY)
    page.get_by_label("Remember it").check()
    tab.button("Connect").click()
    expect(field).to_be_hidden()
    page.evaluate("sessionStorage.clear()")
    page.reload()
    expect(page.get_by_role("combobox", name="Model")).to_be_visible()


def test_the_page_works_from_another_machine(visit: Visit, server: Server) -> None:
    tab = visit(server.url.replace(HOST, FAR_HOST)).open(max_tokens=2)
    assert tab.page.evaluate("isSecureContext") is False
    tab.ask("Say hello.")
    expect(tab.answer).to_contain_text("Hello")
    tab.button("Copy reply").click()
    expect(tab.page.locator("#announcer")).to_have_text("Copied.")


def test_the_page_works_under_the_prefix_of_a_proxy_that_hides_the_metrics(
    visit: Visit, server: Server
) -> None:
    def forward(route: Route) -> None:
        url = route.request.url.replace("/llm/", "/")
        headers = route.request.headers | {"x-api-key": KEY}
        route.fulfill(response=route.fetch(url=url, headers=headers))

    tab = visit(f"{server.url}/llm/", key="")
    tab.expected.append("status of 403")
    tab.page.route("**/llm/**", forward)
    tab.page.route("**/metrics?*", lambda route: route.fulfill(status=403, body="<h1>No</h1>"))
    tab.open(max_tokens=2).ask("Say hello.")
    expect(tab.answer).to_contain_text("Hello")
    tab.page.get_by_role("link", name="Live").click()
    expect(tab.page.get_by_text("/metrics cannot be read. The answer was 403")).to_be_visible()


def test_a_message_that_is_too_long_is_explained_and_does_not_spoil_the_chat(visit: Visit) -> None:
    tab = visit().open(max_tokens=2)
    tab.expected.append("status of 400")
    tab.ask("word " * 600)
    expect(tab.reply).to_contain_text("This chat is too long for the model.")
    expect(tab.reply).to_contain_text("maximum context length is 512 tokens")
    tab.photograph("too-long")
    tab.ask("Say hello.")
    expect(tab.answer).to_contain_text("Hello")
    expect(tab.page.locator(".reply").first).to_contain_text("does not see this turn")


def test_a_stream_that_fails_or_just_ends_is_not_taken_for_a_whole_reply(visit: Visit) -> None:
    tab = visit().open()
    tab.mock_reply({"content": "Half"}, last=json.dumps({"error": {"message": "It broke."}}))
    tab.ask("Go.")
    expect(tab.answer).to_have_text("Half")
    expect(tab.reply).to_contain_text("The reply failed. It broke.")
    tab.mock_reply({"content": "Half"}, last='{"choices": []}')
    tab.button("Try again").click()
    expect(tab.reply).to_contain_text("The connection to the server was lost.")


def test_the_page_says_when_the_server_is_gone_and_goes_on_when_it_is_back(visit: Visit) -> None:
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    command = [str(binary()), "serve", model, "--device=cpu", "--temperature=0", "--max-logprobs=2"]
    with serving(command) as first:
        tab = visit(first.url, key="").open()
        # The page first asks for more alternatives than this server allows.
        tab.expected += ["status of 422", "status of 503", "net::ERR_"]
        tab.send("Write a very long story about a miller.")
        expect(tab.button("Probabilities")).to_be_visible()
        os.kill(first.pid, signal.SIGKILL)
        expect(tab.reply).to_contain_text("The connection to the server was lost.")
        expect(tab.page.get_by_text("The server does not answer.")).to_be_visible()
        tab.photograph("server-gone")

    port = int(first.url.rsplit(":", 1)[1])
    embedder = [str(binary()), "serve", str(ENCODER), "--device=cpu", f"--port={port}"]
    with listening(embedder, port, None, "/health") as second:
        expect(tab.message).to_be_disabled()
        expect(tab.page.get_by_text("The server does not answer.")).to_be_hidden()
        tab.button("New chat").click()
        expect(tab.page.get_by_role("heading", name="makes embeddings")).to_be_visible()
        tab.photograph("embedding-model")
        _, url, _, _, body = shlex.split(tab.page.locator("pre").inner_text())
        assert second.post(url.removeprefix(second.url), json.loads(body))["data"][0]["embedding"]


def test_damaged_or_forbidden_storage_counts_as_empty(visit: Visit) -> None:
    tab = visit().open()
    page = tab.page
    damage = """(entry) => {
      for (const name of ["settings", "model", "key"]) localStorage[`tokenmill:/:${name}`] = entry;
      sessionStorage["tokenmill:/:conversation"] = entry;
    }"""
    settings = [{"name": "temperature", "value": "9"}, {"name": "seed", "value": "one"}]
    for entry in [
        '{"version": 1, "val',
        json.dumps({"version": 1, "value": [{"text": "a", "pictures": [], "reply": None}]}),
        json.dumps({"version": 2, "value": [{"name": "seed", "value": "1"}]}),
        json.dumps({"version": 1, "value": settings}),
    ]:
        page.evaluate(damage, entry)
        page.reload()
        expect(page.get_by_role("heading", name="Chat with SmolLM2")).to_be_visible()
        tab.mock_reply({"content": "Fine."})
        tab.ask("Well?")
        assert not {"seed", "temperature"} & set(tab.sent())

    page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full') } }")
    tab.ask("And now?")
    expect(page.get_by_role("alert")).to_contain_text("cannot store this chat")
