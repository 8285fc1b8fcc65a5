"""A detector gives each object once and in its place, within the budget, and at little cost."""

import json
import random
from collections import defaultdict

from cameras import Camera, plays, refuses
from detecting import DetectCase
from support import BACKEND, main

PERSON, OTHER = 245, 210  # the shades of the first two classes


class Scene:
    """`things(frame)` gives each one's shade and box. The detector finds nothing in dark ones."""

    def __init__(self, path, size, length, things):
        self.path, (self.width, self.height), self.things, self.frames = path, size, things, []
        for number in range(length):
            frame = bytearray([60]) * (self.width * self.height)
            for shade, x, y, w, h in things(number):
                for row in range(y, y + h):
                    frame[row * self.width + x : row * self.width + x + w] = bytes([shade]) * w
            self.frames.append(bytes(frame))
        header = f"YUV4MPEG2 W{self.width} H{self.height} F10:1 Cmono\n".encode()
        path.write_bytes(header + b"".join(b"FRAME\n" + frame for frame in self.frames))

    def __fspath__(self):
        return str(self.path)


def leaves(frame):
    chance = random.Random(frame)
    return [
        (chance.choice((0, 120)), 20 + chance.randrange(100), 20 + chance.randrange(80), 12, 12)
        for _ in range(40)
    ]


def iou(box, line):
    x, y, w, h = box
    across = min(x + w, line["x"] + line["w"]) - max(x, line["x"])
    down = min(y + h, line["y"] + line["h"]) - max(y, line["y"])
    shared = max(across, 0) * max(down, 0)
    return shared / (w * h + line["w"] * line["h"] - shared)


