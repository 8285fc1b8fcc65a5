"""Recall on real footage, from the folder that MAILFAB_FOOTAGE names; see docs/testing.md."""

import csv
import os
import subprocess
from pathlib import Path

from cameras import require_ffmpeg
from support import Case, centres, mailfab, main, skip, tiles, whole

FOOTAGE = Path(os.environ.get("MAILFAB_FOOTAGE") or "/nonexistent")
WALKERS, TREE, TRUTH = (FOOTAGE / name for name in ("walkers.avi", "tree.mp4", "walkers.csv"))
if not WALKERS.exists():
    skip("MAILFAB_FOOTAGE names no folder with the footage")
require_ffmpeg()
with TRUTH.open(newline="") as rows:
    BOXES = [(int(row["frame"]), *(float(row[key]) for key in "xywh")) for row in csv.DictReader(rows)]

EVERY_OTHER_100 = "mod(floor(n/100),2)"
DISTURBANCES = {
    "gain": "lutyuv=y=0.6*val:enable='between(mod(n,400),100,199)',"
    "lutyuv=y='min(255,1.4*val)':enable='gte(mod(n,400),300)'",
    "offset": f"lutyuv=y='min(255,45+val)':enable='{EVERY_OTHER_100}'",
    "half": f"split[all][part];[part]crop=384:576:0:0,lutyuv=y=0.6*val[dim];"
    f"[all][dim]overlay=enable='{EVERY_OTHER_100}'",
    "noise": "noise=c0_strength=40:c0_flags=t:c0_seed=7",
    "shake": "pad=776:584:4:4,fillborders=4:4:4:4:smear,"
    "crop=768:576:'4+4*sin(2.1*n)':'4+4*cos(3.3*n)':exact=1",
}


def decoded(path, *words):
    words = ["ffmpeg", "-v", "error", "-i", path, *words, "-"]
    return subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)


def marked_pixels(decisions, masks, width, height):
    """The share of the masks' white pixels that lie in a chosen tile of the grid."""
    with decoded(masks, "-f", "rawvideo", "-pix_fmt", "gray") as decoder:
        pixels = decoder.stdout.read()
    starts = (
        (((frame * height + row) * width + x), w)
        for _, frame, x, y, w, h in tiles(decisions)
        for row in range(y, y + h)
    )
    return sum(pixels.count(255, start, start + w) for start, w in starts) / pixels.count(255)


class Footage(Case):
    def test_walkers_are_found_through_changes_of_light_noise_and_shake(self):
        for name, graph in DISTURBANCES.items():
            with (
                self.subTest(name),
                decoded(WALKERS, "-filter_complex", graph, "-f", "yuv4mpegpipe") as decoder,
            ):
                self.assertGreaterEqual(
                    centres(self.play("-", "--focus", 11, stdin=decoder.stdout)[0], BOXES), 0.94
                )

    def test_objects_are_found_under_clouds_on_water_and_in_traffic(self):
        for name, tile, focus, least in (
            ("clouds", 64, 11, 0.90),
            ("canoe", 32, 8, 0.83),
            ("highway", 32, 8, 0.74),
        ):
            decisions, summary = self.play(FOOTAGE / f"{name}.mp4", "--tile", tile, "--focus", focus)
            size = summary["sources"][0]["width"], summary["sources"][0]["height"]
            self.assertGreaterEqual(
                marked_pixels(decisions, FOOTAGE / f"{name}.masks.mkv", *size), least, name
            )

    def test_crops_hold_the_walkers_whole(self):
        decisions, _ = self.play(WALKERS, "--crop", "64x128", "--focus", 11)
        self.assertGreaterEqual(whole(decisions, BOXES), 0.80)
        self.assertLessEqual(sum(line["w"] * line["h"] for line in decisions), 0.15 * 768 * 576 * 795)

    def test_a_tree_in_the_wind_leaves_the_walkers_their_budget(self):
        self.assertGreaterEqual(centres(self.play(WALKERS, TREE, "--focus", 11)[0], BOXES), 0.88)

    def test_walkers_are_found_alike_on_four_ranks_and_pinning_costs_little(self):
        plain, summary = self.play(WALKERS, "--focus", 11)
        self.assertGreaterEqual(centres(plain, BOXES), 0.965)
        self.assertEqual(tiles(self.play(WALKERS, "--focus", 11, "--verify", ranks=4)[0]), tiles(plain))
        pinned, pinned_summary = self.play(WALKERS, "--focus", 11, "--pin", 3)
        self.assertLess(pinned_summary["focus"]["churn"], summary["focus"]["churn"])
        self.assertGreaterEqual(centres(pinned, BOXES), centres(plain, BOXES) - 0.01)

    def test_simulated_insight_turns_the_budget_from_a_tree_to_the_walkers(self):
        decisions, summary = self.play(
            WALKERS, TREE, "--focus", 11, "--analyser", "truth", "--truth", TRUTH, ranks=2
        )
        self.assertGreaterEqual(centres(decisions, BOXES), 0.94)
        self.assertAlmostEqual(summary["recall"]["centres"], centres(decisions, BOXES), places=3)

    def test_a_file_that_is_no_video(self):
        for ranks in (1, 2):
            self.assert_refused(mailfab("run", WALKERS, TRUTH, ranks=ranks), 2, "walkers.csv")


main()
