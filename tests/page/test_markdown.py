"""Markdown and reasoning, with mocked replies, since the small models write little of either."""

import html
import re
from html.parser import HTMLParser

from conftest import Visit
from driving import CHAT_ROUTE, PHONE, Tab, events
from markdown_it import MarkdownIt
from playwright.sync_api import Route, expect

SHOWCASE = """# Milling
Grain becomes **flour** in *three* steps, says [the guide](https://example.com/a_(b)).

1. Clean it
   - sieve, with `mesh_size = 2`
   - ~~wash~~ brush
2. Grind it

> Keep your nose to the grindstone.

| Grain | Protein | Good for a rather long list of things |
|:--|--:|:-:|
| Wheat | 13% | bread \\| pasta |
| Rye | 9% |

```python
def grind(grain):
\treturn [kernel.crush() for kernel in grain if kernel.is_dry and not kernel.is_stone]  # <b>
```
"""
SAMPLES = [
    SHOWCASE,
    "***a** b* ***c*** *d **e** f* **g*h*i** *a**b**c* _j_ __k__",
    "snake_case_name, 2 * 3 * 4, a*b, **open, ** no **, ~5 to ~6, *(*a*)*",
    "`` a ` b `` `*c*` ` open \\* \\a &amp; &lt;b&gt; &#65; &#x42; &bogus;",
    '[a *b*](https://example.com "t") <https://example.com/x> [c] [d](<https://example.com/y>)',
    "*a [b* c](https://example.com) [`]`](mailto:a@example.com)",
    "Title\n===\nOther\n---\n## Closed ##\n#no\n***\n- - -\n###",
    "- a\n\n  b\n- c\n    - d\n        - e\n\n3. f\n4. g",
    "1. Run:\n   ```sh\n   make\n\n     all\n   ```\n2. Rest\nlazily\n\nAfter",
    "> a\nb\n> > c\n>\n> - d\n\n> e",
    "````\n```\ninner\n```\n````\n~~~js\nopen",
    "text\n\n    indented\n      code\n\nText\r\nwith CRLF  \nand\\\nbreaks",
    "Lead\na | b\n--- | ---\n`x` | **y**\n\nnot | a table",
    "$5 and **$6**, **7$** or **8$**, *$HOME* and *$PATH*, $9 or `$`, **$x$** \\$ *a* \\$",
    "$$\n- a\n\n$$",
    "-\n- a\n-\tb\n\t- c\n\n10. x\n    - y",
]
AS_WRITTEN = [
    r"$2*3*4$, $a*b*c$ and $\mathbf{x}_{i} + \mathbf{y}_{j}$",
    r"\[ x \in \{1,2\} \\[2pt] a\,b \] and \( a^* &lt; b^* \) and $$ f[x](y) \; \$ $$",
    "So:\n\\[\na \\\\\n- b\n\\]\n$$\n\\{c\\}\n+ d\n$$",
    "2*3*4 and 2**3 + 4**5",
    'handlers[name](arg), [the guide](docs/__init__.md), [b](*c*.md "t")',
    "![a cat](cat.png) [one](javascript:alert(1)) <http://[>",
]
HOSTILE = """<script>window.hacked = 1</script> <img src=x onerror="window.hacked = 1">
<style>body { display: none }</style> <iframe src="https://example.com"></iframe>

[one](javascript:window.hacked=1) [two](JaVaScRiPt:alert(1)) [three](data:text/html,x)
[four](/controller/scheduler) [five](//example.com) [six](&#106;avascript:alert(1))
![a secret](https://example.com/leak.png) [![in](https://example.com/i)](https://example.com/out)
[seven](https://example.com/"onmouseover="window.hacked=1) (see https://example.com/bare_(x)).

```"><img src=x>
</code></pre><script>window.hacked = 1</script>
```
"""
# Each is repeated to 100 kB. Anything quadratic would take minutes.
PATHOLOGICAL = [
    *"*_`[]>#|~\\<&- \n",
    *["*a ", "a* ", "*a_ ", "**a*", "[a](", "[a](b", "![[", "> ", "- ", "1. ", "` `` ", "a|\n"],
    *["<http://", "http://a)", "# #", "-\t", "```a`", " \n"],
    *["$", "$a ", "$$a", "\\(", "\\[", "\\[\n", "$\\", "[a](b)"],
]
RENDER = """async (texts) => {
  const { Prose } = await import("./page/markdown/render.js");
  const whole = (text) => {
    const prose = new Prose();
    prose.show(text);
    return prose.element;
  };
  return texts.map(%s);
}"""


