"""What needs ffmpeg: overlays of other kinds, and a source that is a URL."""

import os
import shutil
import signal
import subprocess

from cameras import Camera, gives_file
from support import mailfab, main, skip
from watching import PATIENCE_S, Film, WatchCase

if not shutil.which("ffmpeg"):
    skip("ffmpeg is not installed")


def decode(path):
    words = ["ffmpeg", "-v", "error", "-i", "/dev/stdin", "-pix_fmt", "yuv420p", "-f", "yuv4mpegpipe", "-"]
    with path.open("rb") as file:
        return Film(subprocess.run(words, stdin=file, capture_output=True, check=True).stdout)


class Ffmpeg(WatchCase):
    def test_a_video_or_a_picture_shows_what_the_y4m_does(self):
        clip = self.clip("a.y4m", 161, 99, 10)
        self.play(clip, "--tile", 32, "--overlay", self.overlay)
        expected = Film(self.overlay.read_bytes())
        for name, frames in ("-a: 'b'.mp4", 10), ("a.MKV", 10), ("100%d.png", 1):
            self.play(clip, "--tile", 32, f"--overlay={name}", cwd=self.folder)
            film = decode(self.folder / name)
            self.assertEqual((film.width, film.height, len(film.frames)), (162, 100, frames))
            error = sum(abs(a - b) for a, b in zip(film.frames[-1], expected.frames[-1], strict=True))
            self.assertLess(error / len(film.frames[-1]), 5)

    def test_a_kind_that_ffmpeg_cannot_make_is_refused_and_leaves_the_old_file(self):
        for name in "old.unheard-of", "old.wav":
            (old := self.folder / name).write_text("old")
            done = mailfab("run", "--backend", "cpu", "--overlay", old, env={"TMPDIR": str(self.folder)})
            self.assert_refused(done, 2, name, "ffmpeg says")
            self.assertEqual((old.read_text(), os.listdir(self.folder)), ("old", [name]))
            old.unlink()

    def test_ctrl_c_leaves_a_whole_video(self):
        video, words = self.folder / "a.mp4", ("--work", 20_000, "--metrics", self.metrics)
        job = self.start(self.clip("a.y4m", 96, 64, 3000), "--overlay", video, *words, start_new_session=True)
        self.await_metrics(lambda now: now.one("rounds_total") > 2)
        os.killpg(job.pid, signal.SIGINT)
        self.assertEqual(job.wait(PATIENCE_S), 0)
        summary = self.outputs()[1]
        self.assertEqual((summary["interrupted"], len(decode(video).frames)), (True, summary["frames"]))

    def test_a_full_disk_is_an_error(self):
        (video := self.folder / "a.mkv").symlink_to("/dev/full")
        done = mailfab("run", "--backend", "cpu", self.clip("a.y4m", 96, 64, 10), "--overlay", video)
        self.assertEqual(done.returncode, 1)
        self.assertRegex(done.stderr, "cannot write .*a.mkv: ffmpeg says: .*No space")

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
