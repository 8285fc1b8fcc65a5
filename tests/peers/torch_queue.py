#!/usr/bin/env python3
"""Hands CUDA tensors from one process to another, by mailfab and by torch.multiprocessing.Queue.

Prints the rows as JSON, without MPS and then under a private MPS daemon. Exit status 77 means no PyTorch or
no GPU. Both send ready tiles, and both readers take each as a torch.Tensor, check its number and let it go.

mailfab's reader also keeps one view of each tile. It checks each later one's address against that, and the
contents after the clock stops. For the queue that is a trick which keeps its mappings open, so it is timed
both plainly, with the contents checked during the warm-up, and in this way, in the rows named `.warm`.
"""

import importlib.util
import json
import os
import statistics
import subprocess
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

SKIPPED = 77
TILES = 64  # and so many make a batch
SUPPORT = Path(__file__).resolve().parent.parent / "support"
# For each trial. The first of the trials warms up.
COUNTS = {"mailfab": {"single": 6400, "batch": 25600}, "queue": {"single": 320, "batch": 320}}
TRIPS = {"mailfab": 2000, "queue": 120}
TRIALS = 8


def make_tiles(backend: str) -> Any:
    import torch

    side = 256 if backend == "cuda" else 16
    return torch.arange(TILES * 3 * side * side, dtype=torch.int32, device=backend).view(TILES, 3, side, side)


class Checker:
    def __init__(self, way: str, options: Namespace, keeps_views: bool) -> None:
        self.backend = options.backend
        self.keeps_views = keeps_views
        self.total = sum(count for _, count in plan(way, options.scale))
        self.expected = 0
        self.wrong = 0
        self.kept: list[Any] = []
        self.addresses: list[int] = []

    def see(self, number: int, tile: Any) -> None:
        if self.expected < TILES:
            self.kept.append(tile if self.keeps_views else tile.clone())
            self.addresses.append(tile.data_ptr())
        moved = self.keeps_views and tile.data_ptr() != self.addresses[number % TILES]
        self.wrong += number != self.expected or moved
        self.expected += 1

    def see_all(self, numbers: list[int], tiles: list[Any]) -> None:
        """The same for at most TILES, once each tile has been seen."""
        first, self.expected = self.expected, self.expected + len(tiles)
        addresses = (2 * self.addresses)[first % TILES :][: len(tiles)]
        moved = self.keeps_views and [tile.data_ptr() for tile in tiles] != addresses
        self.wrong += len(tiles) * (numbers != list(range(first, self.expected)) or moved)

    def count_wrong(self) -> int:
        tiles = make_tiles(self.backend)
        changed = sum(not seen.equal(tile) for seen, tile in zip(self.kept, tiles, strict=True))
        self.kept.clear()
        return self.wrong + changed + abs(self.total - self.expected)


