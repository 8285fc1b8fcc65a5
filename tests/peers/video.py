#!/usr/bin/env python3
"""Times `mailfab run` on files of 1080p, beside decoding them alone on NVDEC, and prints the rows as JSON.

Both clocks start once every file is open. A run must give every frame, on the GPU and with --verify, and its
first rounds must choose the tiles that they choose with the CPU's decoder.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
from films import MissingFilmError, film

BUILD = Path(os.environ.get("MAILFAB_BUILD_DIR", Path(__file__).resolve().parents[2] / "build"))
DECODE_ALONE = BUILD / "tests/bin/peer_video"
ROWS = {"h264": (64, 250), "hevc": (32, 600)}  # files, and the frames of each
PHASES, CHECKED_ROUNDS = 4, 30  # the files start at different keyframes; 30 rounds pass the second


@dataclass(frozen=True)
class Run:
    frames: int
    seconds: float
    cores: float
    wrong: int = 0
    tiles: tuple[tuple[object, ...], ...] = ()


def skip(reason: str) -> NoReturn:
    print(f"skipped: {reason}")
    sys.exit(77)


def make_files(codec: str, count: int, frames: int, folder: Path) -> list[Path]:
    clip = film(f"camera-{codec}.mp4", folder)
    paths = [folder / f"{codec}-{number}.mp4" for number in range(count)]
    for phase, path in enumerate(paths[:PHASES]):
        start = ["-ss", f"{phase - 0.5}"] * (phase > 0)
        copy = ["-stream_loop", "-1", "-i", str(clip), *start, "-c", "copy", "-frames:v", str(frames)]
        subprocess.run(["ffmpeg", "-nostdin", "-v", "error", *copy, path], check=True)
    for number in range(PHASES, count):
        shutil.copy(paths[number % PHASES], paths[number])
    return paths


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def play(paths: list[Path], decoder: str, *words: str) -> Run:
    """The cores are counted from the first decision to the last."""
    summary = paths[0].with_name("summary.json")
    reading, writing = os.pipe()
    outputs = ["--decisions", f"/dev/fd/{writing}", "--summary", str(summary)]
    command = [BUILD / "bin/mailfab", "run", *paths, "--decoder", decoder, "--verify", *outputs, *words]
    text, samples = b"", []
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, pass_fds=[writing]) as job:
        os.close(writing)
        while part := os.read(reading, 1 << 20):
            text += part
            samples.append((time.perf_counter(), cpu_seconds(job.pid)))
    os.close(reading)
    if job.returncode != 0 or not samples:
        sys.exit(f"mailfab run ended with status {job.returncode}")
    totals = json.loads(summary.read_text())
    (start, start_cpu), (end, end_cpu) = samples[0], samples[-1]
    faults = sum(
        source["decoder"] != decoder or source["lost_frames"] + source["damaged_frames"] > 0
        for source in totals["sources"]
    )
    tiles = tuple(
        tuple(line[key] for key in ("round", "source", "frame", "x", "y", "score"))
        for line in map(json.loads, text.splitlines())
        if line["round"] < CHECKED_ROUNDS
    )
    cores = (end_cpu - start_cpu) / (end - start) if end > start else 0
    return Run(totals["frames"], totals["seconds"], cores, faults, tiles)


def decode_alone(paths: list[Path]) -> Run:
    return Run(
        **json.loads(subprocess.run([DECODE_ALONE, *paths], check=True, stdout=subprocess.PIPE).stdout)
    )


def measure(codec: str, count: int, frames: int) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as folder:
        paths = make_files(codec, count, frames, Path(folder))
        expected = play(paths, "cpu", "--frames", str(CHECKED_ROUNDS))
        alone, run = decode_alone(paths), play(paths, "gpu")
    checks = (run.frames == count * frames, alone.frames == run.frames, run.tiles == expected.tiles != ())
    return {
        "name": f"video.{codec}",
        "value": round(run.frames / run.seconds),
        "unit": "frames/s",
        "baseline": "decoding alone",
        "baseline_value": round(alone.frames / alone.seconds),
        "ratio": round(alone.seconds / run.seconds, 3),
        "wrong": run.wrong + checks.count(False),
        "cores": round(run.cores, 1),
        "baseline_cores": round(alone.cores, 1),
    }


def main() -> None:
    if not DECODE_ALONE.exists():
        skip("this build has no FFmpeg")
    if not shutil.which("ffmpeg"):
        skip("the ffmpeg program is not installed")
    trial = [BUILD / "bin/mailfab", "run", "--decoder", "gpu", "--frames", "1"]
    refusal = subprocess.run(list(map(str, trial)), capture_output=True, text=True, check=False)
    if "--decoder gpu cannot be had" in refusal.stderr:
        skip(refusal.stderr.strip().removeprefix("mailfab: "))
    try:
        print(json.dumps([measure(codec, *sizes) for codec, sizes in ROWS.items()], indent=1))
    except MissingFilmError as error:
        skip(str(error))


if __name__ == "__main__":
    main()
