#!/usr/bin/env python3
"""Times torch.topk on the sizes of `mailfab bench consensus`, and prints the rows as JSON.

Each call is timed from scores in GPU memory until the GPU is done. It only selects: its result stays on
the GPU. Exit status 77 means no PyTorch or no GPU.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable

SKIPPED = 77
SIZES = {"small": (256, 4096), "large": (1024, 1 << 20)}
WARM_UPS = 50
REPEATS = 500

try:
    import torch
except ImportError:
    print("skipped: PyTorch is not installed", file=sys.stderr)
    sys.exit(SKIPPED)


def median_us(call: Callable[[], object]) -> float:
    times = []
    for _ in range(WARM_UPS + REPEATS):
        start = time.perf_counter_ns()
        call()
        torch.cuda.synchronize()
        times.append((time.perf_counter_ns() - start) / 1e3)
    return statistics.median(times[WARM_UPS:])


def measure(name: str, focus: int, tiles: int) -> dict[str, object]:
    scores = torch.rand(tiles, device="cuda", generator=torch.Generator("cuda").manual_seed(1))
    value = median_us(lambda: torch.topk(scores, focus))
    expected = torch.sort(scores.cpu(), descending=True).values[:focus]
    return {
        "name": f"round.{name}.topk",
        "against": f"round.{name}",
        "unit": "us",
        "baseline": "torch.topk",
        "baseline_value": round(value, 2),
        "wrong": int((torch.topk(scores, focus).values.cpu() != expected).sum()),
    }


def main() -> None:
    if not torch.cuda.is_available():
        print("skipped: PyTorch sees no GPU", file=sys.stderr)
        sys.exit(SKIPPED)
    print(json.dumps([measure(name, *size) for name, size in SIZES.items()], indent=1))


if __name__ == "__main__":
    main()
