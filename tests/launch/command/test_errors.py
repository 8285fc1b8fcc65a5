"""Whatever stops a run ends every rank, with one message that names the cause."""

import signal
import subprocess
import time

from support import MAILFAB, RANKS, Case, command, mailfab, main

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
BAD_USAGE = [
    ((), "name a command"),
    (("walk",), "'walk'"),
    (("run", "--bogus"), "--bogus"),
    (("run", "--quick"), "--quick"),
    (("run", "--focus"), "--focus needs a value"),
    (("run", "--focus", "-1"), "--focus takes"),
    (("run", "--focus=131073"), "131072"),
    (("run", "--frames", "99999999999999999999"), "--frames takes"),
    (("run", "--tile", "30"), "multiple of 4"),
    (("run", "--crop", "64"), "such as 64x128"),
    (("run", "--crop", "64x4"), "from 8 to 1024"),
    (("run", "--crop", "64x128x3"), "--crop takes"),
    (("run", "--mask", "1=door.png"), "names no source"),
    (("run", "--mask", "0="), "FILE or N=FILE"),
    (("run", "--mask", "a.png", "--mask", "b.png"), "second mask"),
    (("run", "--timeout", "nan"), "--timeout takes"),
    (("run", "--backend", "gpu"), "auto|cuda|cpu"),
    (("run", "--verify=1"), "takes no value"),
    (("run", "--weights", "1,2"), "--weights"),
    (("run", "--analyser", "truth"), "--truth"),
    (("run", "--analyser", "edge"), "no file edge"),
    (("run", "-", "-"), "standard input"),
    (("run", *["a.y4m"] * 4001), "at most 4000"),
    (("info", "extra"), "'extra'"),
    (("bench", "everything"), "one suite"),
]


class Errors(Case):
    def test_bad_usage(self):
        for words, cause in BAD_USAGE:
            with self.subTest(words):
                self.assert_refused(mailfab(*words), 2, cause)
        self.assert_refused(mailfab("run", "--bogus", ranks=3), 2, "--bogus")
        self.assert_refused(mailfab("run", env={"MAILFAB_TIMEOUT": "soon"}), 2, "MAILFAB_TIMEOUT", "soon")

    def test_a_bad_source_on_any_rank_leaves_the_outputs_alone(self):
        good = self.clip("good.y4m", 64, 64, 3)
        (self.folder / "empty.y4m").touch()
        (self.folder / "huge.y4m").write_text("YUV4MPEG2 W20000 H20000\nFRAME\n")
        self.summary.write_text("an earlier run")
        for name, cause in [("gone.avi", "No such file"), ("empty.y4m", "empty"), ("huge.y4m", "16384")]:
            for ranks in (1, 3):
                with self.subTest(name, ranks=ranks):
                    done = mailfab("run", good, self.folder / name, "--summary", self.summary, ranks=ranks)
                    self.assert_refused(done, 2, name, cause)
        self.assertEqual(self.summary.read_text(), "an earlier run")

    def test_what_cannot_be_had_is_never_replaced(self):
        for ranks in (1, 2):
            self.assert_refused(
                mailfab("run", "--backend", "cuda", env=NO_GPU, ranks=ranks), 1, "cuda backend"
            )
            for transport in ("p2p", "nccl"):
                done = mailfab("run", "--transport", transport, env=NO_GPU, ranks=ranks)
                self.assert_refused(done, 1, f"{transport} transport")

    def test_ranks_that_differ(self):
        for words, cause in [
            (["--tile", "32"], "--tile"),
            (["--focus", "3"], "focus"),
            (["--crop", "64x128"], "rank 1 has 64x128"),
            (["--oops"], "rank 1"),
        ]:
            both = [RANKS, "1", MAILFAB, "run", ":", "-np", "1", MAILFAB, "run", *words]
            self.assert_refused(subprocess.run(both, capture_output=True, text=True, timeout=50), 2, cause)

    def test_an_output_never_replaces_an_input(self):
        clip = self.clip("a.y4m", 64, 64, 3)
        before = clip.path.read_bytes()
        self.assert_refused(mailfab("run", clip, "--decisions", clip), 2, "a.y4m")
        self.assertEqual(clip.path.read_bytes(), before)
        self.assert_refused(
            mailfab("run", clip, "--summary", self.folder / "no" / "s.json", ranks=2), 2, "s.json"
        )

    def test_a_full_output_is_an_error(self):
        for option in ("--decisions", "--summary"):
            done = mailfab("run", "--backend", "cpu", "--frames", 20, option, "/dev/full", ranks=2)
            self.assertEqual(
                (done.returncode, done.stderr),
                (1, "mailfab: rank 0: cannot write /dev/full: No space left on device\n"),
            )

    def test_a_clip_cut_short_gives_its_whole_frames_and_a_warning(self):
        clip = self.clip("a.y4m", 64, 64, 5)
        clip.path.write_bytes(clip.path.read_bytes()[:-100])
        self.assertEqual(self.play(clip)[1]["frames"], 4)
        self.assertRegex(self.done.stderr, "warning: .*a.y4m")

    def test_a_signal_stops_a_run_whose_source_has_stalled(self):
        clip = self.clip("a.y4m", 128, 96, 12)
        words = command(
            "run", "-", "--backend", "cpu", "--decisions", self.decisions, "--summary", self.summary
        )
        for number in (signal.SIGINT, signal.SIGTERM):
            self.decisions.write_text("")
            with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
                process.stdin.write(clip.path.read_bytes())
                process.stdin.flush()
                deadline = time.monotonic() + 30
                while '"round":11' not in self.decisions.read_text() and time.monotonic() < deadline:
                    time.sleep(0.02)
                process.send_signal(number)
                self.assertEqual(process.wait(timeout=30), 0)
            _, summary = self.outputs()
            self.assertEqual((summary["frames"], summary["interrupted"]), (12, True))


main()
