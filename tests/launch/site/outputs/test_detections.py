"""A detector's outputs: the lines, the figures, and the boxes in the overlay and the report."""

import itertools
import json
import math
import os
import random
import re
import signal
import subprocess
import threading
import time

from detecting import BRIGHT, HEIGHT, LABELS, PATCH, WIDTH, DetectCase, Lanes
from support import BACKEND, mailfab, main
from watching import AWKWARD_NAME, AWKWARD_SHOWN, PATIENCE_S, Film, Metrics, Page


def iou(a, b):
    across, down = (max(min(a[i] + a[i + 2], b[i] + b[i + 2]) - max(a[i], b[i]), 0) for i in (0, 1))
    return across * down / (a[2] * a[3] + b[2] * b[3] - across * down)


def accuracy(lines, truth):
    free, hits = list(truth), []
    lines = sorted(lines, key=lambda line: -line["confidence"])
    for line in lines:
        box = [line[key] for key in "xywh"]
        rivals = [(iou(box, row[2:]), row) for row in free if row[:2] == (line["source"], line["frame"])]
        overlap, best = max(rivals, key=lambda rival: rival[0], default=(0, None))
        hits.append(overlap >= 0.5)
        if hits[-1]:
            free.remove(best)
    precisions = [right / count for count, right in enumerate(itertools.accumulate(hits), 1)]
    sure = [hit for hit, line in zip(hits, lines, strict=True) if line["confidence"] >= 0.5]
    area = sum(max(precisions[at:]) for at, hit in enumerate(hits) if hit)
    return {"ap50": area / len(truth), "recall": sum(sure) / len(truth), "precision": sum(sure) / len(sure)}


def clear_of_others(lines):
    """Those of a patch's size whose outline no other box or its caption can cover."""

    def touch(a, b):
        return (a["source"], a["frame"]) == (b["source"], b["frame"]) and abs(a["y"] - b["y"]) < 40

    whole = [line for line in lines if line["x"] > 0 and math.dist((line["w"], line["h"]), PATCH) < 4]
    return [line for line in whole if sum(touch(line, other) for other in lines) == 1]


