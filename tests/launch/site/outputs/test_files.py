"""No output costs the user a file: a recording, an input, an earlier result, or another job's output."""

import contextlib
import json
import os
import random
import resource
import select
import signal
import socket
import subprocess
import threading
from pathlib import Path

from support import command, mailfab, main
from watching import PATIENCE_S, Film, Page, WatchCase

TEXT_OPTIONS = ("--decisions", "--summary", "--metrics", "--report")
PICTURE = b"P5 32 32 255\n" + b"\xf0" * 1024


def children_of(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for path in lists for child in path.read_text().split()]


class FilesCase(WatchCase):
    def setUp(self):
        super().setUp()
        self.source = self.clip("a.y4m", 96, 64, 12)

    def run_here(self, *words, **options):
        return mailfab("run", "--backend", "cpu", *words, cwd=self.folder, **options)

    def files(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}

    def refuse(self, words, *causes, **options):
        before = self.files()
        self.assert_refused(self.run_here(*words, **options), 2, *causes)
        self.assertEqual(self.files(), before)

    def hold(self, *words, **options):
        """Starts a job that stays in its sixth round until `go_on` is set."""
        self.go_on = threading.Event()
        clip = self.clip(f"held{len(os.listdir(self.folder))}.y4m", 96, 64, 12)
        self.metrics.unlink(missing_ok=True)
        job = self.start(self.held_source(clip, 5, self.go_on), "--metrics", self.metrics, *words, **options)
        self.await_metrics(lambda now: now.one("rounds_total") == 5)
        return job


class Recordings(FilesCase):
    def test_text_never_replaces_what_a_video_or_a_picture_holds(self):
        noise = random.Random(1).randbytes(5000)
        for number, content in enumerate(
            (
                self.source.path.read_bytes(),
                PICTURE,
                b"\0\0\0\x18ftypisom" + noise,
                b"\x89PNG\r\n\x1a\n" + noise,
                b"--frame\r\nContent-Type: image/jpeg\r\n\r\n\xff\xd8\xff\xe0\0\x10JFIF" + noise,
                b"#EXTM3U\n#EXTINF:2,\nold.ts\n",
            )
        ):
            (self.folder / f"recording{number}").write_bytes(content)
            (self.folder / f"link{number}.json").symlink_to(f"recording{number}")
            option = TEXT_OPTIONS[number % 4]
            for name in f"recording{number}", f"link{number}.json":
                self.refuse([option, name, self.source], option, name, "holds a video")

    def test_text_never_takes_the_name_of_a_video_or_a_picture(self):
        (self.folder / "pointer.MP4").write_text("a recording that is stored elsewhere")
        for option, name in zip(TEXT_OPTIONS, ("pointer.MP4", "new.mkv", "%03d.jpg", "b.y4m"), strict=True):
            self.refuse([option, name, self.source], option, "name of a video")
        done = mailfab("bench", "consensus", "--quick", "--json", self.source)
        self.assert_refused(done, 2, "--json writes text")

    def test_earlier_text_is_replaced(self):
        for old in b"", b"caf\xe9\r\n\t\x1b[0m", b"\0" * 9000, b'{"round":0}\n' + b"\0" * 100:
            self.decisions.write_bytes(old)
            self.summary.write_bytes(old)
            self.assertEqual(self.play(self.source)[1]["frames"], 12)


class Inputs(FilesCase):
    def test_a_source_or_a_mask_by_any_name(self):
        (self.folder / "mask.y4m").write_bytes(self.source.path.read_bytes())
        self.refuse([f"file://{self.source.path}", "--overlay", "a.y4m"], "is an input")
        self.refuse([self.source, "--mask", "0=mask.y4m", "--overlay", "./mask.y4m"], "is an input", ranks=2)

    def test_standard_output_that_is_appended_to_a_source(self):
        before = self.files()
        with self.source.path.open("ab") as appended:
            words = command("run", "--backend", "cpu", self.source, "--decisions", "-")
            done = subprocess.run(words, stdout=appended, stderr=subprocess.PIPE, timeout=PATIENCE_S)
        self.assertEqual((done.returncode, self.files()), (2, before))
        self.assertIn(b"standard output is an input", done.stderr)


