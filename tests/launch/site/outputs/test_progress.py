"""The progress line, on a pseudo-terminal."""

import os
import re
import select
import subprocess
import termios
import threading

from support import main
from watching import PATIENCE_S, WatchCase


def screen(text):
    """What a terminal is left showing."""
    lines, column = [""], 0
    for piece in re.findall(r"\x1b\[K|.", text, re.DOTALL):
        if piece == "\n":
            lines.append("")
        elif piece == "\x1b[K":
            lines[-1] = lines[-1][:column]
        elif piece != "\r":
            lines[-1] = lines[-1][:column] + piece + lines[-1][column + 1 :]
        column = 0 if piece in "\r\n" else column + (len(piece) == 1)
    return lines


class Progress(WatchCase):
    def begin(self, *words, columns=80, term="xterm", ranks=1, **streams):
        self.go_on, self.text = threading.Event(), ""
        self.reader, self.terminal = os.openpty()
        self.addCleanup(os.close, self.reader)
        self.addCleanup(os.close, self.terminal)
        termios.tcsetwinsize(self.terminal, (24, columns))
        self.metrics.unlink(missing_ok=True)
        source = self.held_source(self.clip(f"{self.reader}.y4m", 96, 64, 12), 5, self.go_on)
        streams = {"stdout": self.terminal, "stderr": self.terminal} | streams
        self.job = self.start(
            source, "--metrics", self.metrics, *words, ranks=ranks, env=os.environ | {"TERM": term}, **streams
        )

    def read(self, patience_s):
        ready = select.select([self.reader], [], [], patience_s)[0]
        self.text += os.read(self.reader, 4096).decode() if ready else ""
        return ready

    def read_until(self, pattern):
        while not re.search(pattern, self.text):
            self.assertTrue(self.read(PATIENCE_S), self.text)

    def end(self):
        self.go_on.set()
        self.piped = self.job.communicate(timeout=PATIENCE_S)[1]
        self.assertEqual(self.job.returncode, 0)
        while self.read(0.1):
            pass

    def test_one_line_shows_the_run_and_gives_way_to_the_summary(self):
        for ranks in 1, 2:
            self.begin("--frames", 10, ranks=ranks)
            self.read_until(r"\r0:\d\d  waiting  round 5 of 10 \([\d.]+/s\), \d+ tiles")
            self.assertEqual(len(screen(self.text)), 1)
            self.end()
            self.assertRegex(screen(self.text)[0], r"^Played 10 frames .*\)$")
            self.assertNotIn("round", "".join(screen(self.text)))

    def test_it_names_trouble_keeps_clear_of_warnings_and_fits_the_width(self):
        self.begin("--live", columns=34, ranks=2)
        self.read_until("a source is stalled")
        self.end()
        self.assertEqual(max(map(len, re.findall(r"\r(\d[^\r]*)\x1b\[K", self.text))), 33)
        self.assertRegex(screen(self.text)[0], r"^mailfab: warning: \S+ is stalled$")

    def test_there_is_none_in_a_pipe_or_on_a_dumb_terminal(self):
        for options in {"stderr": subprocess.PIPE}, {"stderr": subprocess.PIPE, "ranks": 2}, {"term": "dumb"}:
            self.begin(**options)
            self.await_metrics(lambda now: now.one("run_seconds") > 0.5)
            self.end()
            self.assertFalse(self.piped)
            self.assertRegex(self.text, r"^Played 12 frames[^\x1b]*$")

    def test_a_terminal_that_is_paused_does_not_hold_the_run(self):
        self.begin(stdout=subprocess.DEVNULL)
        self.read_until("round 5")
        termios.tcflow(self.terminal, termios.TCOOFF)
        then = self.await_metrics(bool).one("run_seconds")
        self.await_metrics(lambda now: now.one("run_seconds") > then + 1)
        self.end()


main()