class Lines(DetectCase):
    def test_they_are_the_same_on_any_number_of_ranks_and_users_text_stays_text(self):
        clips = [*self.lanes(30, 12, 21), Lanes(self.folder / os.fsdecode(AWKWARD_NAME), 30)]
        self.play(*clips, *self.detector, "--passes", 4)
        alone, lines = self.detections.read_bytes(), self.lines()
        self.assertEqual({(line["class"], line["label"]) for line in lines}, set(enumerate(LABELS)))
        self.assertEqual(lines[-1]["name"], f"{self.folder}/{AWKWARD_SHOWN}")
        self.assertEqual({line["source"]: line["frame"] for line in lines}, {0: 29, 1: 11, 2: 20, 3: 29})
        self.assertEqual([line["time"] for line in lines], [line["frame"] / 25 for line in lines])
        for transport in {"cpu": ("shm", "mpi"), "cuda": ("p2p", "nccl")}[BACKEND]:
            words = (*self.detector, "--passes", 4, "--transport", transport)
            self.play(*clips, *words, ranks=3, env={"MAILFAB_LANE_BYTES": "8K"})
            self.assertEqual(self.detections.read_bytes(), alone)
            self.lines()

    def test_standard_output_holds_them_and_nothing_else(self):
        (clip,) = self.lanes(10)
        self.play(clip, *self.detector)
        self.play(clip, "--detector", BRIGHT, "--detections", "-", ranks=3)
        self.assertEqual(self.done.stdout, self.detections.read_text())
        self.assertIn("  objects  ", self.done.stderr)

    def test_no_input_or_other_output_is_replaced(self):
        first, second = self.lanes(2, 2)
        (model := self.folder / "model.so").write_bytes(BRIGHT.read_bytes())
        before = {path: path.read_bytes() for path in self.folder.iterdir()}
        for words, cause in (
            (["--detections", first], "is an input"),
            (["--detections", model], "is an input"),
            (["--detections", second], "has the name of a video"),
            (["--detections", self.summary, "--summary", self.summary], "another output"),
            (["--detections", self.folder / "none" / "file"], "No such file"),
        ):
            done = mailfab("run", "--backend", BACKEND, "--detector", model, first, *words)
            self.assert_refused(done, 2, cause)
        self.assertEqual({path: path.read_bytes() for path in self.folder.iterdir()}, before)

    def test_a_slow_reader_gets_them_all(self):
        clips = self.lanes(120, 120)
        self.play(*clips, *self.detector)
        os.mkfifo(pipe := self.folder / "pipe")
        job = self.start(*clips, "--detector", BRIGHT, "--detections", pipe, ranks=2)
        content = b""
        with pipe.open("rb", buffering=0) as reader:
            while more := reader.read(1024):
                content += more
                time.sleep(0.005)
        self.assertEqual((job.wait(PATIENCE_S), content), (0, self.detections.read_bytes()))
        self.assertGreater(len(content), 1 << 16)

    def test_a_full_disk_ends_the_run_with_its_summary(self):
        words = ("--detector", BRIGHT, "--detections", "/dev/full", "--summary", self.summary)
        done = mailfab("run", "--backend", BACKEND, *self.lanes(20, 20), *words, ranks=2)
        self.assertEqual(done.returncode, 1)
        self.assertIn("/dev/full: No space left", done.stderr)
        self.assertGreater(json.loads(self.summary.read_text())["detector"]["detections"], 0)

    def test_a_model_that_fails_costs_no_earlier_line(self):
        clips = self.lanes(80, 80)
        self.play(*clips, *self.detector, "--passes", 3)
        early = [line for line in self.lines() if line["frame"] < 10]
        for ranks in 1, 3:
            words = (*self.detector, "--passes", 3, "--summary", self.summary, *self.everything)
            done = mailfab(
                "run", "--backend", BACKEND, *clips, *words, ranks=ranks, env={"BRIGHT_FAILS_AT": "20"}
            )
            self.assertEqual(done.returncode, 1)
            self.assertEqual(self.lines()[: len(early)], early)
            self.assertIn("the finder has had enough", Page(self.report).text)
            rounds = json.loads(self.summary.read_text())["rounds"]
            self.assertEqual(len(Film(self.overlay.read_bytes()).frames), rounds)

    def test_a_live_run_shows_them_at_once_and_a_stop_loses_none(self):
        go_on, began = threading.Event(), time.time()
        sources = [self.held_source(clip, 12, go_on) for clip in self.lanes(20, 20)]
        job = self.start(
            *sources, *self.detector, "--live", "--metrics", self.metrics, stderr=subprocess.DEVNULL
        )
        metrics = self.await_metrics(lambda now: now.values_of("source_health", state="stalled") == [1, 1])
        shown = self.detections.read_text()
        self.assertEqual(metrics.one("detections_total"), shown.count("\n"))
        job.send_signal(signal.SIGINT)
        self.assertEqual((job.wait(PATIENCE_S), self.detections.read_text()), (0, shown))
        self.assertTrue(all(began <= line["time"] <= time.time() for line in self.lines(live=True)))
        latency = self.outputs()[1]["detector"]["latency_us"]
        self.assertTrue(0 < latency["p50"] <= latency["p99"] < (time.time() - began) * 1e6)
        seconds = Metrics(self.metrics).one("detection_latency_seconds", percentile=99)
        self.assertAlmostEqual(seconds * 1e6, latency["p99"], places=1)


class Figures(DetectCase):
    def test_the_summary_the_metrics_and_the_report_agree(self):
        for ranks in 1, 3:
            words = (*self.detector, "--passes", 2, *self.everything)
            _, summary = self.play(
                *self.lanes(20, 20, 20), *words, ranks=ranks, env={"BRIGHT_NAP_US": "2000"}
            )
            detector, metrics, page = summary["detector"], Metrics(self.metrics), Page(self.report)
            self.lines()
            facts = [detector[key] for key in ("name", "runtime", "width", "height", "budget", "latency_us")]
            self.assertEqual(facts, [str(BRIGHT), "plain C & <no> model", 128, 128, 2, None])
            self.assertTrue(10 < detector["passes"] <= 40 and detector["seconds"] > 0.02, detector)
            self.assertEqual(detector["passes_per_round"], detector["passes"] / 20)
            self.assertEqual(metrics.one("detector_passes_total"), detector["passes"])
            for key in "detections", "objects":
                self.assertEqual(metrics.one(f"{key}_total"), detector[key])
                for kind in "label", "source":
                    expected = [row[key] for row in detector[f"{kind}s"]]
                    self.assertEqual(metrics.values_of(f"{kind}_{key}_total"), expected)
            self.assertIn(f"  objects  {detector['objects']} in {detector['detections']} ", self.done.stdout)
            self.assertNotIn("\t", self.done.stdout)
            self.assertNotIn('<b>"caf', page.text)
            self.assert_figures_match(page.figures, summary)

    def test_the_accuracy_is_that_of_the_lines(self):
        """The truth has boxes that are shifted, missing, doubled, and past the end."""
        clips, chance = self.lanes(40, 25), random.Random(1)
        truth = [
            (source, frame, x + chance.choice([0, 1, 3, 6, 12]), y, w, h)
            for source, clip in enumerate(clips)
            for lane, frame, x, y, w, h in clip.boxes
            for _ in range(chance.choice([0, 1, 1, 1, 2]) if lane < 2 else 0)
        ]
        path = self.folder / "truth.csv"
        path.write_text("source,frame,x,y,w,h\n" + "".join(",".join(map(str, row)) + "\n" for row in truth))
        played = [row for row in truth if row[1] < 30]
        for scored, classes, words, env in (
            ("person", {0}, [], {}),
            ("all", {0, 1, 2}, [], {"BRIGHT_UNLABELLED": "1"}),
            ("all", {1}, ["--classes", 1], {}),
        ):
            words = (*words, *self.detector, "--frames", 30, "--truth", path, *self.everything)
            _, summary = self.play(*clips, *words, ranks=3, env=env)
            figures = summary["detector"]["accuracy"]
            self.assertEqual((figures["scored"], figures["boxes"]), (scored, len(played)))
            lines = [line for line in self.lines() if line["class"] in classes]
            for key, value in accuracy(lines, played).items():
                self.assertTrue(0.05 < value < 0.95, (key, value))
                self.assertAlmostEqual(figures[key], value, delta=1e-4)
                self.assertAlmostEqual(Metrics(self.metrics).one("detector_accuracy", measure=key), value)
            self.assert_figures_match(Page(self.report).figures, summary)


