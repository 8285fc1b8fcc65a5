#!/usr/bin/env python3
"""Stores a sitting as its hardware's baseline. One from a GPU also fills docs/performance.md and its plot."""

import argparse
import sys
from pathlib import Path

import baseline
import page
import plot
from sitting import BenchError, Sitting, load

ROOT = Path(__file__).resolve().parents[2]


def publish(sitting: Sitting, docs: Path, baselines: Path) -> list[Path]:
    """Returns the files that it wrote. A sitting that it refuses changes none."""
    if sitting.quick:
        raise BenchError("a --quick sitting has other sizes, so its figures are not published")
    if sitting.faults():
        raise BenchError(f"a sitting with faults is not published: {'; '.join(sitting.faults())}")
    files = {}
    if sitting.gpu:
        manual = docs / "performance.md"
        files[manual], shown = page.fill(manual.read_text(encoding="utf-8"), sitting)
        title = f"Speed over the baseline's, on one {sitting.gpu}. Above 1, mailfab is the faster."
        files[docs / "images/performance.svg"] = plot.draw(shown, title)
    for path, content in files.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(content, encoding="utf-8")
    sitting.save(baseline.path_for(sitting, baselines))
    return [*files, baseline.path_for(sitting, baselines)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("result", nargs="?", type=Path, default=ROOT / "build/bench.json")
    for path in publish(load(parser.parse_args().result), ROOT / "docs", baseline.FOLDER):
        print(f"wrote {path.relative_to(ROOT)}")


if __name__ == "__main__":
    try:
        main()
    except (BenchError, OSError) as error:
        sys.exit(f"publish.py: {error}")
