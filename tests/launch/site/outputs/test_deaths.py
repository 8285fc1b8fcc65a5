"""The outputs, when a rank is killed or stopped."""

import os
import signal

from signalled import TRANSPORTS, SignalledCase, has_ulfm
from support import main, skip
from watching import Film, Metrics, Page, WatchCase

FRAMES = 100
if not has_ulfm():
    skip("this MPI has no ULFM; Open MPI 5 does")


class Deaths(SignalledCase, WatchCase):
    def setUp(self):
        super().setUp()
        clips = [self.clip(f"{i}.y4m", 160, 96, FRAMES, seed=i) for i in range(3)]
        self.words = (*clips, "--tile", 32, "--focus", 6, "--work", 4000, "--timeout", 20, *self.everything)

    def survive(self, victim, *words):
        with self.running(3, *self.words, *words, ulfm=True):
            self.reach_round(30)
            os.kill(self.pid(victim), signal.SIGKILL)
        self.assertEqual(self.job.returncode, 0, self.log.read_text())
        (decisions, summary), metrics, page = self.outputs(), Metrics(self.metrics), Page(self.report)
        self.assertEqual(metrics.values_of("rank_up"), [rank != victim for rank in range(3)])
        self.assertEqual((metrics.one("running"), metrics.one("tiles_chosen_total")), (0, len(decisions)))
        self.assertEqual([source["frames"] for source in summary["sources"]], [FRAMES] * 3)
        self.assert_figures_match(page.figures, summary)
        self.assertIn("1 rank died", page.text)
        return page

    def test_a_home_dies(self):
        for transport in TRANSPORTS:
            self.assertEqual(len(self.survive(1, "--transport", transport).images("picture")), 3)
            film = Film(self.overlay.read_bytes())
            self.assertGreater(len(film.frames), FRAMES)  # the source that moved is the last to end
            self.assertLess(film.rgb(len(film.frames) - 1, 40, 40)[1], film.rgb(10, 40, 40)[1])

    def test_the_writer_dies(self):
        self.assertEqual(len(self.survive(0).images("picture")), 3)
        rest = self.overlay.with_suffix(f".rank1{self.overlay.suffix}")
        self.assertIn(f"the overlay goes on in {rest}", self.log.read_text())
        rounds = {line["round"] for line in self.outputs()[0]}
        frames = self.overlay.read_bytes().count(b"FRAME\n") + len(Film(rest.read_bytes()).frames)
        self.assertGreaterEqual(frames, len(rounds) - 8)  # those that waited at the writer

    def test_metrics_show_a_rank_that_is_stopped_and_the_job_goes_on_with_it(self):
        with self.running(3, *self.words, ulfm=True):
            os.kill(self.pid(2), signal.SIGSTOP)
            self.await_metrics(
                lambda now: now.one("rank_silent_seconds", rank=2)
                > 1.5
                > now.one("rank_silent_seconds", rank=1)
            )
            os.kill(self.pid(2), signal.SIGCONT)
        self.assertEqual((self.job.returncode, len(Film(self.overlay.read_bytes()).frames)), (0, FRAMES))


main()
