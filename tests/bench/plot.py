"""Draws ratios as an SVG of bars on a logarithmic scale."""

import math
from html import escape

from page import figure
from results import Row

WIDTH, TOP, STEP = 940, 52, 17
LEFT, RIGHT, NOTES = 215, 535, 585
FASTER, SLOWER, FAINT = "#1f6fb2", "#d9822b", "#666"


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def draw(rows: list[Row], title: str) -> str:
    ratios = [row.ratio or 1 for row in rows]
    low = math.floor(math.log10(min([*ratios, 0.1])))
    high = math.log10(max([*ratios, 10]))
    bottom = TOP + STEP * len(rows)

    def place(ratio: float) -> float:
        return LEFT + (RIGHT - LEFT) * (math.log10(ratio) - low) / (high - low)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 10}" width="{WIDTH}" '
        'font-family="sans-serif" font-size="12" role="img">',
        f"<title>{escape(title)}</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        text(10, 20, title, 'font-size="14" font-weight="bold"'),
        text(NOTES, TOP - 8, "baseline", f'fill="{FAINT}" font-weight="bold"'),
    ]
    for power in range(low, math.floor(high) + 1):
        x = place(10.0**power)
        parts.append(f'<path d="M{x:.0f} {TOP - 3}V{bottom}" stroke="{"#ddd" if power else "#000"}"/>')
        parts.append(text(x, TOP - 8, f"{10.0**power:g}", f'text-anchor="middle" fill="{FAINT}"'))
    for index, (row, ratio) in enumerate(zip(rows, ratios, strict=True)):
        y = TOP + STEP * index
        start, end = sorted((place(1), place(ratio)))
        colour = FASTER if ratio >= 1 else SLOWER
        parts += [
            text(LEFT - 12, y + 12, row.name, 'text-anchor="end"'),
            f'<rect x="{start:.1f}" y="{y + 2}" width="{end - start:.1f}" height="12" fill="{colour}"/>',
            text(end + 4, y + 12, figure(ratio)),
            text(NOTES, y + 12, row.baseline, f'fill="{FAINT}"'),
        ]
    return "\n".join([*parts, "</svg>\n"])
