"""Fills the figures of docs/performance.md. Its words, and its choice of rows, are written by hand.

The line after MARKER names the hardware. In a table, a line that starts with a row's name gets the cells of
the columns in CELLS.
"""

import re
from collections.abc import Callable

from sitting import BenchError, Row, Sitting

MARKER = "<!-- figures -->"
ROW_NAME = re.compile(r"`([\w.-]+)`")


def figure(number: float | None) -> str:
    """Three digits, or four from a thousand up."""
    if number is None:
        return ""
    if number >= 100:
        return f"{float(f'{number:.4g}'):,.0f}"
    return f"{number:.1f}" if number >= 10 else f"{number:.2f}" if number >= 0.1 else f"{number:.2g}"


def as_text(words: str) -> str:
    return re.sub(r"([\\|<*`\[])", r"\\\1", " ".join(words.split()))


CELLS: dict[str, Callable[[Row], str]] = {
    "mailfab": lambda row: f"{figure(row.value)} {row.unit.replace('us', 'µs')}",
    "Baseline": lambda row: f"{figure(row.baseline_value)}, {as_text(row.baseline)}",
    "Ratio": lambda row: figure(row.ratio),
    "Share": lambda row: f"{figure(100 * (row.ratio or 0))}%",
    "p50 µs": lambda row: figure(row.p50_us),
    "p99 µs": lambda row: figure(row.p99_us),
}


def hardware(sitting: Sitting) -> str:
    machine = f"one {sitting.gpu} ({sitting.cpu})"
    return as_text(f"Measured on {machine}, with {sitting.version} at commit {sitting.commit}.")


def fill_cells(header: list[str], cells: list[str], row: Row | None) -> list[str]:
    filled = [column for column in header if column in CELLS]
    found = {column: CELLS[column](row) if row else "" for column in filled}
    if not row:
        found[filled[0]] = "not measured"
    return [found.get(column, cell) for column, cell in zip(header, cells, strict=True)]


def fill(text: str, sitting: Sitting) -> tuple[str, list[Row]]:
    """Returns the new page, and the rows whose ratios it shows."""
    lines = text.split("\n")
    if MARKER not in lines[:-1]:
        raise BenchError(f"the page lacks the line {MARKER}")
    lines[lines.index(MARKER) + 1] = hardware(sitting)
    header: list[str] = []
    shown = []
    for index, line in enumerate(lines):
        if not line.startswith("|"):
            header = []
            continue
        cells = [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
        header = header or cells
        if len(cells) != len(header):
            raise BenchError(
                f"line {index + 1} of the page has {len(cells)} cells, and its table {len(header)}"
            )
        if CELLS.keys() & header and (name := ROW_NAME.fullmatch(cells[0])):
            row = sitting.rows.get(name[1])
            lines[index] = f"| {' | '.join(fill_cells(header, cells, row))} |"
            shown += [row] if row and "Ratio" in header else []
    return "\n".join(lines), shown
