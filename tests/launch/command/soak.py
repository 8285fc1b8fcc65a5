"""usage: soak.py cpu|cuda SECONDS [RATE]   Serves 16 local streams on 2 ranks, while half come and go.

The other half send RATE frames a second (25), and must lose none. Five times, the site goes back to all its
cameras: then threads and open files must be as they were at first, and memory must have stopped growing.
"""

import contextlib
import os
import random
import re
import signal
import socket
import sys
import tempfile
import time
from pathlib import Path

from cameras import HAS_ENCODERS, RATE, Camera, RtspCamera, plays, require_ffmpeg, streams_h264
from serving import Service, require_yaml, whole_lines
from support import Clip, require_backend

EACH = 8  # cameras of each half
CHECKS = 5
SPARE_MIB = 12  # of a rank's memory, past the second check
WARM_UP_S = 120  # in which new threads come to use all of malloc's arenas
ARENAS_MIB = 48


class Stream:
    """A camera whose connections can be cut, and which changes its size when `clips` are several."""

    def __init__(self, clips, rate, is_rtsp):
        self.peers = set()
        self.acts = [streams_h264(clip, rate=rate) if is_rtsp else plays(clip, rate=rate) for clip in clips]
        self.camera = (RtspCamera if is_rtsp else Camera)(self.play)

    def play(self, camera, peer):
        self.peers.add(peer)
        try:
            self.acts[camera.connections % len(self.acts)](camera, peer)
        finally:
            self.peers.discard(peer)

    def cut(self):
        for peer in list(self.peers):
            with contextlib.suppress(OSError):
                peer.shutdown(socket.SHUT_RDWR)


def count(pid, what):
    return len(os.listdir(f"/proc/{pid}/{what}"))


def memory_mib(pid):
    """Shared memory counts whole: a ring of a fixed size gains pages until it has gone round."""
    private = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    shared = re.findall(r"(?m)^(\w+)-(\w+) ...s ", Path(f"/proc/{pid}/maps").read_text())
    return (int(private[1]) * 1024 + sum(int(end, 16) - int(start, 16) for start, end in shared)) / 2**20


class Soak:
    def __init__(self, folder, rate):
        clips = [Clip(folder / f"{width}.y4m", width, 96, 100, seed=width) for width in (128, 192)]
        self.folder, self.chance, self.changes = folder, random.Random(18), 0
        self.steady = {f"steady{n}": Stream(clips[:1], rate, HAS_ENCODERS and n % 2) for n in range(EACH)}
        self.others = {f"other{n}": Stream(clips, RATE // 2, HAS_ENCODERS and n % 2) for n in range(EACH)}
        self.all = {name: stream.camera.url for name, stream in (self.steady | self.others).items()}
        self.last_frames = {}
        keys = {"tile": 32, "focus": 48, "floor": 1, "state": "state", "report": "page.html", "verify": True}
        keys["revisit"] = 12  # the tiles of a steady camera, so one is due in each round
        self.service = Service(folder, self.all, ranks=2, env={"MAILFAB_TEST_LIMIT": "0"}, **keys)

    def disturb(self):
        """Each of the others is kept, dropped, renamed or given a cap. One is cut."""
        cameras = {name: self.all[name] for name in self.steady}
        for name in self.others:
            url = self.all[name]
            ways = (
                {name: url},
                {name: url},
                {},
                {f"{name}-{self.changes}": url},
                {name: {"url": url, "cap": 2}},
            )
            cameras |= self.chance.choice(ways)
        self.service.save(cameras)
        self.chance.choice(list(self.others.values())).cut()
        self.changes += 1

    def read_decisions(self):
        """Rotates the file. Each frame of a steady camera has a tile, by a revisit."""
        tiles, old = self.folder / "tiles.jsonl", self.folder / "old.jsonl"
        tiles.rename(old)
        os.kill(self.service.pids[0], signal.SIGHUP)
        self.service.wait_until(tiles.exists)
        lines = whole_lines(old)
        for line in lines:
            if line["name"] in self.steady:
                last = self.last_frames.get(line["name"], line["frame"])
                assert line["frame"] - last in (0, 1), (
                    f"{line['name']} went from frame {last} to {line['frame']}"
                )
                self.last_frames[line["name"]] = line["frame"]
        return {line["name"] for line in lines}

    def totals(self):
        """Over both ranks, since a camera may come back to the other."""
        return tuple(sum(count(pid, what) for pid in self.service.pids) for what in ("task", "fd"))

    def settle(self, first=None):
        service = self.service
        service.save(self.all)
        service.wait_until(lambda: time.sleep(0.5) or self.read_decisions() == set(self.all))
        if first:
            service.wait_until(
                lambda: all(now <= then for now, then in zip(self.totals(), first, strict=True))
            )
        threads, files = self.totals()
        memory = [memory_mib(pid) for pid in service.pids]
        print(f"{self.changes:4} changes: {threads} threads, {files} open files,", end=" ")
        print(f"{memory[0]:.1f} and {memory[1]:.1f} MiB", flush=True)
        return memory

    def run(self, seconds):
        with self.service as service:
            self.settle()
            samples = [time.sleep(0.2) or self.totals() for _ in range(5)]  # a camera may be connecting
            first, memories = [max(each) for each in zip(*samples, strict=True)], []
            for _ in range(CHECKS):
                end = time.monotonic() + seconds / CHECKS
                while time.monotonic() < end:
                    self.disturb()
                    time.sleep(self.chance.uniform(1, 3))
                memories.append(self.settle(first))
        for name, stream in self.steady.items():
            missed = [service.metric(f"source_{kind}_frames_total", name) for kind in ("dropped", "lost")]
            assert (stream.camera.connections, missed) == (1, [0, 0]), (
                name,
                stream.camera.connections,
                missed,
            )
        said = service.said()
        assert "was removed" in said and "it is down" in said, said
        print(f"the steady cameras gave {sum(self.last_frames.values())} frames, and lost none")
        growth = [last - second for last, second in zip(memories[-1], memories[1], strict=True)]
        spare = SPARE_MIB + ARENAS_MIB * (2 * seconds / CHECKS < WARM_UP_S)
        assert max(growth) < spare or "MAILFAB_SOAK_IGNORES_MEMORY" in os.environ, growth


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    require_yaml()
    require_ffmpeg(with_encoders=False)
    require_backend()
    with tempfile.TemporaryDirectory() as scratch:
        Soak(Path(scratch), int(sys.argv[3]) if sys.argv[3:] else 25).run(float(sys.argv[2]))
