"""Fills the figures of docs/performance.md and README.md. Their words and tables are written by hand.

The line after MARKER names the hardware. In a table, a line whose Row column names a row gets the cells of
the columns in CELLS.
"""

import re
from collections import defaultdict
from collections.abc import Callable

from results import BenchError, Results, Row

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


def times(row: Row) -> tuple[float | None, float | None]:
    """mailfab's median time and the baseline's, in µs. A rate has them only if it has percentiles."""
    if row.unit == "us":
        return row.value, row.baseline_value
    return row.p50_us, row.p50_us and row.value and row.p50_us * row.value / row.baseline_value


CELLS: dict[str, Callable[[Row], str]] = {
    "mailfab": lambda row: f"{figure(row.value)} {row.unit.replace('us', 'µs')}",
    "Baseline": lambda row: f"{figure(row.baseline_value)}, {as_text(row.baseline)}",
    "mailfab, µs": lambda row: figure(times(row)[0]),
    "Baseline, µs": lambda row: f"{figure(times(row)[1])}, {as_text(row.baseline)}",
    "MPI, µs": lambda row: figure(times(row)[1]),
    "p99, µs": lambda row: figure(row.p99_us),
    "Ratio": lambda row: figure(row.ratio),
    "Share": lambda row: f"{figure(100 * (row.ratio or 0))}%",
    "Cores": lambda row: figure(row.cores),
    "Baseline's cores": lambda row: figure(row.baseline_cores),
}


def hardware(results: Results) -> str:
    machine = f"one {results.gpu} ({results.cpu})"
    return as_text(f"Measured on {machine}, with {results.version} at commit {results.commit}.")


def fill_cells(header: list[str], cells: list[str], row: Row | None) -> list[str]:
    filled = [column for column in header if column in CELLS]
    found = {column: CELLS[column](row) if row else "" for column in filled}
    if not row:
        found[filled[0]] = "not measured"
    return [found.get(column, cell) for column, cell in zip(header, cells, strict=True)]


def fill(text: str, results: Results) -> tuple[str, dict[str, list[Row]]]:
    """Returns the new page, and by each column's heading the rows that stand under it."""
    lines = text.split("\n")
    if MARKER not in lines[:-1]:
        raise BenchError(f"the page lacks the line {MARKER}")
    lines[lines.index(MARKER) + 1] = hardware(results)
    header: list[str] = []
    shown: dict[str, list[Row]] = defaultdict(list)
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
        if "Row" in header and (name := ROW_NAME.fullmatch(cells[header.index("Row")])):
            row = results.rows.get(name[1])
            lines[index] = f"| {' | '.join(fill_cells(header, cells, row))} |"
            for column in header:
                shown[column] += [row] if row else []
    return "\n".join(lines), shown