class EarlierResults(FilesCase):
    def setUp(self):
        super().setUp()
        self.play(self.source, "--report", self.report)
        self.earlier = self.summary.read_bytes(), self.report.read_bytes()

    def assert_kept(self):
        self.assertEqual((self.summary.read_bytes(), self.report.read_bytes()), self.earlier)
        self.assertEqual(list(self.folder.glob(".*")), [])

    def test_they_outlast_a_run_that_is_killed(self):
        job = self.hold("--report", self.report)
        self.assert_kept()
        job.kill()
        job.wait()
        self.assertEqual((self.summary.read_bytes(), self.report.read_bytes()), self.earlier)
        self.play(self.source, self.source, "--report", self.report)

    def test_they_outlast_a_disk_without_room(self):
        for has_hard_link in False, True:
            if has_hard_link:
                os.link(self.summary, self.folder / "hard.json")
            job = self.hold(self.source, "--report", self.report, stderr=subprocess.PIPE)
            resource.prlimit(job.pid, resource.RLIMIT_FSIZE, (500, 500))
            self.go_on.set()
            errors = job.communicate(timeout=PATIENCE_S)[1]
            self.assertEqual(job.returncode, 1)
            self.assertIn(b"File too large", errors)
            self.assert_kept()

    def test_links_and_permissions_stay(self):
        self.report.chmod(0o640)
        (soft := self.folder / "soft.html").symlink_to(self.report.name)
        self.play(self.source, self.source, self.source)
        os.link(self.summary, hard := self.folder / "hard.json")
        _, summary = self.play(self.source, self.source, "--report", soft)
        self.assertEqual((soft.is_symlink(), self.report.stat().st_mode & 0o777), (True, 0o640))
        self.assertEqual((json.loads(hard.read_text()), len(summary["sources"])), (summary, 2))
        self.assert_figures_match(Page(self.report).figures, summary)

    def test_a_pipe_gets_the_summary(self):
        os.mkfifo(pipe := self.folder / "pipe.json")
        reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
        self.addCleanup(os.close, reader)
        self.assertEqual(self.run_here(self.source, "--summary", pipe).returncode, 0)
        self.assertEqual((json.loads(os.read(reader, 1 << 16))["frames"], pipe.is_fifo()), (12, True))


class StandardOutput(FilesCase):
    def capture(self, *words, ranks=1, stdout=subprocess.PIPE):
        words = command("run", "--backend", "cpu", self.source, *words, ranks=ranks)
        streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": subprocess.PIPE}
        done = subprocess.run(words, cwd=self.folder, timeout=PATIENCE_S, **streams)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn(b"Played 12 frames", done.stderr)
        self.assertFalse((self.folder / "-").exists())
        return done.stdout

    def test_it_holds_the_one_output_and_nothing_else(self):
        self.play(self.source, "--overlay", self.overlay)
        for name in "-", "/dev/stdout":
            self.assertEqual(self.capture("--decisions", name), self.decisions.read_bytes())
            self.assertEqual(self.capture("--overlay", name), self.overlay.read_bytes())
            self.assertEqual(json.loads(self.capture("--summary", name, ranks=2))["ranks"], 2)
            self.assertRegex(self.capture("--report", name), rb"(?s)\A<!DOCTYPE html>.*</html>\n\Z")
        self.assertEqual(len(Film(self.capture("--overlay", "-", ranks=2)).frames), 12)
        done = mailfab("bench", "consensus", "--quick", "--backend", "cpu", "--json", "-", cwd=self.folder)
        self.assertIn(json.loads(done.stdout)[0]["name"], done.stderr)

    def test_it_may_be_a_log_or_a_socket(self):
        (log := self.folder / "log").write_text("earlier\n")
        with log.open("ab") as appended:
            self.capture("--summary", "/dev/stdout", stdout=appended)
        self.assertEqual(json.loads(log.read_text().removeprefix("earlier\n"))["frames"], 12)
        self.assertTrue(log.read_text().startswith("earlier\n"))
        ours, theirs = map(self.enterContext, socket.socketpair())
        self.capture("--summary", "-", stdout=theirs)
        self.assertEqual(json.loads(ours.recv(1 << 16))["frames"], 12)

    def test_it_takes_one_output_and_no_metrics(self):
        self.refuse([self.source, "--decisions", "-", "--summary", "-"], "another output")
        self.refuse([self.source, "--decisions", "/dev/stdout", "--report", "-"], "another output")
        self.refuse([self.source, "--metrics", "-"], "not an ordinary")

    def test_a_reader_that_stops_has_a_deadline(self):
        words = command(
            "run", "--backend", "cpu", "--decisions", "-", "--summary", self.summary, "--timeout", 2
        )
        with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
            self.assertEqual(job.wait(PATIENCE_S), 1)
            self.assertIn(b"standard output: its reader takes nothing", job.stderr.read())
        self.assertGreater(json.loads(self.summary.read_text())["frames"], 0)


