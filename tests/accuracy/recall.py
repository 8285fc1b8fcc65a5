#!/usr/bin/env python3
"""Measures the recall of `mailfab run`, beside OpenCV's MOG2 and a frame difference, and prints a table.

The clips come from MAILFAB_FOOTAGE. A kind of scene gives its mean over the seeds, and mailfab's worst.
"""

import argparse
import itertools
import json
import os
import subprocess
import tempfile
from pathlib import Path

import cv2
import numpy
import scenes

BUILD = Path(os.environ.get("MAILFAB_BUILD_DIR", Path(__file__).resolve().parents[2] / "build"))
TUNING_SEEDS, UNSEEN_SEEDS = [0, 1, 2, 3, 4, 5], [6, 7, 8]
LEAST_DIFFERENCE = 20


def mog2():
    model = cv2.createBackgroundSubtractorMOG2(detectShadows=False)
    return lambda picture, _before: model.apply(picture) > 0


def difference():
    return lambda picture, before: (
        cv2.absdiff(picture, before).reshape(*picture.shape[:2], -1)[..., 0] > LEAST_DIFFERENCE
    )


RIVALS = {"MOG2": mog2, "Difference": difference}


def halved(luma, chroma):
    small = cv2.resize(luma, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return small if chroma is None else numpy.dstack([small, chroma])


def film(pictures, scene, path, rivals):
    """Writes a camera as Y4M. Returns its shape, and each rival's foreground pixels by frame and tile."""
    models, counts, before = [RIVALS[name]() for name in rivals], [], None
    with path.open("wb") as file:
        for luma, chroma in itertools.islice(pictures, len(scene.truth)):
            if not file.tell():
                kind = "mono" if chroma is None else "420"
                file.write(f"YUV4MPEG2 W{luma.shape[1]} H{luma.shape[0]} F{scene.rate}:1 C{kind}\n".encode())
            file.write(b"FRAME\n" + luma.tobytes())
            file.write(b"" if chroma is None else chroma.transpose(2, 0, 1).tobytes())
            small = halved(luma, chroma)
            masks = [model(small, small if before is None else before) for model in models]
            counts.append([scenes.sum_tiles(mask, scene.tile // 2).ravel() for mask in masks])
            before = small
    return luma.shape, list(zip(*counts, strict=True))


def found_by_mailfab(scene, paths, objects):
    words = ["run", "--tile", scene.tile, "--focus", scene.focus, "--decisions", "-", *paths]
    done = subprocess.run(
        [BUILD / "bin/mailfab", *map(str, words)], capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    tiles = [tile for tile in map(json.loads, done.stdout.splitlines()) if tile["source"] == 0]
    return sum(objects[tile["frame"], tile["y"] // scene.tile, tile["x"] // scene.tile] for tile in tiles)


def found_by_rival(scene, counts, objects):
    """A rival takes the tiles with the most foreground, over all cameras."""
    counts = numpy.hstack(counts)
    worth = numpy.zeros(counts.shape)
    worth[:, : objects[0].size] = objects.reshape(len(objects), -1)
    best = numpy.argsort(-counts, axis=1, kind="stable")[:, : scene.focus]
    return numpy.take_along_axis(worth * (counts > 0), best, axis=1).sum()


def measure(scene, rivals):
    """The recall of mailfab, and then of each rival."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.y4m") for number in range(len(scene.cameras))]
        shapes, counts = zip(
            *(
                film(pictures, scene, path, rivals)
                for pictures, path in zip(scene.cameras, paths, strict=True)
            ),
            strict=True,
        )
        objects = scenes.objects_by_tile(scene, shapes[0])
        found = [found_by_mailfab(scene, paths, objects)]
    found += [found_by_rival(scene, each, objects) for each in zip(*counts, strict=True)]
    return numpy.array(found) / objects.sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", help=f"default: all of {', '.join([*scenes.CLIPS, *scenes.KINDS])}"
    )
    parser.add_argument(
        "--seeds",
        nargs="+",
        type=int,
        default=UNSEEN_SEEDS,
        help=f"tune on {TUNING_SEEDS}, and never on the default",
    )
    parser.add_argument("--no-rivals", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.names) - {*scenes.CLIPS, *scenes.KINDS}:
        parser.error(f"there is no scene {', '.join(sorted(unknown))}")
    rivals = [] if options.no_rivals else list(RIVALS)
    cv2.setNumThreads(1)
    print("| " + " | ".join(["Scene", "mailfab", *rivals, "Worst"]) + " |")
    for name in options.names or [*scenes.CLIPS, *scenes.KINDS]:
        seeds = options.seeds if name in scenes.KINDS else [0]
        figures = numpy.array([measure(scenes.make(name, seed), rivals) for seed in seeds])
        cells = [f"{figure:.3f}" for figure in (*figures.mean(0), figures[:, 0].min())]
        print("| " + " | ".join([name, *cells]) + " |", flush=True)


if __name__ == "__main__":
    main()
