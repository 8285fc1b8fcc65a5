"""A rank that stops, a job that is interrupted, and a death that MPI cannot outlive."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

from signalled import TRANSPORTS, SignalledCase, has_ulfm
from support import BACKEND, main

SLOW = ("--focus", 8, "--work", 20000)  # the built-in scene then lasts many seconds


class Stops(SignalledCase):
    def test_the_others_name_a_stopped_rank_and_their_step(self):
        for victim, transport in zip((0, 2), TRANSPORTS, strict=True):
            with self.subTest(transport):
                with self.running(3, *SLOW, "--timeout", 4, "--transport", transport, ulfm=has_ulfm()):
                    os.kill(self.pid(victim), signal.SIGSTOP)
                self.assertEqual(self.job.returncode, 1)
                self.assertRegex(
                    self.log.read_text(), rf"timed out after 4 s waiting for rank {victim} to \w+"
                )
                self.assert_whole_lines()

    def test_without_ulfm_a_death_ends_the_job(self):
        for victim, transport in zip((2, 0), TRANSPORTS, strict=True):
            with self.subTest(transport):
                with self.running(3, *SLOW, "--transport", transport):
                    os.kill(self.pid(victim), signal.SIGKILL)
                self.assertNotIn(self.job.returncode, (0, 124))
                self.assert_whole_lines()

    def source(self):
        """One that needs a decoder, where there is ffmpeg, so that its threads must stop too."""
        if not shutil.which("ffmpeg"):
            return ()
        clip = self.clip("a.y4m", 256, 192, 600, squares=6)
        subprocess.run(
            ["ffmpeg", "-v", "error", "-y", "-i", clip, "-c:v", "mjpeg", self.folder / "a.avi"], check=True
        )
        return (self.folder / "a.avi",)

    def test_a_signal_to_one_rank_stops_all_with_a_summary(self):
        with self.running(3, *SLOW, *self.source()):
            os.kill(self.pid(1), signal.SIGINT)
        self.assertEqual(self.job.returncode, 0)
        self.assertTrue(self.outputs()[1]["interrupted"])

    def test_a_signal_to_mpirun_leaves_a_summary(self):
        source = self.source()
        for number in (signal.SIGINT, signal.SIGTERM) if BACKEND == "cpu" else (signal.SIGINT,):
            with self.subTest(number):
                with self.running(3, *SLOW, *source):
                    os.kill(
                        int(Path(f"/proc/{self.job.pid}/task/{self.job.pid}/children").read_text()), number
                    )
                self.assertTrue(self.outputs()[1]["interrupted"])


main()