class TwoJobs(FilesCase):
    def test_the_second_is_refused_under_any_name_and_option(self):
        job = self.hold("--report", self.report, "--overlay", self.overlay)
        os.link(self.decisions, self.folder / "hard")
        (self.folder / "soft").symlink_to(self.summary)
        (self.folder / "here").symlink_to(".")
        for option, path in (
            ("--decisions", self.decisions),
            ("--summary", self.summary),
            ("--metrics", self.metrics),
            ("--report", "here/report.html"),
            ("--overlay", self.overlay),
            ("--summary", "hard"),
            ("--decisions", "soft"),
        ):
            self.assert_refused(self.run_here(self.source, option, path), 2, "another job is writing it")
        beside = self.run_here(self.source, "--summary", "other.json", "--decisions", "/dev/null")
        self.assertEqual(beside.returncode, 0)
        self.go_on.set()
        self.assertEqual(job.wait(PATIENCE_S), 0)
        self.assertEqual((self.outputs()[1]["frames"], len(Film(self.overlay.read_bytes()).frames)), (12, 12))


class Signals(FilesCase):
    def test_a_hangup_stops_in_order_unless_it_is_ignored(self):
        job = self.hold()
        job.send_signal(signal.SIGHUP)
        job.send_signal(signal.SIGHUP)
        self.assertEqual((job.wait(PATIENCE_S), self.outputs()[1]["interrupted"]), (0, True))
        job = self.hold(preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
        job.send_signal(signal.SIGHUP)
        self.go_on.set()
        self.assertEqual((job.wait(PATIENCE_S), self.outputs()[1]["frames"]), (0, 12))

    def test_the_summary_and_report_do_not_wait_for_a_stuck_reader(self):
        for option, ranks in ("--overlay", 1), ("--decisions", 1), ("--overlay", 2):
            self.report.unlink(missing_ok=True)
            os.mkfifo(pipe := self.folder / f"pipe{option}{ranks}")
            with open(os.open(pipe, os.O_RDWR | os.O_NONBLOCK), "rb") as reader:
                words = (option, pipe, "--report", self.report, "--timeout", 600)
                job = self.start(*words, ranks=ranks, stderr=subprocess.DEVNULL)
                self.wait_for(lambda: not select.select([], [reader], [], 0)[1])
                # The signal goes past mpirun, which would leave its ranks only a second for the report.
                for pid in children_of(*children_of(job.pid)) if ranks > 1 else [job.pid]:
                    with contextlib.suppress(ProcessLookupError):  # one rank's signal stops them all
                        os.kill(pid, signal.SIGTERM)
                self.wait_for(self.report.exists)
                self.assertTrue(json.loads(self.summary.read_text())["interrupted"])
                self.assertIn("stopped by a signal", self.report.read_text())
            job.wait(PATIENCE_S)


main()