class Outline(HTMLParser):
    """The structure and text of HTML, without what only the page or only the reference adds."""

    def __init__(self, markup: str, heading_shift: int) -> None:
        super().__init__()
        self.shift = heading_shift
        self.parts: list[str] = []
        self.is_in_code = False
        self.feed(re.sub(r'<div class="code-bar">.*?</div>|</?span[^>]*>', "", markup))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = dict(attrs)
        if re.fullmatch(r"h\d", tag):
            tag = f"h{int(tag[1]) + self.shift}"
        if tag == "a":
            tag += " " + (given["href"] or "").rstrip("/")
        if tag == "ol":
            tag += f" {given.get('start', 1)}"
        if tag in ("th", "td"):
            tag += " " + (given.get("style") or given.get("class") or "left").split(":")[-1]
        self.is_in_code |= tag == "pre"
        # The reference leaves out the paragraphs of a tight list.
        if tag not in ("div", "p"):
            self.parts.append(f"<{tag}>")

    def handle_endtag(self, tag: str) -> None:
        self.is_in_code &= tag != "pre"
        if tag not in ("div", "p", "br", "hr"):
            self.parts.append("</>")

    def handle_data(self, data: str) -> None:
        if text := data.rstrip("\n") if self.is_in_code else data.strip():
            self.parts.append(text)


def render(tab: Tab, texts: list[str], function: str) -> list[str]:
    results: list[str] = tab.page.evaluate(RENDER % function, texts)
    return results


def test_markdown_reads_as_in_markdown_it_whole_or_streamed(visit: Visit) -> None:
    tab = visit().open()
    reference = MarkdownIt("js-default", {"breaks": True})
    wholes = render(tab, SAMPLES, "(text) => whole(text).innerHTML")
    for text, markup in zip(SAMPLES, wholes, strict=True):
        assert Outline(markup, 0).parts == Outline(reference.render(text), 2).parts, text

    stream = """(text) => {
      const prose = new Prose();
      for (let end = 1; end <= text.length; end++) {
        prose.show(text.slice(0, end));
        if (!prose.element.isEqualNode(whole(text.slice(0, end)))) return text.slice(0, end);
      }
      return "same";
    }"""
    assert set(render(tab, [*SAMPLES, *AS_WRITTEN, HOSTILE], stream)) == {"same"}


def test_formulas_and_refused_links_stay_as_written(visit: Visit) -> None:
    shown = render(visit().open(), AS_WRITTEN, "(text) => whole(text).innerHTML")
    for text, markup in zip(AS_WRITTEN, shown, strict=True):
        written = html.escape(text, quote=False).replace("\n", "<br>")
        assert markup == f'<div><p dir="auto">{written}</p></div>'


