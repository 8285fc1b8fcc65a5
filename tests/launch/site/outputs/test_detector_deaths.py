"""The detections, when ranks are killed."""

import os
import signal
import threading
from unittest import mock

from detecting import DetectCase
from signalled import TRANSPORTS, SignalledCase, has_ulfm
from support import main, skip
from watching import Film, Page

FRAMES = 120
if not has_ulfm():
    skip("this MPI has no ULFM; Open MPI 5 does")


class Deaths(SignalledCase, DetectCase):
    def survive(self, victims, *words, step=30):
        """The file keeps what it had, and lacks only the frames whose objects were still with a dead home."""
        self.enterContext(mock.patch.dict(os.environ, BRIGHT_NAP_US="8000"))
        *clips, last = self.lanes(*[FRAMES] * 4)
        killed = threading.Event()
        held = self.held_source(last, FRAMES - 1, killed)  # so that the run cannot end before a late kill
        words = (*clips, held, *self.detector, "--passes", 4, "--timeout", 20, *words)
        with self.running(4, *words, *self.everything, ulfm=True):
            for count, victim in enumerate(victims, 1):
                self.reach_round(step * count)
                early = self.detections.read_bytes()
                os.kill(self.pid(victim), signal.SIGKILL)
            killed.set()
        self.assertEqual(self.job.returncode, 0, self.log.read_text())
        self.assertTrue(early and self.detections.read_bytes().startswith(early[: len(early) // 2]))
        lines = self.lines(live=True)  # a source that has moved lags the others
        for source in range(4):
            frames = sorted({line["frame"] for line in lines if line["source"] == source})
            self.assertLessEqual(FRAMES - frames[0] - len(frames), 8 * len(victims) * (source in victims))
            self.assertTrue(frames[-1] == FRAMES - 1 or step > FRAMES - 10)
        page = Page(self.report)
        self.assert_figures_match(page.figures, self.outputs()[1])
        self.assertIn(len(page.images("pass")), range(4, 9))

    def test_a_home_dies(self):
        self.survive([2])
        self.assertGreaterEqual(len(Film(self.overlay.read_bytes()).frames), FRAMES)

    def test_the_writer_dies(self):
        for transport in TRANSPORTS:
            self.survive([0], "--transport", transport)

    def test_the_writer_dies_in_the_last_rounds_and_the_lanes_are_small(self):
        self.enterContext(mock.patch.dict(os.environ, MAILFAB_LANE_BYTES="8K"))
        self.survive([0], step=FRAMES - 6)

    def test_the_next_writer_dies_too(self):
        self.survive([0, 1])


main()
