"""Recall on real footage, from the folder that MAILFAB_FOOTAGE names; see docs/testing.md."""

import csv
import os
import shutil
from pathlib import Path

from support import Case, centres, mailfab, main, skip, tiles

FOOTAGE = Path(os.environ.get("MAILFAB_FOOTAGE") or "/nonexistent")
WALKERS, TREE, TRUTH = (FOOTAGE / name for name in ("walkers.avi", "tree.mp4", "walkers.csv"))
if not WALKERS.exists():
    skip("MAILFAB_FOOTAGE names no folder with the footage")
if not shutil.which("ffmpeg"):
    skip("ffmpeg is not installed")
with TRUTH.open(newline="") as rows:
    BOXES = [(int(row["frame"]), *(float(row[key]) for key in "xywh")) for row in csv.DictReader(rows)]


class Footage(Case):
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
