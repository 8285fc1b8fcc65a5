"""Options that cannot be kept, and detectors that fail, hang or return nonsense."""

import json

from detecting import BRIGHT, DetectCase
from support import BACKEND, BUILD, mailfab, main

FAULTY = BUILD / "lib" / "detector_faulty.so"


class Faults(DetectCase):
    def attempt(self, *words, detector=FAULTY, ranks=1, **env):
        outputs = "--detections", self.detections, "--summary", self.summary
        return mfab_run("--detector", detector, *outputs, *self.lanes(60, 60), *words, ranks=ranks, env=env)

    def assert_ended_with_its_outputs(self, done, *causes):
        self.assertEqual(done.returncode, 1, done.stderr)
        for cause in ("the detector", "detector_faulty.so", *causes):
            self.assertIn(cause, done.stderr)
        self.assertGreater(len(self.lines()), 3)
        self.assertLess(json.loads(self.summary.read_text())["frames"], 120)

    def test_nonsense_is_named(self):
        causes = {
            "picture": "in no picture",
            "confidence": "not from 0 to 1",
            "nan": "not finite",
            "inside out": "inside out",
            "class": "too high a class",
            "count": "4294967295 boxes",
            "mute": "it gave no reason",
        }
        for fault, cause in causes.items():
            with self.subTest(fault):
                self.assert_ended_with_its_outputs(self.attempt(FAULT=fault), cause)

    def test_a_detector_that_hangs_is_left_behind(self):
        self.assert_ended_with_its_outputs(
            self.attempt("--timeout", 2, FAULT="hangs"), "not answered after 1 s"
        )
        done = self.attempt("--timeout", 6, "--passes", 3, ranks=3, FAULT="hangs", FAULT_RANK="2")
        self.assert_ended_with_its_outputs(done, "not answered after 3 s")
        self.assertEqual(self.attempt("--timeout", 2, FAULT="hangs at the close").returncode, 0)
        self.assertIn(
            "has not opened after 3 s", self.attempt("--timeout", 0.3, FAULT="hangs at the open").stderr
        )

    def test_a_model_that_cannot_be_used_leaves_old_outputs_alone(self):
        self.detections.write_text("old")
        self.assert_refused(self.attempt(FAULT="tiny"), 2, "8 x 128", "from 64 to 2048")
        self.assert_refused(self.attempt(FAULT="gain"), 2, "channel 1 is not finite")
        self.assert_refused(self.attempt(ranks=2, FAULT="refuses", FAULT_RANK="1"), 2, "no weights")
        self.assert_refused(self.attempt(ranks=2, FAULT="wider", FAULT_RANK="1"), 2, "rank 1's 256 x 128")
        self.assert_refused(self.attempt(detector=self.folder / "none.so"), 2, "no file")
        self.assert_refused(self.attempt(detector=BUILD / "lib" / "analyser_flash.so"), 2, "no mfab_detector")
        self.assertEqual(self.detections.read_text(), "old")

    def test_options_that_cannot_be_kept_are_refused(self):
        for option in (
            "--pin=1",
            "--ttl=1",
            "--revisit=9",
            "--crop=32x32",
            "--analyser=edges",
            "--work=1",
            "--verify",
        ):
            self.assert_refused(
                self.attempt(option), 2, option.partition("=")[0], "cannot be used with --detector"
            )
        for option in ("--passes=2", "--classes=0", "--confidence=0.5", f"--detections={self.detections}"):
            self.assert_refused(mfab_run(option), 2, option.partition("=")[0], "needs --detector")
        self.assert_refused(
            self.attempt("--classes", "person,cat", detector=BRIGHT), 2, "'cat'", "2 classes: person"
        )
        self.assert_refused(self.attempt("--classes", "person,", detector=BRIGHT), 2, "''")
        self.assert_refused(self.attempt("--classes", "person"), 2, "no labels")


def mfab_run(*words, **options):
    return mailfab("run", "--backend", BACKEND, *words, **options)


if __name__ == "__main__":
    main()
