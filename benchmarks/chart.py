"""Draws the README's picture from the first table of docs/performance.md."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
ROWS = ("Speed, times real time", "Drift, % of words", "Size, MB")
SIDES = {"stock q8": "#9aa4af", "q8": "#1f6feb", "compact": "#1a7f37"}


def panel(title, values):
    yield f'<text y="24" font-weight="bold">{title}</text>'
    for index, ((label, colour), value) in enumerate(zip(SIDES.items(), values, strict=True)):
        top, width = 38 + 30 * index, 130 * value / max(values)
        yield f'<text y="{top + 16}">{label}</text>'
        yield f'<rect x="68" y="{top}" width="{width:.0f}" height="22" fill="{colour}"/>'
        yield f'<text x="{74 + width:.0f}" y="{top + 16}">{value:g}</text>'


def main():
    table = (DOCS / "performance.md").read_text("utf-8")
    lines = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 136" width="800" height="136"',
        'font-family="sans-serif" font-size="14"><rect width="800" height="136" fill="#fff"/>',
    ]
    for index, title in enumerate(ROWS):
        values = re.search(rf"\| {title} \|(.*)\|", table)[1].split("|")
        shift = f'<g transform="translate({12 + 265 * index})">'
        lines += [shift, *panel(title, [*map(float, values)]), "</g>"]
    (DOCS / "results.svg").write_text("\n".join([*lines, "</svg>\n"]), "utf-8")


if __name__ == "__main__":
    main()
