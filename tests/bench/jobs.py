"""The suites and rivals, and how one is run."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from results import BenchError, Results

TESTS = Path(__file__).resolve().parent.parent
SKIPPED = 77
LIMIT_S = 150


@dataclass(frozen=True)
class Job:
    name: str
    command: list[str | Path]
    takes_json_option: bool = False  # otherwise it prints its rows
    only: tuple[str, ...] = ()  # the rows to keep, if not all
    skip_reason: str | None = None  # why it cannot run


def all_jobs(build: Path, backend: str, quick: bool) -> list[Job]:
    """Suites come first, since rivals refer to their rows."""
    quick_option = ["--quick"] * quick
    no_gpu = None if backend == "cuda" else "it needs a GPU"

    def suite(name: str, *launcher: str | Path, only: tuple[str, ...] = (), why: str | None = None) -> Job:
        command = [*launcher, build / "bin/mailfab", "bench", name, "--backend", backend, *quick_option]
        return Job(only[0] if only else name, command, takes_json_option=True, only=only, skip_reason=why)

    def ranks(count: int) -> list[str | Path]:
        return [*[TESTS / "support/with-mps"] * (backend == "cuda"), TESTS / "support/ranks", str(count)]

    def script(name: str, skip_reason: str | None = None) -> Job:
        return Job(name, [sys.executable, TESTS / f"peers/{name}.py"], skip_reason=skip_reason)

    ck_ring = build / "tests/bin/peer_ck_ring"
    return [
        suite("local"),
        suite("link", *ranks(2)),
        *[suite("link", TESTS / "transport/two-hosts", only=("mpi.bulk",))] * (backend == "cpu"),
        suite("fabric", *ranks(4), why=no_gpu),
        suite("fabric", *ranks(2), only=("fabric.records",), why=no_gpu),
        suite("consensus"),
        suite("consensus", *ranks(4), only=("round.ranks", "round.whole")),
        suite("pipeline"),
        suite("route", *ranks(4), why=no_gpu),
        Job(
            "ck_ring",
            [ck_ring, *quick_option],
            skip_reason=None if ck_ring.exists() else "libck-dev is not installed",
        ),
        Job("nvshmem", [TESTS / "peers/nvshmem"], skip_reason=no_gpu),
        script("topk", no_gpu),
        Job("all_to_all", [*ranks(4), sys.executable, TESTS / "peers/all_to_all.py"], skip_reason=no_gpu),
        script("torch_queue", no_gpu),
        Job(
            "torch_fresh",
            [sys.executable, TESTS / "peers/torch_fresh.py", "--backend", backend, *quick_option],
        ),
        script("mog2"),
        script("y4m_run"),
        script("video", no_gpu),
        Job("detect", [sys.executable, TESTS / "peers/detect.py", "files"], skip_reason=no_gpu),
        Job("detect_live", [sys.executable, TESTS / "peers/detect.py", "live"], skip_reason=no_gpu),
    ]


def execute(command: list[str | Path], build: Path, backend: str) -> subprocess.CompletedProcess[str]:
    modules = os.pathsep.join(filter(None, [str(build / "python"), os.environ.get("PYTHONPATH")]))
    settings = {
        "MAILFAB_BUILD_DIR": str(build),
        "MAILFAB_BACKEND": backend,
        "MAILFAB_TEST_LIMIT": str(LIMIT_S - 10),  # ranks are in a process group of their own
        "PYTHONPATH": modules,
    }
    return subprocess.run(
        ["timeout", "-k", "10", str(LIMIT_S), *command],
        env=os.environ | settings,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )


def add_rows(results: Results, job: Job, text: str) -> None:
    try:
        rows = json.loads(text)
    except ValueError:
        rows = None
    if not isinstance(rows, list):
        raise BenchError("it gave no JSON list of rows")
    rows = [row for row in rows if not job.only or (isinstance(row, dict) and row.get("name") in job.only)]
    if not rows:
        raise BenchError("it gave no row")
    for row in rows:
        results.add(row)


def run(job: Job, results: Results, build: Path) -> None:
    """Adds the job's rows to the results, or the reason why it was skipped or failed."""
    if job.skip_reason:
        results.skipped[job.name] = job.skip_reason
        return
    with tempfile.NamedTemporaryFile() as file:
        done = execute([*job.command, *["--json", file.name] * job.takes_json_option], build, results.backend)
        text = Path(file.name).read_text() if job.takes_json_option else done.stdout
    said = (done.stdout + "\n" + done.stderr).splitlines()
    if done.returncode == SKIPPED:
        reasons = [line.removeprefix("skipped: ") for line in said if line.startswith("skipped: ")]
        results.skipped[job.name] = reasons[0] if reasons else "it gave no reason"
        return
    for line in said:
        if "rows left out: " in line:
            results.skipped[f"part of {job.name}"] = line.partition("rows left out: ")[2]
    try:
        add_rows(results, job, text)  # a job that found wrong data fails, and still gives its rows
    except BenchError as error:
        results.failed[job.name] = str(error)
    if done.returncode != 0:
        ending = " ".join((done.stderr.strip() or done.stdout.strip()).splitlines()[-3:])
        cause = f"it ran for over {LIMIT_S} s" if done.returncode == 124 else f"exit status {done.returncode}"
        results.failed[job.name] = f"{cause}: {ending}"
