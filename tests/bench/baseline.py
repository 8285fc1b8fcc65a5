"""Compares a run's ratios with those that are stored for its kind of GPU."""

import re
from pathlib import Path

from results import Results

FOLDER = Path(__file__).resolve().parent / "baselines"
TOLERATED_FALL = 0.10


def path_for(results: Results, folder: Path = FOLDER) -> Path:
    """On the CPU backend, the kind is the processor's."""
    return folder / ("-".join(re.findall("[a-z0-9]+", (results.gpu or results.cpu).lower())) + ".json")


def compare(now: Results, stored: Results) -> list[str]:
    """A line for each ratio that fell by too much, and for each row that only one of the two has."""
    lines = []
    for name, before in stored.rows.items():
        row = now.rows.get(name)
        if row is None:
            lines.append(f"MISSING {name}")
        elif row.ratio and before.ratio and round(1 - row.ratio / before.ratio, 6) > TOLERATED_FALL:
            fall = 1 - row.ratio / before.ratio
            lines.append(f"FELL    {name}: {before.ratio:.3g} to {row.ratio:.3g}, by {fall:.0%}")
    return lines + [f"NEW     {name}" for name in now.rows if name not in stored.rows]
