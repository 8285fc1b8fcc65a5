"""Outputs that cannot be written are refused before anything is touched."""

import itertools
import os
import re
import shutil
import subprocess
import threading

from support import ROOT, mailfab, main
from watching import FLASH, PATIENCE_S, Metrics, WatchCase

OPTIONS = ("--decisions", "--summary", "--metrics", "--report", "--overlay")


class Outputs(WatchCase):
    def setUp(self):
        super().setUp()
        self.source = self.clip("a.y4m", 64, 64, 12)
        self.old = {option: self.folder / f"old{option}" for option in OPTIONS}
        for path in self.old.values():
            path.write_text("old")

    def files(self):
        return {path: path.read_bytes() for path in self.folder.iterdir() if path.is_file()}

    def refuse(self, changes, *causes, words=None, status=2, **options):
        before = self.files()
        outputs = itertools.chain(*(self.old | changes).items())
        done = mailfab("run", "--backend", "cpu", *outputs, *(words or [self.source]), **options)
        self.assert_refused(done, status, *causes)
        self.assertEqual(self.files(), before)
        return done

    def test_a_bad_place(self):
        (self.folder / "loop").symlink_to("loop")
        places = {
            "missing/a": "No such file",
            "a.y4m/a": "Not a directory",
            ".": "Is a directory",
            "loop": "symbolic links",
            "n" * 300: "too long",
        }
        for option, (name, cause) in zip(OPTIONS, places.items(), strict=True):
            with self.subTest(option=option, name=name):
                self.refuse({option: self.folder / name}, "cannot write", cause)
        self.refuse({"--report": self.folder / "missing" / "a"}, "cannot write", ranks=2)

    def test_an_input_by_any_name(self):
        os.link(self.source, self.folder / "hard")
        (self.folder / "soft").symlink_to(self.source)
        for option, name in zip(OPTIONS, itertools.cycle(("a.y4m", "hard", "soft"))):
            self.refuse({option: self.folder / name}, "is an input", option)
        plug_in = shutil.copy(FLASH, self.folder)
        for option, path in ("--truth", self.truth(self.source)), ("--analyser", plug_in):
            self.refuse({"--report": path}, "is an input", words=[self.source, option, path])
        with self.source.path.open("rb") as redirected:
            self.refuse({"--overlay": self.source}, "is an input", words=["-"], stdin=redirected)

    def test_two_outputs_that_are_one_file(self):
        (self.folder / "dangling").symlink_to("new")
        for first, second in itertools.pairwise(OPTIONS):
            self.refuse({first: self.old[second]}, "another output")
            self.refuse({first: self.folder / "new", second: self.folder / "dangling"}, "another output")

    def test_what_is_no_ordinary_file(self):
        os.mkfifo(pipe := self.folder / "pipe.y4m")
        self.refuse({"--metrics": pipe}, "not an ordinary")
        self.refuse({"--overlay": pipe}, "nothing reads that pipe")
        self.assertNotIn(
            "hunter2", self.refuse({"--overlay": "nothing://me:hunter2@/a.mp4"}, "not a URL").stderr
        )

    def test_metrics_keep_their_link_and_mode(self):
        self.old["--metrics"].chmod(0o640)
        self.metrics.symlink_to(self.old["--metrics"].name)
        self.play(self.source, "--metrics", self.metrics)
        self.assertEqual((self.metrics.is_symlink(), self.metrics.stat().st_mode & 0o777), (True, 0o640))
        self.assertEqual(Metrics(self.metrics).one("rounds_total"), 12)

    def test_a_full_disk_costs_no_other_output(self):
        for option in "--report", "--overlay":
            words = (
                "--summary",
                self.summary,
                "--decisions",
                self.decisions,
                *self.everything,
                option,
                "/dev/full",
            )
            done = mailfab("run", "--backend", "cpu", self.source, self.source, *words, ranks=2)
            self.assertEqual(done.returncode, 1)
            self.assertIn("mailfab: rank 0: cannot write /dev/full: No space left on device\n", done.stderr)
            self.assertEqual(Metrics(self.metrics).one("tiles_chosen_total"), len(self.outputs()[0]))
        self.assertIn("The run failed: <bdi>rank 0: cannot write /dev/full", self.report.read_text())

    def test_metrics_whose_folder_goes_end_the_run_in_order(self):
        self.metrics = self.folder / "folder" / "metrics.prom"
        self.metrics.parent.mkdir()
        job = self.start(
            self.held_source(self.source, 5, threading.Event()),
            "--metrics",
            self.metrics,
            stderr=subprocess.PIPE,
        )
        self.await_metrics(lambda now: now.one("rounds_total") == 5)
        self.metrics.parent.rename(self.folder / "elsewhere")
        self.assertIn(f"cannot write {self.metrics}", job.communicate(timeout=PATIENCE_S)[1].decode())
        self.assertEqual((job.returncode, self.outputs()[1]["frames"]), (1, 5))

    def test_the_manual_names_every_key_and_metric(self):
        words = ("--truth", self.truth(self.source), "--metrics", self.metrics)
        self.play(self.source, *words, ranks=2)
        names = re.findall(r'"(\w+)":', self.summary.read_text()) + re.findall(
            r"TYPE mailfab_(\w+)", self.metrics.read_text()
        )
        self.assertEqual(
            set(names) - set(re.findall(r"`(\w+)", (ROOT / "docs" / "monitoring.md").read_text())), set()
        )

    def test_a_pipe_that_is_not_read_has_a_deadline(self):
        os.mkfifo(pipe := self.folder / "pipe")
        for option in ("--decisions", "--summary", "--report"):
            done = mailfab("run", "--backend", "cpu", self.source, option, pipe, "--timeout", 0.2)
            self.assert_refused(done, 2, "nothing reads that pipe")
        self.addCleanup(os.close, os.open(pipe, os.O_RDONLY | os.O_NONBLOCK))
        done = mailfab("run", "--backend", "cpu", "--decisions", pipe, "--timeout", 2)
        self.assertEqual(done.returncode, 1)
        self.assertIn("pipe: its reader takes nothing", done.stderr)


main()
