"""Runs the command as a user does, on clips that it makes. A test file takes the backend as its argument."""

import json
import os
import random
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("MAILFAB_BUILD_DIR", ROOT / "build"))
MAILFAB = BUILD / "bin" / "mailfab"
RANKS = ROOT / "tests" / "support" / "ranks"
BACKEND = sys.argv[1] if len(sys.argv) > 1 else "cpu"
SIDE = 20  # of a moving square


class Clip:
    """Bright squares that move over a still texture, as mono Y4M."""

    def __init__(self, path, width, height, length, squares=3, seed=1):
        self.path, self.width, self.height = path, width, height
        self.frames, self.boxes = [], []
        chance = random.Random(seed)
        texture = bytes(chance.randrange(60, 90) for _ in range(width * height))
        paths = [
            [chance.randrange(1000) for _ in range(2)] + [chance.randrange(2, 6)] for _ in range(squares)
        ]
        for number in range(length):
            frame = bytearray(texture)
            for x0, y0, speed in paths:
                x, y = (x0 + speed * number) % (width - SIDE), (y0 + number) % (height - SIDE)
                self.boxes.append((number, x, y, SIDE, SIDE))
                for row in range(y, y + SIDE):
                    frame[row * width + x : row * width + x + SIDE] = b"\xf0" * SIDE
            self.frames.append(bytes(frame))
        header = f"YUV4MPEG2 W{width} H{height} F25:1 Cmono\n".encode()
        path.write_bytes(header + b"".join(b"FRAME\n" + frame for frame in self.frames))

    def __fspath__(self):
        return str(self.path)

    def rows(self, decision):
        return self.cut(*(decision[key] for key in ("frame", "x", "y", "w", "h")))

    def cut(self, frame, x, y, w, h):
        return [self.frames[frame][row * self.width + x :][:w] for row in range(y, y + h)]


def command(*words, ranks=1):
    words = [os.fspath(word) if isinstance(word, os.PathLike) else str(word) for word in words]
    return ([str(RANKS), str(ranks)] if ranks > 1 else []) + [str(MAILFAB), *words]


def mailfab(*words, ranks=1, env=None, **options):
    options.setdefault("stdin", None if "input" in options else subprocess.DEVNULL)
    done = subprocess.run(
        command(*words, ranks=ranks),
        capture_output=True,
        timeout=250,
        env=os.environ | (env or {}),
        **options,
    )
    done.stdout, done.stderr = done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
    return done


def tiles(decisions):
    return [tuple(line[key] for key in ("source", "frame", "x", "y", "w", "h")) for line in decisions]


def recall(decisions, boxes, holds):
    chosen = {}
    for source, frame, *rect in tiles(decisions):
        chosen.setdefault((source, frame), []).append(rect)
    return sum(any(holds(*rect, *box) for rect in chosen.get((0, frame), [])) for frame, *box in boxes) / len(
        boxes
    )


def centres(decisions, boxes):
    return recall(
        decisions, boxes, lambda a, b, c, d, x, y, w, h: a <= x + w / 2 < a + c and b <= y + h / 2 < b + d
    )


def whole(decisions, boxes):
    return recall(
        decisions, boxes, lambda a, b, c, d, x, y, w, h: a <= x <= a + c - w and b <= y <= b + d - h
    )


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.decisions, self.summary = self.folder / "decisions.jsonl", self.folder / "summary.json"

    def clip(self, name, *size, **options):
        return Clip(self.folder / name, *size, **options)

    def outputs(self):
        summary = json.loads(self.summary.read_text())
        decisions = [json.loads(line) for line in self.decisions.read_text().splitlines()]
        focus = summary["focus"]
        self.assertEqual(focus["chosen"], len(decisions))
        self.assertEqual(
            focus["chosen"], sum(focus[key] for key in ("analysed", "expired", "demoted", "lost"))
        )
        self.assertEqual(focus["analysed"], sum(rank["analysed"] for rank in summary["per_rank"]))
        return decisions, summary

    def play(self, *words, backend=BACKEND, **options):
        """Runs the main job, checks that its counts add up, and returns its decisions and summary."""
        outputs = ("--decisions", self.decisions, "--summary", self.summary)
        self.done = mailfab("run", "--backend", backend, *outputs, *words, **options)
        self.assertEqual(self.done.returncode, 0, self.done.stderr)
        return self.outputs()

    def dump(self, *words, env=None, **options):
        """Plays, and returns the channels and bytes of each tile as its worker had them."""
        stem = Path(tempfile.mkdtemp(dir=self.folder)) / "tiles"
        env = {"TILE_DUMP": str(stem)} | (env or {})
        decisions, _ = self.play("--analyser", BUILD / "lib" / "analyser_dump.so", *words, env=env, **options)
        dumped = {}
        for path in stem.parent.iterdir():
            with path.open("rb") as file:
                while line := file.readline():
                    *tile, channels, height, width = map(int, line.split())
                    self.assertEqual(tile[-2:], [width, height])
                    dumped[tuple(tile)] = channels, file.read(channels * height * width)
        self.assertEqual(set(dumped), set(tiles(line for line in decisions if line["rank"] >= 0)))
        return dumped

    def assert_refused(self, done, status, *causes):
        """One message, and no output that looks like a result."""
        messages = [line for line in done.stderr.splitlines() if line.startswith("mailfab: ")]
        self.assertEqual((done.returncode, len(messages), done.stdout), (status, 1, ""), done.stderr)
        for cause in causes:
            self.assertIn(cause, messages[0])


def skip(reason):
    print(f"skipped: {reason}")
    sys.exit(77)


def require_backend():
    if BACKEND == "cuda" and (info := mailfab("info", "--backend", "cuda")).returncode != 0:
        if os.environ.get("MAILFAB_REQUIRE_GPU"):
            sys.exit(info.stderr)
        skip(info.stderr.strip().removeprefix("mailfab: "))


def main():
    require_backend()
    unittest.main(argv=[sys.argv[0], *sys.argv[2:]])
