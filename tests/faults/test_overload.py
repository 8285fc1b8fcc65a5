"""A live run that is fed ten times the tiles that its workers can take."""

import contextlib
import os
import subprocess
import time
from pathlib import Path
from statistics import mean

from support import BACKEND, MAILFAB, Case, command, main, tiles

RANKS, FOCUS, OVERLOAD = 2, 10, 10
FRAMES, FRAMES_A_SECOND = 400, 100
DECLARED_RATE = 25  # frames are dropped behind this rate, and a busy machine delays the feed itself
WORK_US = 1_000_000 * OVERLOAD * RANKS // (FOCUS * FRAMES_A_SECOND)
WARM_FRAMES = 150  # by then the mailboxes are full, and the pool's frames have been touched
SLACK_BYTES = 2 << 20  # a fifth of the frames that follow


class Overload(Case):
    def resident_bytes(self):
        """Of each rank, by its process. The ranks are known by this test's own summary file."""
        sizes = {}
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                words = (process / "cmdline").read_bytes().split(b"\0")
                if words[0] == bytes(MAILFAB) and bytes(self.summary) in words:
                    pages = int((process / "statm").read_text().split()[1])
                    sizes[process.name] = pages * os.sysconf("SC_PAGESIZE")
        self.assertEqual(len(sizes), RANKS)
        return sizes

    def connect(self, camera, job):
        """A plain open would wait for ever for a job that has failed."""
        while job.poll() is None:
            with contextlib.suppress(OSError):
                descriptor = os.open(camera, os.O_WRONLY | os.O_NONBLOCK)
                os.set_blocking(descriptor, True)
                return os.fdopen(descriptor, "wb")
            time.sleep(0.01)
        self.fail("the job ended before it opened its source")

    def feed(self, clip, camera, job):
        """Returns the most that a rank grew after the warm frames."""
        with self.connect(camera, job) as pipe:
            pipe.write(f"YUV4MPEG2 W{clip.width} H{clip.height} F{DECLARED_RATE}:1 Cmono\n".encode())
            due = 0
            for number, frame in enumerate(clip.frames):
                # Time that is lost, as to the start-up, is not made up by a burst.
                due = max(due + 1 / FRAMES_A_SECOND, time.monotonic())
                time.sleep(max(0, due - time.monotonic()))
                pipe.write(b"FRAME\n" + frame)
                pipe.flush()
                if number == WARM_FRAMES:
                    warm = self.resident_bytes()
            return max(size - warm[process] for process, size in self.resident_bytes().items())

    def play_live(self, clip, *words):
        # A named pipe holds the feed back, where mpirun would buffer standard input.
        camera = self.folder / "camera.y4m"
        os.mkfifo(camera)
        words += ("--live", "--work", WORK_US, "--verify", "--backend", BACKEND)
        words += ("--decisions", self.decisions, "--summary", self.summary)
        line = command("run", camera, *words, ranks=RANKS)
        with subprocess.Popen(line, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as job:
            growth = self.feed(clip, camera, job)
        self.assertEqual(job.returncode, 0)
        return *self.outputs(), growth

    def test_it_sheds_the_lowest_tiles_in_flat_memory(self):
        clip = self.clip("crowd.y4m", 256, 160, FRAMES, squares=12)
        words = ("--tile", 32, "--focus", FOCUS)
        decisions, summary, growth = self.play_live(clip, *words)
        focus, peripheral = summary["focus"], summary["peripheral"]
        print(f"{focus} {peripheral}; a rank grew by at most {growth} B")

        self.assertLess(growth, SLACK_BYTES)
        self.assertEqual((summary["frames"], focus["lost"], focus["wrong"]), (FRAMES, 0, 0))
        self.assertLess(peripheral["dropped"], peripheral["pushed"] / 100)
        analysed = [line for line in decisions if line["rank"] >= 0]
        shed = [line for line in decisions if line["rank"] < 0]
        self.assertEqual((len(analysed), len(shed)), (focus["analysed"], focus["demoted"]))

        # Scores compare only within a round, since timing decides which rounds find free slots.
        worst = {line["round"]: line["score"] for line in sorted(analysed, key=lambda line: -line["score"])}
        margins = [worst[line["round"]] - line["score"] for line in shed if line["round"] in worst]
        self.assertGreaterEqual(min(margins), 0)
        self.assertGreater(mean(margins), 0)
        self.assertEqual(tiles(decisions), tiles(self.play(clip, *words)[0]))


main()
