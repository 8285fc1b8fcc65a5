#!/usr/bin/env python3
"""Runs every suite and rival, writes BUILD/bench.json, and compares its ratios with the stored baseline.

The exit status is 1 if a job failed or a row had wrong data. A ratio that fell is flagged, and fails nothing.
"""

import argparse
import os
import platform
import re
import subprocess
import sys
import time
from pathlib import Path

import baseline
import jobs
from results import BenchError, Results, Row, load


def find_commit() -> str:
    """A copy of the sources without git can be told its commit."""
    root = jobs.TESTS.parent
    if os.environ.get("MAILFAB_COMMIT") or not (root / ".git").exists():
        return os.environ.get("MAILFAB_COMMIT") or "unknown"
    try:
        command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
        return subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def begin_results(build: Path, backend: str) -> Results:
    info = jobs.execute([build / "bin/mailfab", "info"], build, backend)
    if info.returncode != 0:
        raise BenchError(info.stderr.strip())
    gpu = re.search(r"cuda GPU \d+ \((.+?)\)", info.stdout)
    if backend == "cuda" and not gpu:
        raise BenchError("mailfab info names no GPU")
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    cpu = f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores"
    return Results(gpu[1] if gpu else None, cpu, find_commit(), info.stdout.splitlines()[0])


def describe(row: Row) -> str:
    figures = f"{row.value:10.5g} {row.unit:4} {row.ratio:8.3g}" if row.ratio else f"{'wrong data':>24}"
    return f"  {row.name:28} {figures}  {row.baseline}"


def run_jobs(results: Results, chosen: list[jobs.Job], build: Path) -> None:
    for job in chosen:
        known, start = len(results.rows), time.monotonic()
        jobs.run(job, results, build)
        results.save(build / "bench.json")  # so that an interrupted run keeps what it has
        rows = map(describe, list(results.rows.values())[known:])
        print(f"{job.name}, {time.monotonic() - start:.0f} s", *rows, sep="\n", flush=True)


def conclude(results: Results) -> int:
    stored = baseline.path_for(results)
    if results.quick:
        print("\nQuick figures are not compared.")
    elif stored.exists():
        changes = baseline.compare(results, load(stored)) or ["no ratio fell by more than 10%"]
        print(f"\nAgainst {stored}:", *changes, sep="\n")
    else:
        print(f"\nThere is no baseline for {results.gpu or results.cpu}; tests/bench/publish.py stores one.")
    for job, reason in results.skipped.items():
        print(f"SKIPPED {job}: {reason}")
    for fault in results.faults():
        print(f"FAILED  {fault}")
    return 1 if results.faults() else 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/run --bench", description=__doc__)
    default_build = os.environ.get("MAILFAB_BUILD_DIR", jobs.TESTS.parent / "build")
    default_backend = "cuda" if os.environ.get("MAILFAB_REQUIRE_GPU") else "auto"
    parser.add_argument("names", nargs="*", metavar="JOB", help="run only these, such as local or topk")
    parser.add_argument("--backend", choices=["auto", "cuda", "cpu"], default=default_backend)
    parser.add_argument("--build", type=Path, default=default_build)
    parser.add_argument(
        "--quick", action="store_true", help="small sizes, which are not compared or published"
    )
    options = parser.parse_intermixed_args()
    build = options.build.resolve()
    results = begin_results(build, options.backend)
    results.quick = options.quick
    every = jobs.all_jobs(build, results.backend, options.quick)
    if unknown := set(options.names) - {job.name for job in every}:
        parser.error(f"there is no job {min(unknown)}; there are {', '.join(job.name for job in every)}")
    print(f"{results.gpu or results.cpu}; commit {results.commit}; row, value, ratio and baseline:")
    run_jobs(results, [job for job in every if not options.names or job.name in options.names], build)
    print(f"\nWrote {build / 'bench.json'}.")
    return conclude(results)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BenchError, OSError) as error:
        sys.exit(f"tests/run --bench: {error}")
