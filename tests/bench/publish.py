#!/usr/bin/env python3
"""Stores a run as its hardware's baseline. One from a GPU also fills the figures of the manual and README."""

import argparse
import sys
from pathlib import Path

import baseline
import page
import plot
from results import BenchError, Results, load

ROOT = Path(__file__).resolve().parents[2]


def render(results: Results, root: Path) -> dict[Path, str]:
    """The pages and the plot. No row may be left out, so that the ratios that mailfab loses are seen too."""
    manual, readme = root / "docs/performance.md", root / "README.md"
    text, shown = page.fill(manual.read_text(encoding="utf-8"), results)
    if left_out := results.rows.keys() - {row.name for row in shown["Ratio"] + shown["Share"]}:
        raise BenchError(f"{manual} shows no ratio for {', '.join(sorted(left_out))}; give each row a line")
    title = f"Speed over the baseline's, on one {results.gpu}. Above 1, mailfab is the faster."
    return {
        manual: text,
        root / "docs/images/performance.svg": plot.draw(shown["Ratio"], title),
        readme: page.fill(readme.read_text(encoding="utf-8"), results)[0],
    }


def publish(results: Results, root: Path, baselines: Path) -> list[Path]:
    """Returns the files that it wrote. A run that it refuses changes none."""
    if results.quick:
        raise BenchError("a --quick run has other sizes, so its figures are not published")
    if results.faults():
        raise BenchError(f"a run with faults is not published: {'; '.join(results.faults())}")
    files = render(results, root) if results.gpu else {}
    for path, content in files.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(content, encoding="utf-8")
    results.save(baseline.path_for(results, baselines))
    return [*files, baseline.path_for(results, baselines)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("result", nargs="?", type=Path, default=ROOT / "build/bench.json")
    for path in publish(load(parser.parse_args().result), ROOT, baseline.FOLDER):
        print(f"wrote {path.relative_to(ROOT)}")


if __name__ == "__main__":
    try:
        main()
    except (BenchError, OSError) as error:
        sys.exit(f"publish.py: {error}")
