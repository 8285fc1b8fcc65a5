#!/usr/bin/env python3
"""Sends newly allocated tensors to another process, by mailfab and by torch.multiprocessing.Queue.

Prints the rows as JSON. Exit status 77 means no PyTorch or no GPU. The same two processes run the same code
for both, with the default settings and nothing registered. The sender fills each tensor with its number. The
reader takes it as a torch.Tensor, finds its least and greatest element, and drops it. A trial ends when the
reader's device has done that for all of its tensors, and the figure is the median trial's time for each send.
"""

import importlib.util
import json
import os
import statistics
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from torch_queue import skip

TRIALS = 8  # the first warms up
PATIENCE_S = 60
Put = Callable[[Any], object]
Get = Callable[[], Any]


class Row(NamedTuple):
    name: str
    shape: tuple[int, ...]  # of float32
    sends: int  # in a trial
    is_message: bool = False


def rows_for(quick: bool) -> list[Row]:
    sends = 8 if quick else 256
    return [
        Row("python.fresh", (3, 256, 256), sends),
        Row("python.fresh.large", (2 if quick else 256, 3, 224, 224), 4),
        Row("python.messages", (3, 256, 256), sends, is_message=True),
    ]


def plain_values(number: int) -> dict[str, object]:
    return {"step": number, "rate": number / 8, "name": "camera", "last": number % 2 == 0, "note": None}


def time_sends(row: Row, backend: str, put: Put, get: Get) -> tuple[float, int]:
    """The time for each send in µs, and how many were wrong."""
    import torch

    fresh = partial(torch.full, row.shape, dtype=torch.float32, device=backend)
    times, wrong = [], 0
    for trial in range(TRIALS):
        start = time.perf_counter()
        for number in range(trial * row.sends + 1, (trial + 1) * row.sends + 1):
            if row.is_message:
                put({"image": fresh(number), "mask": fresh(-number), **plain_values(number)})
            else:
                put(fresh(number))
        wrong += get()[0]
        times.append((time.perf_counter() - start) * 1e6 / row.sends)
    return statistics.median(times[1:]), wrong


def read_sends(row: Row, backend: str, put: Put, get: Get) -> None:
    import torch

    signs = (1, -1) if row.is_message else (1,)
    ranges = torch.zeros(row.sends, len(signs), 2, dtype=torch.float32, device=backend)
    places = [[tuple(pair) for pair in pairs] for pairs in ranges]
    for trial in range(TRIALS):
        numbers = range(trial * row.sends + 1, (trial + 1) * row.sends + 1)
        wrong = 0
        for number, pairs in zip(numbers, places, strict=True):
            got = get()
            tensors = (got.pop("image"), got.pop("mask")) if row.is_message else (got,)
            wrong += row.is_message and got != plain_values(number)
            for tensor, pair in zip(tensors, pairs, strict=True):
                wrong += tensor.shape != row.shape
                torch.aminmax(tensor, out=pair)
            del got, tensors, tensor
        expected = ([[sign * number] * 2 for sign in signs] for number in numbers)
        put([wrong + sum(seen != right for seen, right in zip(ranges.tolist(), expected, strict=True))])


def run_side(rank: int, name: str, queues: tuple[Any, Any], options: Namespace) -> list[dict[str, object]]:
    """Rank 0 sends, and returns the rows."""
    import mailfab
    import torch

    torch.set_num_threads(1)
    work = read_sends if rank else time_sends
    gpu = 0 if options.backend == "cuda" else None  # as for the queue, both ends are on one GPU
    rows: list[dict[str, object]] = []
    for row in rows_for(options.quick):
        with mailfab.Fabric(
            name=f"{name}-{row.name}", rank=rank, ranks=2, backend=options.backend, gpu=gpu
        ) as fabric:
            ours = work(row, options.backend, partial(fabric.send, 1 - rank), partial(fabric.recv, torch))
            copied = fabric.stats().bytes_device_copy + fabric.stats().bytes_through_host
        theirs = work(
            row, options.backend, queues[1 - rank].put, partial(queues[rank].get, timeout=PATIENCE_S)
        )
        if ours and theirs:
            must_lend = options.backend == "cuda" and row.name == "python.fresh.large"
            rows.append(
                {
                    "name": row.name,
                    "value": round(ours[0], 2),
                    "unit": "us",
                    "baseline": "torch.multiprocessing.Queue",
                    "baseline_value": round(theirs[0], 2),
                    "ratio": round(theirs[0] / ours[0], 2),
                    "wrong": ours[1] + theirs[1] + (must_lend and copied > 0),
                    "bytes_copied": copied,
                }
            )
    return rows


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--quick", action="store_true", help="few and small tensors, to test this script")
    options = parser.parse_args()
    for module in ("torch", "mailfab"):
        if not importlib.util.find_spec(module):
            skip(f"{module} is not installed")
    import torch
    import torch.multiprocessing

    if options.backend == "cuda" and not torch.cuda.is_available():
        skip("PyTorch sees no GPU")
    context = torch.multiprocessing.get_context("spawn")
    shared = (f"fresh-{os.getpid()}", (context.Queue(), context.Queue()), options)
    reader = context.Process(target=run_side, args=(1, *shared), daemon=True)
    reader.start()
    rows = run_side(0, *shared)
    reader.join()
    print(json.dumps(rows, indent=1))
    if reader.exitcode != 0 or any(row["wrong"] for row in rows):
        raise SystemExit("the reader failed, or found wrong data")


if __name__ == "__main__":
    main()
