"""Draws the README's picture from the first table of docs/performance.md."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
PANELS = {
    "q8 speed": "Speed, times real time",
    "q8 drift": "Drift, % of words",
    "q8 size": "Size, MB",
}


def panel(title, stock, ours):
    yield f'<text y="24" font-weight="bold">{title}</text>'
    for top, label, value, colour in (
        (38, "stock", stock, "#9aa4af"),
        (68, "asrport", ours, "#1f6feb"),
    ):
        width = 140 * value / max(stock, ours)
        yield f'<text y="{top + 16}">{label}</text>'
        yield f'<rect x="56" y="{top}" width="{width:.0f}" height="22" fill="{colour}"/>'
        yield f'<text x="{62 + width:.0f}" y="{top + 16}">{value:g}</text>'


def main():
    table = (DOCS / "performance.md").read_text("utf-8")
    lines = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 106" width="800" height="106"',
        'font-family="sans-serif" font-size="14"><rect width="800" height="106" fill="#fff"/>',
    ]
    for index, (row, title) in enumerate(PANELS.items()):
        values = re.search(rf"\| {row}[^|]*\| ([\d.]+)[^|]*\| ([\d.]+)", table).groups()
        lines += [
            f'<g transform="translate({12 + 265 * index})">',
            *panel(title, *map(float, values)),
            "</g>",
        ]
    (DOCS / "results.svg").write_text("\n".join([*lines, "</svg>\n"]), "utf-8")


if __name__ == "__main__":
    main()
