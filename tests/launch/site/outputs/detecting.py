"""Scenes for the plug-in that finds bright patches, and checks on a run's detections."""

import json
from collections import Counter

from support import BUILD
from watching import WatchCase

BRIGHT = BUILD / "lib" / "detector_bright.so"
KEYS = ["source", "name", "frame", "time", "id", "class", "label", "confidence", "x", "y", "w", "h"]
LABELS = ["person", '<b>"caf\xe9"\\\t\ufffd', "2"]
SHADES = 245, 210, 175  # of the three classes
WIDTH, HEIGHT, LANE, PATCH = 192, 160, 52, (22, 30)


class Lanes:
    """A patch of each class goes to and fro in a lane of its own, as mono Y4M."""

    def __init__(self, path, length, start=0):
        self.path, self.boxes, self.frames = path, [], []
        w, h = PATCH
        for number in range(length):
            frame = bytearray([60]) * (WIDTH * HEIGHT)
            for lane, shade in enumerate(SHADES):
                x, y = 8 + abs((start + 50 * lane + (3 + lane) * number) % 300 - 150), 16 + lane * LANE
                self.boxes.append((lane, number, x, y, w, h))
                for row in range(y, y + h):
                    frame[row * WIDTH + x : row * WIDTH + x + w] = bytes([shade]) * w
            self.frames.append(bytes(frame))
        header = f"YUV4MPEG2 W{WIDTH} H{HEIGHT} F25:1 Cmono\n".encode()
        path.write_bytes(header + b"".join(b"FRAME\n" + frame for frame in self.frames))

    def __fspath__(self):
        return str(self.path)


def counts(lines):
    return {"detections": len(lines), "objects": len({(line["source"], line["id"]) for line in lines})}


class DetectCase(WatchCase):
    def setUp(self):
        super().setUp()
        self.detections = self.folder / "detections.jsonl"
        self.detector = ("--detector", BRIGHT, "--detections", self.detections)

    def lanes(self, *lengths):
        return [Lanes(self.folder / f"{i}.y4m", length, 37 * i) for i, length in enumerate(lengths)]

    def lines(self, live=False):
        """They are whole, in order and each there once, and the summary counts just them."""
        text = self.detections.read_bytes().decode()
        self.assertTrue(text.endswith("\n"))
        lines = [json.loads(line) for line in text.split("\n")[:-1]]
        self.assertEqual({tuple(line) for line in lines}, {tuple(KEYS)})
        places = [(line["frame"], line["source"], line["id"]) for line in lines]
        self.assertEqual(places if not live else sorted(places), sorted(set(places)))
        detector = json.loads(self.summary.read_text())["detector"]
        self.assertEqual({key: detector[key] for key in ("detections", "objects")}, counts(lines))
        for source in detector["sources"]:
            own = [line for line in lines if line["source"] == source["source"]]
            self.assertEqual(source, {"source": source["source"]} | counts(own))
        self.assertEqual(
            {(row["class"], row["label"]): row["detections"] for row in detector["labels"]},
            Counter((line["class"], line["label"]) for line in lines),
        )
        self.assertEqual(sum(row["objects"] for row in detector["labels"]), detector["objects"])
        return lines
