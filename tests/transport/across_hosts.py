#!/usr/bin/env python3
"""usage: across_hosts.py MAILFAB   Runs the command on two hosts with two ranks each."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

SKIPPED = 77
TWO_HOSTS = str(Path(__file__).with_name("two-hosts"))
RECIPE = Path(__file__).resolve().parents[2] / "launch/cluster/throughput"
LINKS = {(0, 1): "shm", (2, 3): "shm", (0, 2): "mpi", (0, 3): "mpi", (1, 2): "mpi", (1, 3): "mpi"}


def run(*words: str | Path) -> None:
    result = subprocess.run(words, check=False)
    if result.returncode != 0:
        sys.exit(SKIPPED if result.returncode == SKIPPED else f"{words} ended with {result.returncode}")


def chosen_tiles(decisions: Path) -> list[list[int]]:
    lines = map(json.loads, decisions.read_text().splitlines())
    return [[line[key] for key in ("source", "frame", "x", "y", "w", "h")] for line in lines]


def check_info(text: str) -> None:
    for (low, high), kind in LINKS.items():
        reason = "the same host" if kind == "shm" else "different hosts"
        assert f"{low} <-> {high}  {kind}: {reason}" in text


def check_run(mailfab: str, folder: Path, launcher: list[str], far: str) -> None:
    job = [mailfab, "run", "--frames", "40", "--verify", "--decisions"]
    run(*job, folder / "alone")
    run(*launcher, *job, folder / "spread", "--summary", folder / "summary")
    summary = json.loads((folder / "summary").read_text())
    assert {
        (link["from"], link["to"]): link["kind"] for link in summary["links"] if link["from"] < link["to"]
    } == {pair: kind.replace("mpi", far) for pair, kind in LINKS.items()}
    assert summary["focus"]["wrong"] == 0
    assert summary["focus"]["analysed"] == summary["focus"]["chosen"]
    assert all(rank["analysed"] > 0 for rank in summary["per_rank"])
    assert chosen_tiles(folder / "spread") == chosen_tiles(folder / "alone")


def check_bench(text: str) -> None:
    rows = json.loads(text)
    names = [row["name"] for row in rows]
    assert len(set(names)) == len(names)
    for start in ("pair.shm.", "pair.mpi.", "broadcast.", "all-to-all.", "mpi.bulk"):
        assert any(name.startswith(start) for name in names), start
    for row in rows:
        assert row["wrong"] == 0
        assert 0 < row["p50_us"] <= row["p95_us"] <= row["p99_us"]


def check_links(text: str) -> None:
    report = json.loads(text)
    links = [link for link in report["links"] if link["from"] != link["to"]]
    assert len(links) == 2 * len(LINKS)
    for link in links:
        assert link["kind"] == LINKS[min(link["from"], link["to"]), max(link["from"], link["to"])]
        assert link["medium"] == ("shared memory" if link["kind"] == "shm" else "network")
        assert link["traffic"]["copied tensors"]["checked"] > 0
        assert link["copied_gb_per_s"] > 0
    assert not any("btl_tcp" in piece["text"] or "HOST_ID" in piece["text"] for piece in report["advice"])


def check_docker(mailfab: str) -> None:
    """With one address on two hosts, the check or its timeout says what to change, and the change works."""
    words = ["-x", "MAILFAB_BACKEND", mailfab, "check", "--timeout", "5"]
    env = os.environ | {"MAILFAB_TEST_DOCKER": "1"}
    done = subprocess.run([TWO_HOSTS, *words], env=env, capture_output=True, text=True, check=False)
    assert re.search("docker0.*--mca btl_tcp_if_include", done.stdout + done.stderr), done
    named = [TWO_HOSTS, "--mca", "btl_tcp_if_include", "wire", *words[:-2]]
    done = subprocess.run(named, env=env, capture_output=True, text=True, check=True)
    assert "docker0" not in done.stdout


def main(mailfab: str, folder: Path) -> None:
    os.environ.update(MAILFAB=mailfab, MAILFAB_BACKEND="cpu")
    run(TWO_HOSTS, "--recipe", RECIPE, folder, "--quick")
    check_info((folder / "info.txt").read_text())
    check_bench((folder / "link.json").read_text())
    check_links((folder / "check.json").read_text())
    check_run(mailfab, folder, [TWO_HOSTS, "-x", "MAILFAB_BACKEND"], "mpi")
    check_run(mailfab, folder, ["env", "MAILFAB_TEST_GROUP=peers", TWO_HOSTS], "zmq")
    run("env", "MAILFAB_TEST_GROUP=peers", TWO_HOSTS, mailfab, "check")
    check_docker(mailfab)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