def test_no_text_hangs_the_page_or_loses_its_end(visit: Visit) -> None:
    texts = [unit * (100_000 // len(unit)) + "x" for unit in PATHOLOGICAL]
    texts.append("*" * 50_000 + "a" + "*" * 50_000 + " x")
    for language in ("py", "js"):
        texts += [f"```{language}\n{unit * 30_000}x" for unit in ("/* ", "'\\", '"""a', " #")]
    # Playwright would wait for a result for ever, but not for a title.
    ends = RENDER % "(text) => whole(text).textContent.at(-1)"
    show = f"async () => document.title = (await ({ends})(texts)).join('')"
    page = visit().open().page
    page.evaluate(f"(texts) => setTimeout({show})", texts)
    expect(page).to_have_title("x" * len(texts))


def test_what_a_model_writes_stays_text(visit: Visit) -> None:
    tab = visit().open()
    tab.mock_reply({"reasoning_content": HOSTILE}, {"content": HOSTILE})
    tab.ask(HOSTILE)
    tab.reply.get_by_text("Reasoning").click()
    for part in (tab.answer, tab.reply.get_by_role("group"), tab.page.locator(".message")):
        expect(part).to_contain_text("<script>window.hacked = 1</script> <img src=x onerror=")
        expect(part.locator("script, img, style, iframe, [onmouseover]")).to_have_count(0)
    links = tab.answer.get_by_role("link")
    assert links.evaluate_all("all => all.map(it => [it.text, it.href])") == [
        ["https://example.com", "https://example.com/"],
        ["Image: a secret", "https://example.com/leak.png"],
        ["Image: in", "https://example.com/out"],
        ["seven", "https://example.com/%22onmouseover=%22window.hacked=1"],
        ["https://example.com/bare_(x)", "https://example.com/bare_(x)"],
    ]
    expect(links.first).to_have_attribute("rel", "noopener noreferrer")
    assert tab.page.evaluate("window.hacked") is None

    tab.expected.append("TrustedHTML")
    attempt = "() => { try { document.body.innerHTML = 'x' } catch (error) { return error.name } }"
    assert tab.page.evaluate(attempt) == "TypeError", "the policy forbids markup from strings"


def test_reasoning_is_folded_and_sent_back_and_code_can_be_copied(visit: Visit) -> None:
    # With no leave to write, the page copies as it must over plain HTTP.
    tab = visit(viewport={"width": 1100, "height": 1000}, permissions=["clipboard-read"]).open()
    tab.mock_reply({"reasoning_content": "They want "}, {"reasoning_content": "*steps*."})
    tab.ask("Think.")
    tab.mock_reply({"reasoning_content": "They want *steps*."}, {"content": SHOWCASE})
    tab.button("Write the reply again").click()
    tab.wait()
    thought = tab.reply.get_by_text("They want steps.")
    expect(thought).to_be_hidden()
    tab.reply.get_by_text("Reasoning").press("Enter")
    expect(thought).to_be_visible()
    expect(tab.reply).to_contain_text("40 tokens/s")
    expect(tab.answer.locator(".keyword")).to_contain_text(["def", "return", "for", "in", "if"])
    expect(tab.answer.locator(".comment")).to_have_text("# <b>")
    tab.photograph("markdown")

    tab.button("Copy code").click()
    expect(tab.page.locator("#announcer")).to_have_text("Copied.")
    code = SHOWCASE.split("```")[1].removeprefix("python").strip()
    assert tab.page.evaluate("navigator.clipboard.readText()") == code
    tab.ask("Thanks.")
    assert tab.sent()["messages"][1]["reasoning_content"] == "They want *steps*."


def test_wide_replies_scroll_by_themselves_on_a_phone(visit: Visit) -> None:
    tab = visit(**PHONE, color_scheme="dark").open()
    tab.mock_reply({"content": "w" * 90 + "\n\n" + "> " * 40 + "deep\n\n" + SHOWCASE})
    tab.ask("m" * 90)
    tab.photograph("phone-markdown")


def test_the_end_stays_in_sight_until_the_reader_scrolls_away(visit: Visit) -> None:
    tab = visit().open()
    page, end = tab.page, tab.button("Copy reply")
    held: list[Route] = []
    page.route(CHAT_ROUTE, lambda route: held.append(route))

    def answer(text: str) -> None:
        while not held:
            page.wait_for_timeout(10)
        held.pop().fulfill(body=events({"content": text}))

    with page.expect_request(CHAT_ROUTE):
        tab.send("Go.")
    page.get_by_role("link", name="Live").click()
    expect(tab.message).to_be_hidden()
    answer(SHOWCASE * 3)
    expect(page.locator(".turn")).to_have_attribute("aria-busy", "false")
    page.get_by_role("link", name="Chat").click()
    expect(end).to_be_in_viewport()

    with page.expect_request(CHAT_ROUTE):
        tab.send("Again.")
    page.get_by_role("region", name="Conversation").press("Home")
    expect(page.get_by_text("Go.", exact=True)).to_be_in_viewport()
    answer(SHOWCASE)
    tab.wait()
    expect(page.get_by_text("Go.", exact=True)).to_be_in_viewport()
    tab.photograph("scrolled-up")
    tab.button("Go to the end").click()
    expect(end).to_be_in_viewport()
    expect(tab.button("Go to the end")).to_be_hidden()
