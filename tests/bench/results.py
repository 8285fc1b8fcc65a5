"""The rows of every suite and rival from one machine, as build/bench.json holds them."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

OPTIONAL = ("p50_us", "p95_us", "p99_us", "cores", "baseline_cores")
UNITS = ("us", "M/s", "GB/s", "frames/s")


class BenchError(Exception):
    """Its text names the cause, for the user."""


@dataclass(frozen=True)
class Row:
    """A row with wrong data has no value, ratio or percentiles."""

    name: str
    value: float | None
    unit: str
    baseline: str
    baseline_value: float
    ratio: float | None
    wrong: int
    p50_us: float | None = None
    p95_us: float | None = None
    p99_us: float | None = None
    cores: float | None = None  # kept busy, on average
    baseline_cores: float | None = None


def positive(fields: dict[str, Any], key: str) -> float:
    number = fields.get(key)
    if not isinstance(number, int | float) or not 0 < number < math.inf:
        raise BenchError(f"{fields['name']}: {key} is {number!r}, and must be a positive number")
    return number


def make_row(fields: Any) -> Row:
    """Checks a row that a suite or a rival printed, and works out its ratio."""
    if not isinstance(fields, dict) or not all(isinstance(fields.get(k), str) for k in ("name", "baseline")):
        raise BenchError(f"a row needs a name and a baseline: {fields!r}")
    name, unit, baseline, wrong = (fields.get(key) for key in ("name", "unit", "baseline", "wrong"))
    if unit not in UNITS or not isinstance(wrong, int) or wrong < 0:
        raise BenchError(f"{name}: a row needs a count of wrong records, and a unit among {', '.join(UNITS)}")
    if wrong > 0:
        return Row(str(name), None, unit, str(baseline), fields.get("baseline_value", 0), None, wrong)
    value, theirs = positive(fields, "value"), positive(fields, "baseline_value")
    ratio = float(f"{theirs / value if unit == 'us' else value / theirs:.4g}")
    optional = {key: positive(fields, key) for key in OPTIONAL if fields.get(key)}
    return Row(str(name), value, unit, str(baseline), theirs, ratio, wrong, **optional)


@dataclass
class Results:
    gpu: str | None  # None on the CPU backend
    cpu: str
    commit: str
    version: str
    quick: bool = False
    rows: dict[str, Row] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # the reason, by job
    failed: dict[str, str] = field(default_factory=dict)

    @property
    def backend(self) -> str:
        return "cuda" if self.gpu else "cpu"

    def add(self, fields: Any) -> None:
        """A rival that times only itself names, as `against`, the row that holds mailfab's value."""
        if isinstance(fields, dict) and "against" in fields:
            ours = self.rows.get(fields["against"])
            if not ours or ours.unit != fields.get("unit"):
                raise BenchError(
                    f"there is no row {fields['against']} in {fields.get('unit')} to compare with"
                )
            theirs = make_row(fields | {"value": 1})
            fields = fields | {"value": ours.value, "wrong": ours.wrong + theirs.wrong}
        row = make_row(fields)
        if row.name in self.rows:
            raise BenchError(f"two rows are named {row.name}")
        self.rows[row.name] = row

    def faults(self) -> list[str]:
        wrong = [
            f"{row.name}: {row.wrong} wrong, so it has no figure" for row in self.rows.values() if row.wrong
        ]
        return wrong + [f"{job}: {reason}" for job, reason in self.failed.items()]

    def save(self, path: Path) -> None:
        """Writes a row on each line, so that stored baselines diff well."""
        fields = asdict(self)
        rows = ",\n  ".join(json.dumps(row) for row in fields.pop("rows").values())
        facts = "".join(f" {json.dumps(key)}: {json.dumps(value)},\n" for key, value in fields.items())
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'{{\n{facts} "rows": [\n  {rows}\n ]\n}}\n', encoding="utf-8")


def load(path: Path) -> Results:
    try:
        fields = json.loads(path.read_text(encoding="utf-8-sig"))
        results = Results(**{**fields, "rows": {}})
        for row in fields["rows"]:
            results.add(row)
    except (OSError, ValueError, TypeError, KeyError, BenchError) as error:
        raise BenchError(f"{path} is not the result of tests/run --bench: {error}") from error
    return results
