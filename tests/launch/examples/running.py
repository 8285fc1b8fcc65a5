"""Runs an example as a user would, and reads the line that each rank prints."""

import json
import os
import sys
from pathlib import Path

from programs import ROOT, on_ranks, run

EXAMPLES = ROOT / "launch/examples"


def run_example(path, ranks, backend, *words):
    env = {"MAILFAB_BACKEND": backend, "OMP_NUM_THREADS": 1 if ranks > 1 else None}
    lines = run(*on_ranks(ranks), sys.executable, "-B", path, *words, env=env).splitlines()
    said = sorted(
        (json.loads(line) for line in lines if line.startswith("{")), key=lambda facts: facts["rank"]
    )
    print(*said, sep="\n")
    assert [facts["rank"] for facts in said] == list(range(ranks)), lines
    return said


def find_walkers():
    folder = os.environ.get("MAILFAB_FOOTAGE")
    return path if folder and (path := Path(folder, "walkers.avi")).exists() else None
