"""Chatting with a real model."""

import math
import re
import time
from typing import Any

from conftest import Visit
from driving import CHAT_ROUTE, PATIENCE_MS, PHONE
from playwright.sync_api import expect

from servers import Server

QUESTION = "What is the capital of France?"
STORY = "Write a very long story about a miller."


def whole_reply(server: Server, request: dict[str, Any]) -> Any:
    """The API's own answer to a request of the page's, not streamed."""
    return server.post("/v1/chat/completions", request | {"stream": False, "stream_options": None})


def test_a_chat_by_keyboard_shows_what_the_api_says_and_outlasts_a_reload(
    visit: Visit, server: Server
) -> None:
    tab = visit().open()
    page = tab.page
    expect(page.get_by_role("option")).to_have_text([re.compile("SmolLM2"), re.compile("SmolVLM")])
    expect(tab.button("Attach images")).to_be_hidden()
    tab.photograph("welcome")

    page.keyboard.type(QUESTION)
    page.keyboard.press("Enter")
    tab.wait()
    asked = {"model", "messages", "stream", "stream_options", "logprobs", "top_logprobs"}
    assert set(tab.sent()) == asked, "what is not set is left to the server"
    first = whole_reply(server, tab.sent())["choices"][0]["message"]["content"]
    assert "Paris" in first
    expect(tab.answer).to_have_text(first)
    expect(page.locator("#announcer")).to_have_text(first)

    page.reload()
    expect(tab.answer).to_have_text(first)
    page.keyboard.type("And of Italy?")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("Be brief.")
    page.keyboard.press("Enter")
    tab.wait()
    assert [it["content"] for it in tab.sent()["messages"]] == [
        QUESTION,
        first,
        "And of Italy?\nBe brief.",
    ]
    usage = whole_reply(server, tab.sent())["usage"]
    expect(tab.reply.get_by_role("listitem")).to_have_text(
        [
            re.compile(r"^[\d.]+ tokens/s$"),
            re.compile(r"^first in [\d.]+ m?s$"),
            f"{usage['completion_tokens']} tokens",
            re.compile(rf"^prompt {usage['prompt_tokens']} \([1-9]\d+ cached\)$"),
        ]
    )
    tab.photograph("light")
    page.emulate_media(color_scheme="dark")
    tab.photograph("dark")

    tab.button("New chat").click()
    page.reload()
    expect(page.get_by_role("heading", name="Chat with SmolLM2")).to_be_visible()


def test_a_reply_streams_and_stopping_it_stops_the_server(visit: Visit, server: Server) -> None:
    def cancelled() -> int:
        return int(
            re.findall(r'requests_total{outcome="cancelled"} (\d+)', server.get("/metrics"))[0]
        )

    tab, before = visit().open(), cancelled()
    tab.send(STORY)
    expect(tab.answer).to_contain_text(re.compile(r"\w+ \w+"))
    expect(tab.button("Stop")).to_be_visible()
    tab.page.keyboard.press("Escape")
    expect(tab.reply).to_contain_text("Stopped.")
    expect(tab.reply).to_contain_text("tokens/s")
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while cancelled() == before:
        assert time.monotonic() < deadline, "the server never saw the stop"
        time.sleep(0.02)

    # Held up, so that it cannot end before a slow browser has clicked.
    tab.page.route(CHAT_ROUTE, lambda _: None)
    with tab.page.expect_request(CHAT_ROUTE):
        tab.button("Write the reply again").click()
    tab.button("Stop").click()
    tab.wait()
    assert [it["content"] for it in tab.sent()["messages"]] == [STORY]
    tab.button("Edit the message").click()
    expect(tab.message).to_have_value(STORY)
    expect(tab.page.locator(".turn")).to_have_count(0)