class Scenes(DetectCase):
    def scene(self, *words):
        return Scene(self.folder / f"{len(list(self.folder.iterdir()))}.y4m", *words)

    def detect(self, *words, **options):
        self.regions, summary = self.play(*self.detector, *words, **options)
        self.passes = summary["detector"]["passes"]
        return summary

    def assert_followed(self, scene, frames, source=0):
        """Each bright thing has one box in each of those frames, with one id, and there is no other."""
        by_frame, ids = defaultdict(list), set()
        for line in self.lines():
            by_frame[line["source"], line["frame"]].append(line)
        for frame in frames:
            found = by_frame[source, frame]
            boxes = [box for shade, *box in scene.things(frame) if shade >= OTHER]
            self.assertEqual(len(found), len(boxes), (frame, [list(line.values())[4:] for line in found]))
            for index, box in enumerate(boxes):
                best = max(found, key=lambda line, box=box: iou(box, line))
                self.assertGreater(iou(box, best), 0.75, (frame, box, best))
                self.assertAlmostEqual(best["time"], frame / 10)
                ids.add((index, best["id"]))
        self.assertEqual(len(ids), len(boxes))

    def busy_scenes(self):
        small = self.scene(
            (803, 601),
            50,
            lambda n: [(PERSON, 20 + 9 * n, 40, 12, 26), (OTHER, 700 - 5 * n, 500 - 3 * n, 20, 14)],
        )
        large = self.scene((640, 480), 50, lambda n: [(PERSON, 20 + 6 * n, 60, 170, 380)])
        pair = self.scene(
            (320, 240), 40, lambda n: [(PERSON, 10 + 4 * n, 100, 20, 44), (PERSON, 42 + 4 * n, 110, 20, 44)]
        )
        return small, large, pair

    def test_objects_of_any_size_are_each_followed_in_their_own_pixels(self):
        scenes = self.busy_scenes()
        summary = self.detect(*scenes, "--passes", 4)
        for source, scene in enumerate(scenes):
            self.assert_followed(scene, range(12, len(scene.frames)), source)
        self.assertLessEqual(self.passes, 4 * summary["rounds"])

    def test_ranks_links_and_backends_change_nothing(self):
        scenes = self.busy_scenes()
        self.detect(*scenes, "--passes", 2, backend="cpu")
        expected, passes = self.detections.read_bytes(), self.passes
        self.assertTrue(50 < passes <= 100 and len(self.lines()) > 150)
        links = ("p2p", "nccl") if BACKEND == "cuda" else ("shm", "mpi")
        for ranks, transport in ((1, "auto"), (4, links[0]), (2, links[1])):
            self.detect(*scenes, "--passes", 2, "--transport", transport, ranks=ranks)
            self.assertEqual((self.detections.read_bytes(), self.passes), (expected, passes))
            self.assertEqual({region["rank"] for region in self.regions}, set(range(ranks)))

    def test_whoever_stands_still_stays_reported_at_little_cost(self):
        def things(n):
            return [(OTHER, 250, 30, 40, 40), (PERSON, 20 + 4 * (min(n, 20) + max(n - 420, 0)), 130, 24, 50)]

        scene = self.scene((320, 240), 440, things)
        self.detect(scene)
        self.assert_followed(scene, [*range(12, 20), *range(25, 420), *range(425, 440)])
        self.assertLess(self.passes, 110)

    def test_an_object_that_vanishes_is_soon_forgotten(self):
        scene = self.scene((320, 240), 100, lambda n: [(PERSON, 100, 100, 30, 60)] * (n < 70))
        self.detect(scene)
        self.assert_followed(scene, range(70))
        self.assertLess(self.lines()[-1]["frame"], 80)

    def test_a_windy_tree_stops_costing_passes_and_hides_nobody(self):
        tree = self.scene((320, 240), 300, leaves)
        summary = self.detect(tree)
        self.assertLess(len({region["round"] for region in self.regions if region["round"] >= 100}), 30)
        self.assertLess(summary["sources"][0]["trust"], 0.25)
        passed = self.scene(
            (320, 240), 260, lambda n: leaves(n) + [(PERSON, 280 - 4 * (n - 200), 50, 24, 50)] * (n >= 200)
        )
        self.detect(passed)
        self.assert_followed(passed, range(205, 260))

    def test_stills_use_the_budget_and_those_that_it_cannot_show_are_warned_of(self):
        stills = [self.scene((128, 128), 1, lambda _: [(PERSON, 40, 40, 20, 44)]) for _ in range(9)]
        self.detect(*stills)
        self.assertIn(f"saw nothing of {9 - len(self.lines())} of the sources", self.done.stderr)
        self.detect(*stills, "--passes", 9)
        self.assertEqual((len(self.lines()), "warning" in self.done.stderr), (9, False))
        large = self.scene((1000, 700), 1, lambda _: [(PERSON, 900, 600, 8, 20), (PERSON, 30, 30, 8, 20)])
        self.detect(large, "--passes", 64)
        self.assert_followed(large, [0])
        self.assertGreater(self.passes, 20)

    def test_classes_confidence_and_masks_filter(self):
        scene = self.scene(
            (320, 240), 30, lambda n: [(PERSON, 10 + 4 * n, 20, 24, 50), (OTHER, 10 + 4 * n, 150, 24, 50)]
        )
        self.detect(scene, "--confidence", 0.8)
        self.assertGreaterEqual(min(line["confidence"] for line in self.lines()), 0.8)
        for classes, expected in ((" Person", {0}), ("1", {1}), ("1, person", {0, 1})):
            self.detect(scene, "--classes", classes)
            self.assertEqual({line["class"] for line in self.lines()}, expected)
        mask = self.scene((320, 240), 1, lambda _: [(255, 0, 120, 320, 120)])
        self.detect(scene, "--mask", mask)
        self.assertEqual({line["class"] for line in self.lines()}, {1})

    def test_in_a_crowded_budget_a_camera_gets_a_look_now_and_then_or_its_floor(self):
        crowd = self.scene(
            (640, 480),
            40,
            lambda n: [(PERSON, 10 + 70 * (i % 8) + n, 10 + 70 * (i // 8), 10, 30) for i in range(48)],
        )
        tree = self.scene((320, 240), 40, leaves)
        looks = []
        for options in ((), ("--floor", 1)):
            self.detect(crowd, tree, *options)
            looks.append(len({region["round"] for region in self.regions if region["source"] == 1}))
        self.assertTrue(3 <= looks[0] < 20 and looks[1] >= 38, looks)

    def test_a_live_run_drops_frames_for_a_slow_detector_and_still_finds_the_objects(self):
        scene = self.scene((320, 240), 150, lambda n: [(PERSON, 10 + n, 100, 24, 50)])
        with Camera(plays(scene, then="stalls")) as camera:
            summary = self.detect(camera.url, "--live", "--frames", 140, env={"BRIGHT_NAP_US": "80000"})
        lines = [json.loads(line) for line in self.detections.read_text().splitlines()]
        self.assertGreater(summary["dropped_frames"], 20)
        self.assertGreater(len(lines), (140 - summary["dropped_frames"]) / 2)
        self.assertGreater(min(iou(scene.things(line["frame"])[0][1:], line) for line in lines), 0.5)
        self.assertGreater(lines[0]["time"], 1e9)

    def test_a_live_camera_that_dies_and_comes_back_costs_the_others_nothing(self):
        scene = self.scene((320, 240), 150, lambda n: [(PERSON, 10 + n, 100, 24, 50)])
        for ranks in 1, 2:
            with (
                Camera(plays(scene, then="stalls", rate=25)) as steady,
                Camera(plays(scene, 20), refuses, plays(scene, then="stalls")) as flaky,
            ):
                summary = self.detect(
                    steady.url, flaky.url, "--live", "--frames", 75, "--passes", 2, ranks=ranks
                )
            frames = [
                {line["frame"] for line in self.lines(live=True) if line["source"] == source}
                for source in (0, 1)
            ]
            self.assertGreater(summary["sources"][1]["outages"], 0)
            self.assertLessEqual(len(set(range(8, 75)) - frames[0]), summary["sources"][0]["dropped"])
            self.assertTrue(frames[1] & set(range(20)) and frames[1] & set(range(30, 75)))


if __name__ == "__main__":
    main()
