#!/usr/bin/env python3
"""usage: detect.py files|live [CAMERAS FRAMES]

Times cameras that end in detections, and prints the row as JSON.
Every camera shows walkers at 1080p, and YOLOX-Nano runs in PyTorch. A run must play every frame, keep to its
passes, and find the people of the truth file.
"""

import csv
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from paced_cameras import CLUSTER
from video import DECODE_ALONE, decode_alone, skip

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
from films import WALKERS_LEFT, WALKERS_RATE, WALKERS_SCALE, MissingFilmError, film

ON_GPU = os.environ.get("MAILFAB_BACKEND") != "cpu"
SIZES = {"files": (64, 250), "live": (128, 180)}  # cameras, and the frames of each
PASSES, PHASES, KEYFRAME_GAP = 8, 4, 25
LEAST_AP = 0.5  # far above what boxes in wrong places, frames or cameras would score


def find(variable, *names):
    folder = Path(os.environ.get(variable) or os.devnull)
    found = [folder / name for name in names if (folder / name).exists()]
    return found[0] if found else skip(f"{variable} names no folder with {names[0]}")


def make_detector():
    path = find("MAILFAB_MODELS", "yolox_nano.onnx", "yolox_nano.npz")
    try:
        import mailfab
        import torch_yolox

        model = torch_yolox.load(path, PASSES, ON_GPU)
    except ModuleNotFoundError as error:
        skip(f"there is no module {error.name}")
    dtype = "float16" if ON_GPU else "float32"
    return mailfab.Detector(
        model, layout="yolox", labels="coco", picture=(416, 416), dtype=dtype, batch=PASSES
    )


def cut_files(frames, folder):
    """The cameras start at different keyframes."""
    clip, paths = film("walkers-h264.mp4", folder), [folder / f"{phase}.mp4" for phase in range(PHASES)]
    for phase, path in enumerate(paths):
        start = ["-ss", f"{(phase * KEYFRAME_GAP - 0.5) / WALKERS_RATE}"] * (phase > 0)
        copy = ["-i", clip, *start, "-c", "copy", "-frames:v", str(frames)]
        subprocess.run(["ffmpeg", "-nostdin", "-v", "error", *copy, path], check=True)
    return paths


def cut_streams(frames, folder):
    head, *clusters = film("walkers-h264.mkv", folder).read_bytes().split(CLUSTER)
    paths = [folder / f"{phase}.mkv" for phase in range(PHASES)]
    for phase, path in enumerate(paths):
        path.write_bytes(CLUSTER.join([head, *clusters[phase * KEYFRAME_GAP :][:frames]]))
    return paths


def write_truth(cameras, frames, path):
    with find("MAILFAB_FOOTAGE", "walkers.csv").open(newline="") as file:
        people = [
            (int(row["frame"]), *(WALKERS_SCALE * float(row[key]) for key in "xywh"))
            for row in csv.DictReader(file)
        ]
    with path.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["source", "frame", *"xywh"])
        for camera in range(cameras):
            first = camera % PHASES * KEYFRAME_GAP
            rows.writerows(
                (camera, frame - first, f"{x + WALKERS_LEFT:.1f}", *(f"{value:.1f}" for value in rest))
                for frame, x, *rest in people
                if 0 <= frame - first < frames
            )
    return path


def play(detector, sources, frames, folder, live=False, on_open=lambda: None):
    """The summary, the number of checks that failed, and the cores that were kept busy."""
    import mailfab

    options = {
        "passes": PASSES,
        "frames": frames,
        "live": live,
        "classes": "person",
        "detections": folder / "found.jsonl",
    }
    options |= {
        "decoder": "gpu" if ON_GPU else "cpu",
        "truth": write_truth(len(sources), frames, folder / "truth.csv"),
    }
    with mailfab.Site(sources, detector, **options) as site:
        on_open()
        start, start_cpu = time.perf_counter(), time.process_time()
        summary = site.run()
        cores = (time.process_time() - start_cpu) / (time.perf_counter() - start)
        figures = summary["detector"]
        totals = {key: summary[key] for key in ("frames", "dropped_frames", "seconds")}
        print(json.dumps(totals | {"detector": figures | {"sources": len(sources)}}), file=sys.stderr)
    checks = (
        summary["frames"] == len(sources) * frames,
        figures["passes_per_round"] <= PASSES,
        figures["accuracy"]["ap50"] > LEAST_AP,
    )
    return summary, checks.count(False), round(cores, 1)


def measure_files(cameras, frames, folder):
    phases = cut_files(frames, folder)
    paths = [
        Path(shutil.copy(phases[camera % PHASES], folder / f"camera-{camera}.mp4"))
        for camera in range(cameras)
    ]
    summary, wrong, cores = play(make_detector(), paths, frames, folder)
    alone = decode_alone(paths)
    return {
        "name": "video.detect",
        "value": round(summary["frames"] / summary["seconds"]),
        "unit": "frames/s",
        "baseline": "decoding alone",
        "baseline_value": round(alone.frames / alone.seconds),
        "wrong": wrong + (alone.frames != summary["frames"]),
        "cores": cores,
        "baseline_cores": round(alone.cores, 1),
    }


def measure_live(cameras, frames, folder):
    """The cameras' own process times the frames, so that waits in sockets and in the output count too."""
    detector = make_detector()
    os.mkfifo(folder / "found.jsonl")
    serve = [
        sys.executable,
        Path(__file__).with_name("paced_cameras.py"),
        str(cameras),
        str(WALKERS_RATE),
        folder / "found.jsonl",
        *cut_streams(frames, folder),
    ]
    with subprocess.Popen(serve, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        port = int(server.stdout.readline())
        sources = [f"http://127.0.0.1:{port}/{camera}" for camera in range(cameras)]
        summary, wrong, cores = play(
            detector, sources, frames, folder, True, lambda: print(file=server.stdin, flush=True)
        )
        latencies = sorted(json.loads(server.stdout.readline()))
    dropped = summary["dropped_frames"]
    return {
        "name": "video.live",
        "value": (summary["frames"] - dropped) * WALKERS_RATE // frames,
        "unit": "frames/s",
        "baseline": "the cameras' pace",
        "baseline_value": cameras * WALKERS_RATE,
        "wrong": wrong,
        "p50_us": round(1e6 * latencies[len(latencies) // 2]),
        "p99_us": round(1e6 * latencies[len(latencies) * 99 // 100]),
        "cores": cores,
    }


def main():
    if len(sys.argv) not in (2, 4) or sys.argv[1] not in SIZES:
        sys.exit(__doc__)
    if not DECODE_ALONE.exists() or not shutil.which("ffmpeg"):
        skip("this build has no FFmpeg, or the ffmpeg program is not installed")
    measure = measure_files if sys.argv[1] == "files" else measure_live
    try:
        with tempfile.TemporaryDirectory() as folder:
            print(
                json.dumps([measure(*map(int, sys.argv[2:] or SIZES[sys.argv[1]]), Path(folder))], indent=1)
            )
    except MissingFilmError as error:
        skip(str(error))


if __name__ == "__main__":
    main()