def test_settings_reach_the_request_and_a_reply_that_is_cut_can_go_on(
    visit: Visit, server: Server
) -> None:
    tab = visit().open()
    page = tab.page
    tab.button("Settings").click()
    page.get_by_label("System prompt").fill("You are a miller.")
    page.get_by_label("Token limit").fill("6")
    page.get_by_label("Top-k").fill("0")
    page.get_by_label("Theme").select_option("Dark")
    page.get_by_label("Temperature").fill("3")
    tab.button("Done").click()
    expect(page.get_by_label("Temperature")).to_be_focused()
    page.get_by_label("Temperature").fill("")
    tab.photograph("settings")
    tab.button("Done").click()

    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    tab.ask(STORY)
    request = tab.sent()
    assert request["messages"][0] == {"role": "system", "content": "You are a miller."}
    assert (request["max_tokens"], request["top_k"], request.get("temperature")) == (6, 0, None)
    expect(tab.reply).to_contain_text("The reply was cut short. It reached its limit of 6 tokens.")
    tab.button("Continue").click()
    tab.wait()
    longer = whole_reply(server, request | {"max_tokens": 12})
    expect(tab.answer).to_have_text(longer["choices"][0]["message"]["content"])


def test_tokens_show_the_api_s_probabilities_to_pointer_and_keyboard(
    visit: Visit, server: Server
) -> None:
    tab = visit().open(max_tokens=40, temperature=1, seed=7)
    tab.ask("Why is the sky blue?")
    entries = whole_reply(server, tab.sent())["choices"][0]["logprobs"]["content"]
    tab.button("Probabilities").click()
    tokens = tab.page.get_by_role("listbox").get_by_role("option")
    shown = tokens.evaluate_all(
        "all => all.map(it => [it.textContent, it.ariaLabel, it.className])"
    )
    for (text, label, classes), entry in zip(shown, entries, strict=True):
        probability = math.exp(entry["logprob"])
        assert text.replace("↵", "") == entry["token"]
        assert abs(float(re.findall(r"([\d.]+)%$", label)[0]) - 100 * probability) < 0.11
        band = sum(probability >= edge for edge in (0.1, 0.4, 0.8))
        assert classes == f"token {['rare', 'unsure', 'likely', 'sure'][band]}"
    underlines = "all => all.map(it => getComputedStyle(it).borderBottomStyle)"
    legend = tab.page.locator(".legend .token")
    assert len(set(legend.evaluate_all(underlines))) == 4, "the bands differ in more than colour"

    def expect_alternatives(index: int) -> None:
        names = [it["token"] for it in entries[index]["top_logprobs"]]
        texts = [name.replace(" ", "·").replace("\n", "↵") for name in names]
        expect(tab.page.get_by_role("tooltip").locator("code")).to_contain_text(texts)

    buttons = tab.reply.get_by_role("button").count()
    for key in ["Shift+Tab"] * buttons + ["Home", "ArrowRight", "ArrowRight"]:
        tab.page.keyboard.press(key)
    expect_alternatives(2)
    tab.page.keyboard.press("Escape")
    expect(tab.page.get_by_role("tooltip")).to_be_hidden()
    tokens.nth(7).hover()
    expect_alternatives(7)
    tab.photograph("probabilities")


def test_a_phone_fits_everything_and_a_tap_shows_alternatives(visit: Visit) -> None:
    tab = visit(**PHONE).open(max_tokens=30)
    tab.photograph("phone-welcome")
    tab.page.get_by_role("button", name="Write a Python function").tap()
    tab.wait()
    tab.photograph("phone")
    tab.button("Probabilities").tap()
    tab.page.get_by_role("listbox").get_by_role("option").nth(6).tap()
    expect(tab.page.get_by_role("tooltip")).to_be_in_viewport(ratio=1)
    tab.photograph("phone-probabilities")
    tab.button("Settings").tap()
    tab.photograph("phone-settings")
    tab.button("Done").tap()
    tab.page.get_by_role("link", name="Live").tap()
    expect(tab.page.get_by_role("slider")).to_have_count(6)
    tab.photograph("phone-live")
