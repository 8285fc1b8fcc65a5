"""The options that shape the choice, and a live run under overload."""

from collections import Counter
from itertools import pairwise

from support import Case, main, tiles


class Policies(Case):
    def setUp(self):
        super().setUp()
        self.busy = self.clip("busy.y4m", 256, 160, 60, squares=8)
        self.quiet = self.clip("quiet.y4m", 128, 96, 60, squares=1, seed=2)
        self.words = (self.busy, self.quiet, "--tile", 32)

    def test_a_cap_limits_each_source(self):
        def most(*words):
            decisions, _ = self.play(*self.words, "--focus", 10, *words)
            return max(Counter((line["round"], line["source"]) for line in decisions).values())

        self.assertGreater(most(), 4)
        self.assertEqual(most("--cap", 4), 4)

    def test_a_floor_keeps_a_slot_for_the_quiet_source(self):
        def rounds_with_it(*words):
            decisions, _ = self.play(*self.words, "--focus", 2, *words)
            return len({line["round"] for line in decisions if line["source"] == 1})

        self.assertLess(rounds_with_it(), 45)
        self.assertGreater(rounds_with_it("--floor", 1), 55)

    def test_revisits_bound_the_gap_for_every_tile(self):
        decisions, _ = self.play(self.quiet, "--tile", 32, "--focus", 4, "--revisit", 10)
        self.assertIn("revisit", {line["reason"] for line in decisions})
        for x in range(0, 128, 32):
            for y in range(0, 96, 32):
                looks = (
                    [-1] + [line["round"] for line in decisions if (line["x"], line["y"]) == (x, y)] + [60]
                )
                self.assertLessEqual(max(b - a for a, b in pairwise(looks)), 10)

    def test_weights_change_the_scores(self):
        by_motion, _ = self.play(*self.words, "--weights", "1,0,0,0")
        self.assertNotEqual(tiles(by_motion), tiles(self.play(*self.words, "--weights", "0,0,1,0")[0]))

    def test_all_the_policies_together_are_the_same_on_any_ranks(self):
        truth = self.folder / "truth.csv"
        truth.write_text(
            "frame,x,y,w,h\n" + "".join(",".join(map(str, box)) + "\n" for box in self.busy.boxes)
        )
        words = (*self.words, "--focus", 7, "--cap", 6, "--floor", 1, "--pin", 3, "--revisit", 40, "--ttl", 1)
        words += ("--analyser", "truth", "--truth", truth)
        alone, summary = self.play(*words)
        spread, spread_summary = self.play(*words, "--work", 200, ranks=3)
        self.assertEqual(tiles(spread), tiles(alone))
        self.assertEqual(spread_summary["focus"], summary["focus"])
        self.assertEqual(spread_summary["sources"], summary["sources"])
        self.assertLess(summary["sources"][1]["trust"], summary["sources"][0]["trust"])

    def test_a_live_run_sheds_the_lowest_tiles_and_keeps_its_signals(self):
        decisions, summary = self.play(*self.words, "--focus", 4, "--live", "--work", 30000, ranks=2)
        self.assertGreater(summary["focus"]["demoted"], 0)
        self.assertEqual((summary["frames"], summary["peripheral"]["dropped"]), (120, 0))
        for number in range(60):
            placed = [line["rank"] >= 0 for line in decisions if line["round"] == number]
            self.assertEqual(placed, sorted(placed, reverse=True))

    def test_a_ttl_expires_waiting_tiles_when_live(self):
        _, summary = self.play(*self.words, "--focus", 4, "--live", "--work", 30000, "--ttl", 2)
        self.assertGreater(summary["focus"]["expired"], 0)


main()
