#!/usr/bin/env python3
"""Measures and plots the AP of `mailfab run --detector` against its passes, beside whole frames and slices.

The sites are made in FOLDER from the clips in MAILFAB_FOOTAGE, unless they are there already. The rivals'
figures are kept beside them, since no change to mailfab moves them.
"""

import argparse
import csv
import json
import os
import subprocess
from collections import defaultdict
from pathlib import Path

import cv2
import numpy
import rivals
import sites

BUILD = Path(os.environ.get("MAILFAB_BUILD_DIR", Path(__file__).resolve().parents[2] / "build"))
RIVALS = {"whole frames": rivals.whole, "slices": rivals.slices}
STYLES = {"mailfab": "o-", "whole frames": "s", "slices": "^"}


def overlaps(box, others):
    others = numpy.array(others)
    sides = numpy.minimum(others[:, :2] + others[:, 2:], numpy.add(box[:2], box[2:])) - numpy.maximum(
        others[:, :2], box[:2]
    )
    shared = sides.clip(0).prod(1)
    return shared / (others[:, 2:].prod(1) + box[2] * box[3] - shared)


def average_precision(found, truth, frames):
    """`found` has a confidence, a source and frame, and a box. A true box is met once, at an IoU of 0.5."""
    unmet = {place: list(boxes) for place, boxes in truth.items() if place[1] in frames}
    total, hits = sum(map(len, unmet.values())), []
    for _, place, box in sorted((each for each in found if each[1][1] in frames), key=lambda each: -each[0]):
        ious = overlaps(box, unmet[place]) if unmet.get(place) else numpy.zeros(1)
        hits.append(ious.max() >= 0.5)
        if hits[-1]:
            del unmet[place][ious.argmax()]
    precisions = numpy.cumsum(hits) / numpy.arange(1, len(hits) + 1)
    return float(numpy.maximum.accumulate(precisions[::-1])[::-1] @ hits / total) if hits else 0.0


def read_truth(path):
    truth = defaultdict(list)
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            truth[int(row["source"]), int(row["frame"])].append([float(row[key]) for key in "xywh"])
    return truth


def run_mailfab(model, cameras, passes, frames):
    """The people, and the summary's figures of the detector."""
    summary = cameras[0].with_name("summary.json")
    options = [
        "--detector",
        model,
        "--passes",
        passes,
        "--frames",
        frames,
        "--summary",
        summary,
        "--detections",
        "-",
    ]
    done = subprocess.run(
        list(map(str, [BUILD / "bin/mailfab", "run", *options, *cameras])),
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    lines = [line for line in map(json.loads, done.stdout.splitlines()) if line["label"] == "person"]
    found = [
        (line["confidence"], (line["source"], line["frame"]), [line[key] for key in "xywh"]) for line in lines
    ]
    return found, json.loads(summary.read_text())["detector"]


def run_rival(model, size, plan, cameras, frames):
    """The people, and the passes that a round takes."""
    found, passes = [], 0
    for source, path in enumerate(cameras):
        video = cv2.VideoCapture(str(path))
        for number in range(frames.stop):
            frame = video.read()[1]
            if number in frames:
                found += [
                    (score, (source, number), box)
                    for score, box in rivals.detect(model, size, frame, plan(frame, size))
                ]
        passes += len(plan(frame, size))
    return found, passes


def measure(name, options):
    """For each method, its passes a round with their AP. All are scored on the same frames."""
    folder, frames = options.folder / name, range(options.first, options.frames, options.every)
    if not (folder / "truth.csv").exists():
        sites.make(name, Path(os.environ["MAILFAB_FOOTAGE"]), options.frames, folder)
    cameras, truth, points = (
        sorted(folder.glob("cam*.mp4")),
        read_truth(folder / "truth.csv"),
        defaultdict(list),
    )
    for passes in options.passes:
        found, figures = run_mailfab(options.model, cameras, passes, options.frames)
        points["mailfab"].append((figures["passes_per_round"], average_precision(found, truth, frames)))
    size, store = (figures["width"], figures["height"]), folder / "rivals.json"
    kept = json.loads(store.read_text()) if store.exists() else {}
    for rival in list(RIVALS)[: 1 if options.no_slices else None]:
        if (key := f"{options.model}, {rival}, {frames}") not in kept:
            found, passes = run_rival(rivals.load(options.model, size), size, RIVALS[rival], cameras, frames)
            kept[key] = passes, average_precision(found, truth, frames)
            store.write_text(json.dumps(kept))
        points[rival].append(tuple(kept[key]))
    return points


def plot(results, path):
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "mailfab", "font.size": 9}
    columns = min(len(results), 4)
    rows = -(-len(results) // columns)
    figure = Figure(figsize=(2.6 * columns, 2.4 * rows), layout="constrained")
    for index, (name, points) in enumerate(results.items()):
        axes = figure.add_subplot(
            rows, columns, index + 1, title=name, xscale="log", xlim=(0.7, 70), ylim=(0, 1.1)
        )
        for method, pairs in points.items():
            axes.plot(*zip(*pairs, strict=True), STYLES[method], label=method, markersize=5, clip_on=False)
            for pair in pairs[:1]:
                axes.annotate(
                    f"{pair[1]:.2f}",
                    pair,
                    (0, 6 if method == "mailfab" or pair[1] < 0.2 else -13),
                    textcoords="offset points",
                    ha="center",
                    size=7,
                )
        axes.set_xticks(ticks := [1, 2, 4, 8, 16, 32, 64], map(str, ticks))
        axes.set_yticks([0, 0.25, 0.5, 0.75, 1])
        axes.minorticks_off()
    figure.axes[0].legend(loc="lower right")
    figure.supxlabel("passes used in a round")
    figure.supylabel("AP for people")
    figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a YOLOX file, or hf:NAME of a DETR")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sites", nargs="+", default=list(sites.SITES))
    parser.add_argument("--passes", nargs="+", type=int, default=[1, 2, 4])
    parser.add_argument("--frames", type=int, default=400)
    parser.add_argument("--first", type=int, default=50, help="the first frame that is scored")
    parser.add_argument("--every", type=int, default=5, help="the step between frames that are scored")
    parser.add_argument("--no-slices", action="store_true")
    parser.add_argument("--plot", type=Path)
    options, results = parser.parse_args(), {}
    for name in options.sites:
        results[name] = measure(name, options)
        for method, pairs in results[name].items():
            print(
                f"{name}, {method}:",
                ", ".join(f"{ap:.3f} at {passes:.2f}" for passes, ap in pairs),
                flush=True,
            )
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
