"""Overlays that are not Y4M, read back by the ffmpeg program, and a source that is a URL."""

import os
import shutil
import signal
import subprocess

from cameras import Camera, gives_file
from support import command, mailfab, main, skip
from watching import PATIENCE_S, Film, Metrics, Page, WatchCase

if not shutil.which("ffmpeg"):
    skip("ffmpeg is not installed")


def ffmpeg(*words, **options):
    return subprocess.run(["ffmpeg", "-v", "error", *words], capture_output=True, **options).stdout


def decode(path):
    words = ("-pix_fmt", "yuv420p", "-f", "yuv4mpegpipe", "-")
    if path.suffix == ".m3u8":
        return Film(ffmpeg("-i", path, *words, stdin=subprocess.DEVNULL))
    with path.open("rb") as file:
        return Film(ffmpeg("-i", "/dev/stdin", *words, stdin=file))


class Formats(WatchCase):
    def test_a_video_or_a_picture_shows_what_the_y4m_does(self):
        clip = self.clip("a.y4m", 161, 99, 10)
        self.play(clip, "--tile", 32, "--overlay", self.overlay)
        expected = Film(self.overlay.read_bytes())
        videos = (
            "-a: 'b'.mp4",
            "a.MKV",
            "a.mov",
            "a.avi",
            "a.ts",
            "a.webm",
            "a.mpg",
            "a.h264",
            "a.m3u8",
            "a.gif",
        )
        for name, frames in [(name, 10) for name in videos] + [("100%d.png", 1), ("a.jpg", 1)]:
            with self.subTest(name):
                self.play(clip, "--tile", 32, f"--overlay={name}", cwd=self.folder)
                self.assertEqual(self.done.stderr, "")
                film = decode(self.folder / name)
                self.assertEqual((film.width, film.height, len(film.frames)), (162, 100, frames))
                error = sum(abs(a - b) for a, b in zip(film.frames[-1], expected.frames[-1], strict=True))
                self.assertLess(error / len(film.frames[-1]), 12 if name == "a.gif" else 5)

    def test_footage_that_is_named_as_the_overlay_is_kept_and_an_earlier_overlay_is_not(self):
        clip = self.clip("a.y4m", 96, 64, 3)
        for kind in "mp4", "mkv", "mov", "avi", "ts", "y4m", "png", "jpg":
            with self.subTest(kind):
                path, backup = self.folder / f"b.{kind}", self.folder / f"b.{kind}.bak"
                ffmpeg("-i", clip, "-frames", "1", "-pix_fmt", "yuvj420p", path, check=True)
                footage = path.read_bytes()
                self.play("--overlay", path, clip)
                self.assertRegex(self.done.stderr, rf"warning: .* is now .*/b\.{kind}\.bak\n")
                self.assertEqual(backup.read_bytes(), footage)
                backup.unlink()
                self.play("--overlay", path, clip)
                self.assertEqual((self.done.stderr, backup.exists(), decode(path).width), ("", False, 96))

    def test_a_kind_without_a_mark_never_replaces_the_footage_that_was_kept(self):
        clip, path = self.clip("a.y4m", 96, 64, 3), self.folder / "b.gif"
        ffmpeg("-i", clip, path, check=True)
        footage = path.read_bytes()
        for _ in range(2):
            self.play("--overlay", path, clip)
        self.assertEqual([kept.read_bytes() for kept in self.folder.glob("b.gif?*")], [footage])

    def test_a_codec_with_few_rates_keeps_the_pace(self):
        clip = self.clip("a.y4m", 96, 64, 10)
        clip.path.write_bytes(clip.path.read_bytes().replace(b"F25:1", b"F12:1", 1))
        self.play(clip, "--overlay", video := self.folder / "a.mpg")
        self.assertEqual(len(decode(video).frames), 20)

    def test_no_program_is_needed(self):
        words = ("--overlay", video := self.folder / "a.mp4", "--report", self.report)
        self.play(self.clip("a.y4m", 96, 64, 10), *words, env={"PATH": str(self.folder)})
        self.assertEqual(len(decode(video).frames), 10)

    def test_a_kind_that_ffmpeg_cannot_make_is_refused_and_leaves_the_old_file(self):
        for name in "old.unheard-of", "old.wav", "old.bmp", "old.h263":
            (old := self.folder / name).write_text("old")
            words = ("--overlay", old, self.clip("a.y4m", 96, 64, 2))
            self.assert_refused(mailfab("run", "--backend", "cpu", *words), 2, name, "FFmpeg says")
            self.assertEqual((old.read_text(), sorted(os.listdir(self.folder))), ("old", ["a.y4m", name]))
            old.unlink()

    def test_no_overlay_replaces_a_part_of_a_source(self):
        clip = self.clip("a.y4m", 96, 64, 10)
        (self.folder / "frames").mkdir()
        ffmpeg("-i", clip, "frames/%03d.png", "-c:v", "mpeg2video", "part0.ts", cwd=self.folder, check=True)
        (self.folder / "list.ffconcat").write_text("ffconcat version 1.0\nfile part0.ts\n")
        before = {path: path.read_bytes() for path in self.folder.rglob("*.*")}
        for source, overlay in (
            ("frames/%03d.png", "frames/004.png"),
            ("frames", "frames/004.png"),
            ("list.ffconcat", "part0.ts"),
            ("part0.ts", "part.m3u8"),
        ):
            with self.subTest(source):
                done = mailfab("run", "--backend", "cpu", source, "--overlay", overlay, cwd=self.folder)
                self.assert_refused(done, 2, overlay, "is an input")
        self.assertEqual({path: path.read_bytes() for path in self.folder.rglob("*.*")}, before)

    def start_long_video(self, name, rounds):
        video, words = self.folder / name, ("--work", 2000, "--metrics", self.metrics)
        self.metrics.unlink(missing_ok=True)
        job = self.start(self.clip("a.y4m", 96, 64, 3000), "--overlay", video, *words, start_new_session=True)
        self.await_metrics(lambda now: now.one("rounds_total") > rounds)
        return job, video

    def test_ctrl_c_leaves_a_whole_video(self):
        job, video = self.start_long_video("a.mp4", 2)
        os.killpg(job.pid, signal.SIGINT)
        self.assertEqual(job.wait(PATIENCE_S), 0)
        summary = self.outputs()[1]
        self.assertEqual((summary["interrupted"], len(decode(video).frames)), (True, summary["frames"]))

    def test_a_kill_leaves_a_video_that_plays(self):
        for name in "a.mp4", "a.mkv":
            job, video = self.start_long_video(name, 100)
            job.kill()
            job.wait()
            self.assertGreater(len(decode(video).frames), 60)

    def test_a_full_disk_is_an_error(self):
        for name in "a.mkv", "a.png":
            (video := self.folder / name).symlink_to("/dev/full")
            words = ("--overlay", video, "--report", self.report)
            done = mailfab("run", "--backend", "cpu", self.clip("a.y4m", 96, 64, 10), *words)
            self.assertEqual(done.returncode, 1)
            self.assertRegex(done.stderr, f"cannot write .*{name}: No space")
            self.assertRegex(self.report.read_text(), f"The run failed: .*{name}")

    def test_a_pipe_is_written_and_has_a_deadline(self):
        os.mkfifo(pipe := self.folder / "pipe.mp4")
        words = command("run", "--backend", "cpu", "--frames", 10, "--overlay", pipe)
        with subprocess.Popen(words, stdout=subprocess.DEVNULL) as job:
            (copy := self.folder / "copy.mp4").write_bytes(pipe.read_bytes())
        self.assertEqual((job.returncode, len(decode(copy).frames)), (0, 10))
        self.addCleanup(os.close, os.open(pipe, os.O_RDWR | os.O_NONBLOCK))
        done = mailfab(
            "run", "--backend", "cpu", "--overlay", pipe, "--timeout", 4, "--summary", self.summary
        )
        self.assertEqual((done.returncode, self.summary.exists()), (1, True))
        self.assertIn("pipe.mp4: its reader took nothing for 2 s", done.stderr)

    def test_an_encoder_that_hangs_is_given_up(self):
        """libavformat itself opens a playlist's first segment, and here waits for ever."""
        os.mkfifo(self.folder / "b0.ts")
        words = ("--overlay", self.folder / "b.m3u8", "--timeout", 4, "--summary", self.summary)
        done = mailfab("run", "--backend", "cpu", self.clip("a.y4m", 96, 64, 10), *words)
        self.assertEqual((done.returncode, self.summary.exists()), (1, True))
        self.assertIn("b.m3u8: its encoder gave nothing for 2 s", done.stderr)

    def test_every_output_shows_the_decoder_and_what_a_stream_lost(self):
        clip, broken = self.clip("a.y4m", 160, 96, 60), self.folder / "broken.ts"
        stream = ffmpeg("-i", clip, "-c:v", "mpeg2video", "-q:v", "2", "-f", "mpegts", "-", check=True)
        packets = len(stream) // 188
        broken.write_bytes(stream[: packets // 2 * 188] + stream[packets * 2 // 3 * 188 :])
        _, summary = self.play(clip, broken, "--decoder", "auto", *self.everything, ranks=2)
        (whole, source), metrics, page = summary["sources"], Metrics(self.metrics), Page(self.report)
        self.assertEqual((whole["decoder"], whole["lost_frames"], source["decoder"]), ("none", 0, "cpu"))
        self.assertGreater(source["lost_frames"], 0)
        for key in "lost_frames", "damaged_frames":
            self.assertEqual(metrics.values_of(f"source_{key}_total"), [0, source[key]])
            self.assertEqual(summary[key], source[key])
        reason = source["decoder_reason"]
        self.assertEqual(metrics.one("source_decoder_info", source=1, decoder="cpu", reason=reason), 1)
        self.assert_figures_match(page.figures, summary)
        self.assertLessEqual({"sources.1.lost_frames", "sources.1.decoder_reason"}, set(dict(page.figures)))
        self.assertIn(f"0 sources on the GPU, 1 on the CPU; source 1: {reason}\n", self.done.stdout)
        self.assertIn(f"{source['lost_frames']} lost", self.done.stdout)

    def test_a_password_is_in_no_output(self):
        server = self.enterContext(Camera(gives_file(self.clip("a.y4m", 96, 64, 6).path)))
        url = server.url + "?token=hunter2"
        _, summary = self.play(url, *self.everything)
        self.assertEqual(summary["frames"], 6)
        self.assertNotIn("hunter2", self.done.stdout + self.done.stderr)
        for path in self.summary, self.metrics, self.report:
            self.assertIn("://ann:***@127.0.0.1", path.read_text())
            self.assertNotIn("hunter2", path.read_text())


main()
