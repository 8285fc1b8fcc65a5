#!/usr/bin/env python3
"""Times `mailfab run` on a 4K Y4M file in the page cache, and prints the row as JSON.

The baseline is the slower of only reading the file, on as many threads as mailfab does, and only uploading
its frames from pinned memory. The run's tiles and edge sums must equal the CPU backend's.
"""

import ctypes
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BUILD = Path(os.environ.get("MAILFAB_BUILD_DIR", Path(__file__).resolve().parents[2] / "build"))
WIDTH, HEIGHT, FRAMES, SIDE, REPEATS = 3840, 2160, 100, 90, 5
FRAME_BYTES = WIDTH * HEIGHT * 3 // 2
DEVICE_MEMORY, PINNED_MEMORY = 0, 1
THREADS = min(4, len(os.sched_getaffinity(0)))  # the Y4M reader splits a large frame among so many


def write_clip(path: Path) -> None:
    ground = random.Random(1).randbytes(FRAME_BYTES).translate(bytes(96 + level % 32 for level in range(256)))
    with path.open("wb") as file:
        file.write(f"YUV4MPEG2 W{WIDTH} H{HEIGHT} F30:1 C420\n".encode())
        for number in range(FRAMES):
            frame = bytearray(ground)
            for top in range(100, HEIGHT - SIDE, 300):
                for row in range(top, top + SIDE):
                    start = row * WIDTH + top + 13 * number
                    frame[start : start + SIDE] = b"\xf0" * SIDE
            file.writelines([b"FRAME\n", frame])


def read_seconds(path: Path) -> float:
    """Each thread reads its part of every frame."""
    size = path.stat().st_size
    part_bytes = -(-FRAME_BYTES // THREADS)
    buffers = [bytearray(b"\1") * part_bytes for _ in range(THREADS)]  # written, so that no fault is timed

    def read_parts(thread: int) -> int:
        offsets = range(thread * part_bytes, size, THREADS * part_bytes)
        return sum(os.preadv(file.fileno(), [buffers[thread]], offset) for offset in offsets)

    with path.open("rb", buffering=0) as file, ThreadPoolExecutor(THREADS) as pool:
        start = time.perf_counter()
        total = sum(pool.map(read_parts, range(THREADS)))
        seconds = time.perf_counter() - start
    if total != size:
        raise SystemExit(f"the baseline read {total} of the clip's {size} bytes")
    return seconds


def upload_seconds() -> float:
    library = ctypes.CDLL(str(BUILD / "lib/libmailfab.so"))
    library.mfab_last_error.restype = ctypes.c_char_p

    def call(name: str, *arguments: object) -> None:
        if getattr(library, f"mfab_{name}")(*arguments) < 0:
            raise SystemExit(library.mfab_last_error().decode())

    device, block, frame = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    size = ctypes.c_size_t(FRAME_BYTES)
    call("device_open", None, ctypes.byref(device))
    call("memory_alloc", device, DEVICE_MEMORY, size, ctypes.byref(block))
    call("memory_alloc", device, PINNED_MEMORY, size, ctypes.byref(frame))
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        for _ in range(FRAMES):
            call("memory_copy", device, block, frame, size, None)
        call("stream_finish", device, None)
        times.append(time.perf_counter() - start)
    call("memory_free", device, DEVICE_MEMORY, block)
    call("memory_free", device, PINNED_MEMORY, frame)
    call("device_close", device)
    return statistics.median(times)


def play(path: Path, *words: str) -> tuple[float, object]:
    decisions, summary = path.with_name("decisions.jsonl"), path.with_name("summary.json")
    command: list[str | Path] = [
        BUILD / "bin/mailfab",
        "run",
        path,
        "--decisions",
        decisions,
        "--summary",
        summary,
    ]
    subprocess.run([*command, *words], check=True, stdout=subprocess.DEVNULL)
    totals = json.loads(summary.read_text())
    if totals["frames"] != FRAMES or totals["focus"]["analysed"] < FRAMES:
        raise SystemExit(f"the run did not play the clip: {totals}")
    return totals["seconds"], (decisions.read_text(), totals["analyser"]["edge_energy"])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "clip.y4m"
        write_clip(path)
        _, expected = play(path, "--backend", "cpu", "--verify")
        reads, runs = zip(*((read_seconds(path), play(path)) for _ in range(REPEATS)), strict=True)
    stages = {f"reading, on {THREADS} threads": statistics.median(reads), "uploading": upload_seconds()}
    slower = max(stages, key=stages.__getitem__)
    seconds = statistics.median(seconds for seconds, _ in runs)
    gigabytes = FRAMES * FRAME_BYTES / 1e9
    row = {
        "name": "y4m.run",
        "value": round(gigabytes / seconds, 2),
        "unit": "GB/s",
        "baseline": f"only {slower}",
        "baseline_value": round(gigabytes / stages[slower], 2),
        "ratio": round(stages[slower] / seconds, 3),
        "wrong": sum(result != expected for _, result in runs),
    }
    print(json.dumps([row], indent=1))


if __name__ == "__main__":
    main()