def plan(way: str, scale: int) -> list[tuple[str, int]]:
    trials = [(mode, max(count // scale // TILES, 1) * TILES) for mode, count in COUNTS[way].items()] * TRIALS
    return [*trials, ("trip", max(TRIPS[way] // scale, 10))]


def measure(way: str, scale: int, send: Callable[[str, int, int], None]) -> dict[str, float]:
    """`send(mode, first, count)` returns once the reader has let go of those tensors."""
    samples: dict[str, list[float]] = {"single": [], "batch": [], "trip": []}
    first = 0
    for mode, count in plan(way, scale):
        for part in [1] * count if mode == "trip" else [count]:
            start = time.perf_counter()
            send(mode, first, part)
            samples[mode].append((time.perf_counter() - start) * 1e6 / part)
            first += part
    return {mode: statistics.median(times[len(times) // TRIALS :]) for mode, times in samples.items()}


def read_queue(inbox: Any, replies: Any, options: Namespace) -> None:
    for keeps_views in (False, True):
        checker = Checker("queue", options, keeps_views)
        while (message := inbox.get()) is not None:
            first, tiles, wants_reply = message
            if len(tiles) == 1:
                checker.see(first, tiles[0])
            else:
                checker.see_all(list(range(first, first + len(tiles))), tiles)
            del message, tiles
            if wants_reply:
                replies.put(True)
        replies.put(checker.count_wrong())


def time_queue(inbox: Any, replies: Any, tiles: list[Any], scale: int) -> tuple[dict[str, float], int]:
    def send(mode: str, first: int, count: int) -> None:
        step = TILES if mode == "batch" else 1
        for number in range(first, first + count, step):
            inbox.put(
                (number, tiles if step > 1 else [tiles[number % TILES]], number + step == first + count)
            )
        replies.get(timeout=60)

    times = measure("queue", scale, send)
    inbox.put(None)
    return times, replies.get(timeout=60)


def read_mailfab(fabric: Any, options: Namespace) -> int:
    import torch

    checker = Checker("mailfab", options, keeps_views=True)
    focus = fabric.focus
    total = 0
    for mode, count in plan("mailfab", options.scale):
        total += count
        while checker.expected < total:
            if mode == "batch":
                with focus.pop_bulk(min(TILES, total - checker.expected)) as batch:
                    checker.see_all([lease.tag for lease in batch], batch.to(torch))
            else:
                with focus.pop() as lease:
                    checker.see(lease.tag, lease.to(torch))
    fabric.agree()
    return checker.count_wrong()


def time_mailfab(fabric: Any, tiles: list[Any], scale: int) -> dict[str, float]:
    def send(mode: str, first: int, count: int) -> None:
        ended: list[object] = []
        last = first + count - 1
        if mode == "batch":
            for number in range(first, last + 1 - TILES, TILES):
                fabric.send_bulk(1, tiles, tag=range(number, number + TILES))
        for number in range(last + 1 - TILES if mode == "batch" else first, last):
            fabric.send(1, tiles[number % TILES], tag=number)
        fabric.send(1, tiles[last % TILES], tag=last, on_end=lambda *end: ended.append(end))
        while not ended:
            fabric.progress()

    times = measure("mailfab", scale, send)
    fabric.agree()
    return times


def rows_of(
    ours: dict[str, float], theirs: dict[str, float], wrong: int, suffix: str
) -> list[dict[str, Any]]:
    names = {"single": "python.tensors", "batch": "python.batches", "trip": "python.round_trip"}
    return [
        {
            "name": name + suffix,
            "value": round(ours[mode] if mode == "trip" else 1 / ours[mode], 5),
            "unit": "us" if mode == "trip" else "M/s",
            "baseline": "torch.multiprocessing.Queue",
            "baseline_value": round(theirs[mode] if mode == "trip" else 1 / theirs[mode], 5),
            "ratio": round(theirs[mode] / ours[mode], 2),
            "wrong": wrong,
        }
        for mode, name in names.items()
    ]


def run_rank(options: Namespace) -> None:
    import mailfab
    import torch
    import torch.multiprocessing

    # The queue's reader is forked before CUDA and MPI start, and sleeps while mailfab is timed.
    torch.set_num_threads(1)
    context = torch.multiprocessing.get_context("fork")
    inbox, replies = context.Queue(), context.Queue()
    reader = context.Process(target=read_queue, args=(inbox, replies, options), daemon=True)
    if mailfab.launcher_rank() == 0:
        reader.start()
        sys.stdin.readline()
    with mailfab.Fabric(backend=options.backend) as fabric:
        if options.backend == "cuda" and not torch.cuda.is_available():
            print("[]" if fabric.rank == 0 else "")
            return
        if fabric.rank == 1:
            fabric.allgather(str(read_mailfab(fabric, options)).encode())
            return
        memory = make_tiles(options.backend)
        tiles = [tile.clone() for tile in memory]
        lent = memory if options.backend == "cuda" else fabric.device.zeros(memory.shape, "int32").to(torch)
        with mailfab.Region(fabric, lent.copy_(memory)):
            fabric.device.finish()
            ours = time_mailfab(fabric, list(lent), options.scale)
            wrong = int(fabric.allgather(b"")[1]) + fabric.stats().bytes_device_copy // lent[0].nbytes
    rows = []
    for variant in ("", ".warm"):
        theirs, their_wrong = time_queue(inbox, replies, tiles, options.scale)
        rows += rows_of(ours, theirs, wrong + their_wrong, variant + options.suffix)
    reader.join()
    print(json.dumps(rows))


def skip(reason: str) -> None:
    print(f"skipped: {reason}", file=sys.stderr)
    sys.exit(SKIPPED)


def start_job(suffix: str) -> subprocess.Popen[str]:
    """It imports PyTorch, which takes longer than the timing, and then waits for a line."""
    command = [SUPPORT / "with-mps"] if suffix else []
    return subprocess.Popen(
        [*command, SUPPORT / "ranks", "2", sys.executable, __file__, *sys.argv[1:], f"--suffix={suffix}"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"MAILFAB_TEST_LIMIT": "120"},
        text=True,
    )


def run_jobs(suffixes: list[str]) -> list[object]:
    jobs = [start_job(suffix) for suffix in suffixes]
    outputs = [job.communicate("go\n")[0] for job in jobs]
    rows = []
    for job, output in zip(jobs, outputs, strict=True):
        if job.returncode == SKIPPED:  # no MPS
            print(output, end="", file=sys.stderr)
        elif job.returncode != 0:
            sys.exit(f"the ranks ended with status {job.returncode}")
        else:
            rows += json.loads(output) or skip("PyTorch sees no GPU")
    return rows


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument(
        "--backend", choices=["cuda", "cpu"], default="cuda", help="cpu only tests this script"
    )
    parser.add_argument("--scale", type=int, default=1, help="divides the counts")
    parser.add_argument("--suffix", help="run as one of the two ranks, and end the rows' names with this")
    options = parser.parse_args()
    if options.suffix is not None:
        run_rank(options)
        return
    for module in ("torch", "mailfab"):
        if not importlib.util.find_spec(module):
            skip(f"{module} is not installed")
    import mailfab

    try:
        mailfab.Device(options.backend).close()
    except mailfab.UnavailableError as error:
        skip(str(error))
    print(json.dumps(run_jobs(["", ".mps"] if options.backend == "cuda" else [""]), indent=1))


if __name__ == "__main__":
    main()