class Boxes(DetectCase):
    def test_the_overlay_has_each_box_on_its_frame_in_the_colour_of_its_id(self):
        for ranks in 1, 3:
            words = (*self.detector, "--passes", 4, "--overlay", self.overlay)
            clips = self.lanes(24, 24)
            self.play(*clips, *words, ranks=ranks, env={"BRIGHT_NAP_US": "5000"})
            film, hues = Film(self.overlay.read_bytes()), {}
            self.assertEqual((film.width, film.height, len(film.frames)), (2 * WIDTH, HEIGHT, 24))
            lines = clear_of_others(self.lines())
            self.assertGreater(len(lines), 70)
            for line in lines:
                left, top = line["source"] * WIDTH + round(line["x"]), round(line["y"])
                edge = film.rgb(line["frame"], left + 1 - left % 2, top + PATCH[1] // 2)
                inside = film.rgb(line["frame"], left + 4, top + PATCH[1] // 2)
                shade = clips[line["source"]].frames[line["frame"]][
                    (top + PATCH[1] // 2) * WIDTH + left % WIDTH + 4
                ]
                self.assertGreater(max(edge) - min(edge), 40, line)
                self.assertAlmostEqual(inside[1], shade, delta=60, msg=line)
                hue = math.atan2(math.sqrt(3) * (edge[1] - edge[2]), 2 * edge[0] - edge[1] - edge[2])
                first = hues.setdefault((line["source"], line["id"]), hue)
                self.assertGreater(math.cos(hue - first), 0.7, line)
            turns = [
                hues[source, id_ + 1] - hue
                for (source, id_), hue in hues.items()
                if (source, id_ + 1) in hues
            ]
            self.assertLess(max(map(math.cos, turns)), 0)

    def test_the_report_has_the_boxes_of_the_frames_it_shows_and_what_the_detector_saw(self):
        for ranks in 1, 3:
            self.play(
                *self.lanes(70, 70), *self.detector, "--passes", 3, "--report", self.report, ranks=ranks
            )
            page = Page(self.report)
            views = re.findall(
                r"<svg viewBox[^>]*aria-label=\"(?:The focus|A picture)(.*?)</svg>", page.text, re.S
            )
            for source, view in enumerate(views[:2]):
                boxes = re.findall(r'</title><rect x="(\S+)" y="(\S+)" width="(\S+)" height="(\S+)"/>', view)
                shown = [line for line in self.lines() if (line["source"], line["frame"]) == (source, 16)]
                expected = [tuple(f"{line[key]:.1f}" for key in "xywh") for line in shown]
                self.assertEqual(sorted(boxes), sorted(expected))
                self.assertTrue(boxes)
            rounds = [int(re.match(r" of round (\d+)", view)[1]) for view in views[2:]]
            self.assertEqual([number // 16 for number in rounds], [0, 1, 2, 3, 4])
            self.assertEqual([image["file"][:2] for image in page.images("pass")], [b"\xff\xd8"] * 5)
            self.assertTrue(all('class="region"' in view and 'class="box"' in view for view in views[2:]))


main()
