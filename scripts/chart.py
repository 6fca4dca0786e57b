#!/usr/bin/env python3
"""Draws docs/images/race.svg from the first table of docs/performance.md."""

import math
from dataclasses import dataclass
from html import escape
from itertools import dropwhile, takewhile
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
WIDTH, LEFT, RIGHT, TOP, ROW, BAR = 790, 280, 50, 64, 36, 13
SERIES = {"Prefill": "#2f6fde", "Decode": "#e08a1e"}
STYLE = """text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.page { fill: #fff } line { stroke: #1f2328; stroke-dasharray: 4 3 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .page { fill: #0d1117 } line { stroke: #e6edf3 }
}"""


@dataclass(frozen=True)
class Result:
    label: str
    ratios: dict[str, float]


def results(page: str) -> list[Result]:
    """A series' ratio is in the column after its rates."""
    lines = dropwhile(lambda line: not line.startswith("|"), page.splitlines())
    table = takewhile(lambda line: line.startswith("|"), lines)
    headings, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table)
    columns = {name: headings.index(name) + 1 for name in SERIES}
    return [
        Result(
            f"{row[1]}, {row[0][0].lower()}{row[0][1:]}",
            {name: float(row[at]) for name, at in columns.items() if row[at]},
        )
        for row in rows
    ]


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def bar(x: float, y: float, width: float, series: str) -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR}"'
    return f'<rect {place} rx="2" fill="{SERIES[series]}"/>'


def chart(rows: list[Result]) -> str:
    most = max(ratio for row in rows for ratio in row.ratios.values())
    unit, bottom = (WIDTH - LEFT - RIGHT) / (math.ceil(2 * most) / 2), TOP + ROW * len(rows)
    title = "Tokens per second, relative to llama-server"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 12}">',
        f"<title>{title}</title><style>{STYLE}</style>",
        '<rect class="page" width="100%" height="100%" rx="6"/>',
        text(16, 26, title),
    ]
    for index, series in enumerate(SERIES):
        x = WIDTH - 180 + 85 * index
        parts += [bar(x, 15, BAR, series), text(x + BAR + 6, 26, series)]
    for index, row in enumerate(rows):
        y = TOP + ROW * index + (len(SERIES) - len(row.ratios)) * BAR / 2
        parts.append(text(LEFT - 10, TOP + ROW * index + BAR + 5, row.label, "end"))
        for series, ratio in row.ratios.items():
            end = LEFT + unit * ratio
            parts += [bar(LEFT, y, end - LEFT, series), text(end + 6, y + 11, f"{ratio:.2f}x")]
            y += BAR + 1
    peer = LEFT + unit
    parts.append(f'<line x1="{peer:.0f}" x2="{peer:.0f}" y1="{TOP - 8}" y2="{bottom}"/>')
    return "\n".join([*parts, text(peer, TOP - 13, "llama-server", "middle"), "</svg>\n"])


if __name__ == "__main__":
    figures = results((DOCS / "performance.md").read_text(encoding="utf-8"))
    (DOCS / "images/race.svg").write_text(chart(figures), encoding="utf-8")
