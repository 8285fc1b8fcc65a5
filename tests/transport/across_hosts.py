#!/usr/bin/env python3
"""usage: across_hosts.py MAILFAB   Runs the command on two hosts with two ranks each."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

SKIPPED = 77
TWO_HOSTS = str(Path(__file__).with_name("two-hosts"))
LINKS = {(0, 1): "shm", (2, 3): "shm", (0, 2): "mpi", (0, 3): "mpi", (1, 2): "mpi", (1, 3): "mpi"}


def run(*words: str | Path) -> str:
    result = subprocess.run([*words, "--backend", "cpu"], stdout=subprocess.PIPE, text=True, check=False)
    print(result.stdout, end="")
    if result.returncode != 0:
        sys.exit(SKIPPED if result.returncode == SKIPPED else f"{words} ended with {result.returncode}")
    return result.stdout


def chosen_tiles(decisions: Path) -> list[list[int]]:
    lines = map(json.loads, decisions.read_text().splitlines())
    return [[line[key] for key in ("source", "frame", "x", "y", "w", "h")] for line in lines]


def check_info(mailfab: str) -> None:
    text = run(TWO_HOSTS, mailfab, "info")
    for (low, high), kind in LINKS.items():
        reason = "the same host" if kind == "shm" else "different hosts"
        assert f"{low} <-> {high}  {kind}: {reason}" in text


def check_run(mailfab: str, folder: Path) -> None:
    job = [mailfab, "run", "--frames", "40", "--verify", "--decisions"]
    run(*job, folder / "alone")
    run(TWO_HOSTS, *job, folder / "spread", "--summary", folder / "summary")
    summary = json.loads((folder / "summary").read_text())
    assert {(link["from"], link["to"]): link["kind"] for link in summary["links"] if link["from"] < link["to"]} == LINKS
    assert summary["focus"]["wrong"] == 0
    assert summary["focus"]["analysed"] == summary["focus"]["chosen"]
    assert all(rank["analysed"] > 0 for rank in summary["per_rank"])
    assert chosen_tiles(folder / "spread") == chosen_tiles(folder / "alone")


def check_bench(mailfab: str, folder: Path) -> None:
    run(TWO_HOSTS, mailfab, "bench", "link", "--quick", "--json", folder / "rows")
    rows = json.loads((folder / "rows").read_text())
    names = [row["name"] for row in rows]
    assert len(set(names)) == len(names)
    for start in ("pair.shm.", "pair.mpi.", "broadcast.", "all-to-all.", "mpi.bulk"):
        assert any(name.startswith(start) for name in names), start
    for row in rows:
        assert row["wrong"] == 0
        assert 0 < row["p50_us"] <= row["p95_us"] <= row["p99_us"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check_info(sys.argv[1])
        check_run(sys.argv[1], Path(scratch))
        check_bench(sys.argv[1], Path(scratch))
