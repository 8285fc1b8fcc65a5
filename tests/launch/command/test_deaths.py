"""The job outlives ranks that are killed. MAILFAB_KILLS sets the number of seeded kills."""

import json
import os
import random
import shutil
import signal
import time
import unittest
from collections import Counter

from cameras import Camera, plays
from signalled import TRANSPORTS, SignalledCase, has_ulfm
from support import BACKEND, main, skip, tiles

RANKS, FRAMES, FOCUS = 4, 120, 8
REVISITS = "--revisit", 24  # the tiles of a clip
KILLS = int(os.environ.get("MAILFAB_KILLS", 8 if BACKEND == "cpu" else 2))
if not has_ulfm():
    skip("this MPI has no ULFM; Open MPI 5 does")


class Deaths(SignalledCase):
    def setUp(self):
        super().setUp()
        self.clips = [self.clip(f"{i}.y4m", 192, 128, FRAMES, squares=4, seed=i) for i in range(3)]
        self.words = ("--tile", 32, "--focus", FOCUS, "--floor", 1, "--verify")
        self.delays = []

    def kill(self, rank, at_round, pause_s=0.0):
        self.reach_round(at_round)
        time.sleep(pause_s)
        os.kill(self.pid(rank), signal.SIGKILL)
        killed, reached = time.monotonic(), self.last_round()
        self.reach_round(reached + 8)  # which waits for tiles that the dead rank had
        self.delays.append(time.monotonic() - killed)

    def survive(self, kills, *words, revisits=True):
        """A revisit gives each frame a line, even while a new home's scorer sees nothing."""
        words += REVISITS * revisits
        with self.running(RANKS, *self.words, "--work", 4000, "--timeout", 20, *words, ulfm=True):
            for kill in kills:
                self.kill(*kill)
        self.assertEqual(self.job.returncode, 0, self.log.read_text())
        decisions, summary = self.outputs()
        self.assertEqual(summary["lost_ranks"], sorted(kill[0] for kill in kills))
        self.assertEqual(summary["focus"]["wrong"], 0)
        rounds = [line["round"] for line in decisions]
        self.assertEqual(rounds, sorted(rounds))
        for source in summary["sources"]:
            decided = sorted(
                {(line["round"], line["frame"]) for line in decisions if line["source"] == source["source"]}
            )
            frames = [frame for _, frame in decided if frame > 0]
            self.assertEqual(frames, list(range(1, source["frames"])) if revisits else sorted(set(frames)))
        self.assertEqual(len(set(tiles(decisions))), len(decisions))
        self.assertLessEqual(max(Counter(rounds).values()), FOCUS)
        return decisions, summary

    def test_any_rank_at_any_time(self):
        lost_tiles = 0
        for seed in range(KILLS):
            chance = random.Random(seed)
            victim, at_round = seed % RANKS, chance.randrange(2, 50)
            transport = (
                "auto" if self.launcher != SignalledCase.launcher else TRANSPORTS[(seed + seed // RANKS) % 2]
            )
            with self.subTest(seed=seed, victim=victim, transport=transport):
                kills = [(victim, at_round, chance.random() / 100)]
                _, summary = self.survive(kills, *self.clips, "--transport", transport)
                lost_tiles += summary["focus"]["lost"]
                self.assertLessEqual(summary["focus"]["lost"], 5 * FOCUS if victim < len(self.clips) else 0)
                for source in summary["sources"]:
                    self.assertEqual((source["frames"], source["lost"]), (FRAMES, False))
        print(f"{KILLS} kills: {lost_tiles} tiles lost; 8 more rounds took {max(self.delays):.2f} s at most")

    def test_a_dead_workers_tiles_are_placed_again(self):
        expected, reference = self.play(*self.words, *REVISITS, self.clips[0], backend="cpu")
        for transport in TRANSPORTS:
            with self.subTest(transport):
                decisions, summary = self.survive([(2, 10), (3, 30)], self.clips[0], "--transport", transport)
                self.assertEqual(tiles(decisions), tiles(expected))
                self.assertEqual(summary["focus"], reference["focus"])
                self.assertTrue(all(rank["analysed"] > 0 for rank in summary["per_rank"]))
        print(f"8 more rounds took {max(self.delays):.2f} s at most")

    @unittest.skipUnless(shutil.which("ffmpeg"), "ffmpeg is not installed")
    def test_a_live_camera_goes_on_at_another_rank(self):
        with (
            Camera(plays(self.clips[0], rate=100)) as kept,
            Camera(plays(self.clips[1], rate=100)) as moved,
            self.running(2, kept.url, moved.url, "--live", "--frames", 400, *self.words, ulfm=True),
        ):
            self.kill(1, 50)
        decisions, summary = self.outputs()
        self.assertEqual([source["frames"] for source in summary["sources"]], [400, 400])
        self.assertGreater(moved.connections, 1)
        self.assertEqual(len(set(tiles(decisions))), len(decisions))

    def test_sources_go_to_the_least_loaded_with_their_trust(self):
        truth = self.folder / "truth.csv"
        truth.write_text(
            "source,frame,x,y,w,h\n"
            + "".join(f"0,{f},{x},{y},{w},{h}\n" for f, x, y, w, h in self.clips[0].boxes)
        )
        words = (*self.clips, "--analyser", "truth", "--truth", truth)
        decisions, _ = self.survive([(1, 35)], *words, revisits=False)
        best = {}
        for line in decisions:
            if line["source"] == 1:
                best.setdefault(line["round"], line["score"])
        resumed = next(number for number in best if number > 1 and number - 1 not in best)
        self.assertIn("1.y4m moves to rank 3", self.log.read_text())
        self.assertLess(best[resumed], 0.5 * best[1])

    def test_a_file_that_the_new_home_cannot_read_is_lost_and_the_rest_goes_on(self):
        with self.running(2, *self.clips[:2], *self.words, *REVISITS, "--work", 4000, ulfm=True):
            self.clips[1].path.unlink()
            self.kill(1, 20)
        decisions, summary = self.outputs()
        last = max(line["frame"] for line in decisions if line["source"] == 1)
        found = [(source["frames"], source["lost"]) for source in summary["sources"]]
        self.assertEqual((self.job.returncode, found), (0, [(FRAMES, False), (last + 1, True)]))
        self.assertIn("1.y4m is lost, since rank 0 cannot play it", self.log.read_text())

    def test_a_stop_leaves_a_summary_though_the_writers_host_is_silent(self):
        with self.running(3, *self.clips, *self.words, "--work", 4000, ulfm=True):
            os.kill(self.pid(0), signal.SIGSTOP)
            os.kill(self.pid(1), signal.SIGTERM)
            self.wait_until(self.summary.exists)
            interim = json.loads(self.summary.read_text())
            os.kill(self.pid(0), signal.SIGCONT)
        self.assertTrue(interim["interrupted"] and interim["focus"]["chosen"] > 0)
        self.assertGreater(self.outputs()[1]["rounds"], interim["rounds"])

    def test_two_writers_in_a_row_and_a_source_that_had_ended(self):
        short = self.clip("short.y4m", 64, 64, 5)
        _, summary = self.survive([(0, 12), (1, 30)], short, *self.clips)
        self.assertEqual([source["frames"] for source in summary["sources"]], [5, FRAMES, FRAMES, FRAMES])


if os.environ.get("MAILFAB_LAUNCHER"):  # something to call in place of tests/support/ranks
    Deaths.launcher = (os.environ["MAILFAB_LAUNCHER"],)
main()
