#!/usr/bin/env python3
"""Times the CPU backend's vision beside OpenCV's MOG2, on one core, and prints the rows as JSON.

Both take the same generated luma frames in turn, and are timed by the thread's CPU clock. mailfab models the
means of 4x4 pixels, so MOG2 is given those too, and both times include making them. Both must mark every
walker, and little else. Exit status 77 means no NumPy, no OpenCV or no mailfab package.
"""

import json
import statistics
import sys
import time
from collections.abc import Iterator
from typing import Any

SKIPPED = 77
SIZES = {"576p": (768, 576, 200), "1080p": (1920, 1080, 50)}  # width, height, timed frames
WARM_UPS = 20
TILE, CELL = 64, 4
WALKERS, WALKER_WIDTH, WALKER_HEIGHT = 4, 30, 80

try:
    import cv2
    import mailfab
    import numpy as np
except ImportError as error:
    print(f"skipped: {error}", file=sys.stderr)
    sys.exit(SKIPPED)

SIGNAL = np.dtype([("address", "u4", 4), ("scores", "f4", (7, 4))])


def play(width: int, height: int, count: int) -> Iterator[tuple[Any, list[tuple[int, int]]]]:
    """Gives noisy frames and the (y, x) of their walkers, who come after the warm-up."""
    random = np.random.default_rng(1)
    ground = random.integers(50, 130, (height // 8, width // 8), np.uint8).repeat(8, 0).repeat(8, 1)
    for number in range(count):
        frame = ground + random.integers(0, 8, ground.shape, np.uint8)
        centres = []
        for walker in range(WALKERS if number >= WARM_UPS else 0):
            top, left = 20 + 130 * walker, (170 * walker + 6 * number) % (width - WALKER_WIDTH)
            frame[top : top + WALKER_HEIGHT, left : left + WALKER_WIDTH] = 230
            centres.append((top + WALKER_HEIGHT // 2, left + WALKER_WIDTH // 2))
        yield frame, centres


def cell_means(frame: Any) -> Any:
    """OpenCV halves with SIMD, so halving twice is five times as fast as one resize by 4."""
    for _ in range(2):
        frame = cv2.resize(frame, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return frame


def count_wrong(marked: Any, side: int, centres: list[tuple[int, int]]) -> int:
    return sum(not marked[y // side, x // side] for y, x in centres) + int(marked.mean() > 0.3)


def measure(name: str, width: int, height: int, timed: int) -> dict[str, object]:
    mog2 = cv2.createBackgroundSubtractorMOG2(detectShadows=False)
    ours_us, theirs_us, wrong = [], [], 0
    with mailfab.Device("cpu") as device:
        vision = mailfab.Vision(device, [mailfab.Camera(0, width, height)], tile=TILE)
        camera = vision.cameras[0]
        signals = mailfab.PeripheralMailbox(device, camera.records)
        reader = mailfab.Subscription(signals)
        records = np.zeros(camera.records, SIGNAL)
        for number, (frame, centres) in enumerate(play(width, height, WARM_UPS + timed)):
            start = time.thread_time_ns()
            vision.observe([frame], signals, round=number)
            middle = time.thread_time_ns()
            mask = mog2.apply(cell_means(frame))
            end = time.thread_time_ns()
            wrong += camera.records - reader.try_pop_bulk(records.view(np.uint8))
            if number >= WARM_UPS:
                ours_us.append((middle - start) / 1e3)
                theirs_us.append((end - middle) / 1e3)
                medians = np.sort(records["scores"].reshape(-1, 4)[: camera.tiles])[:, 1]
                wrong += count_wrong(medians.reshape(-1, camera.columns) > vision.min_score, TILE, centres)
                wrong += count_wrong(mask > 0, CELL, centres)
    value, baseline = statistics.median(ours_us), statistics.median(theirs_us)
    return {
        "name": f"vision.cpu.{name}",
        "value": round(value, 1),
        "unit": "us",
        "baseline": f"OpenCV {cv2.__version__} MOG2 on 4x4 means",
        "baseline_value": round(baseline, 1),
        "ratio": round(baseline / value, 2),
        "wrong": wrong,
    }


def main() -> None:
    cv2.setNumThreads(1)
    cv2.ocl.setUseOpenCL(False)
    print(json.dumps([measure(name, *size) for name, size in SIZES.items()], indent=1))


if __name__ == "__main__":
    main()
