"""usage: test_returning.py cpu|cuda   Ranks die, come late, return and leave, while the rounds go on."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

from programs import need_gpu

RANKS, PATIENCE_S = 3, 90
BACKEND = sys.argv.pop(1)


class Returning(unittest.TestCase):
    def setUp(self):
        self.folder, self.ranks = Path(self.enterContext(tempfile.TemporaryDirectory())), {}

    def start(self, rank, **settings):
        pid = os.getpid()
        host = f"127.{1 + (pid >> 16)}.{pid >> 8 & 255}.{pid & 255}"
        peers = ",".join(f"{host}:{17000 + at}" for at in range(RANKS))
        env = {"MAILFAB_PEERS": peers, "MAILFAB_RANK": str(rank), "MAILFAB_SECRET": str(self.folder)}
        words = [sys.executable, "-B", Path(__file__).with_name("returning.py"), self.folder, BACKEND]
        self.ranks[rank] = subprocess.Popen(
            words, env=os.environ | env | settings, stderr=subprocess.PIPE, text=True
        )
        self.enterContext(self.ranks[rank])
        self.addCleanup(self.ranks[rank].kill)

    def lines(self, rank):
        with contextlib.suppress(FileNotFoundError):
            return [json.loads(line) for line in (self.folder / f"log.{rank}").read_text().split("\n")[:-1]]
        return []

    def see(self, rank, condition):
        before, deadline = len(self.lines(rank)), time.monotonic() + PATIENCE_S
        while not any(map(condition, self.lines(rank)[before:])):
            self.assertLess(time.monotonic(), deadline)
            if self.ranks[rank].poll() is not None:
                self.fail(self.ranks[rank].stderr.read())
            time.sleep(0.02)

    def see_at_work(self, rank):
        self.see(rank, lambda line: line["tiles"] and line["marks"][rank] == line["round"] + 1)

    def end(self, rank):
        said = self.ranks[rank].communicate(timeout=PATIENCE_S)[1]
        return self.ranks.pop(rank).returncode, said

    def stop(self):
        """Returns the counts, once all ranks are seen to have had one history."""
        (self.folder / "stop").touch()
        ranks = list(self.ranks)
        self.assertEqual([self.end(rank) for rank in ranks], [(0, "")] * len(ranks))
        history = {}
        for line in self.lines(1) + self.lines(2):
            taken = line["choices"], line["marks"]
            self.assertEqual(history.setdefault(line["round"], taken), taken)
        counts = [json.loads((self.folder / f"stats.{rank}").read_text()) for rank in ranks]
        for each in counts:
            self.assertEqual(each["chosen"], sum(len(choices) for choices, _ in history.values()))
            self.assertEqual(
                (each["analysed"] + each["lost"], each["lost"]), (each["chosen"], counts[0]["lost"])
            )
        return counts[0]

    def test_a_rank_comes_late_and_the_root_dies_and_returns(self):
        for rank in 0, 1:
            self.start(rank)
        self.see_at_work(0)
        self.start(2)
        for _ in range(2):
            self.see_at_work(2)
            self.see_at_work(0)
            self.ranks[0].kill()
            self.see(1, lambda line: line["marks"][0] < line["round"])
            self.start(0)
        self.see_at_work(0)
        before = len(self.lines(1))
        self.see(1, lambda _: len(self.lines(1)) > before + 30)
        self.stop()
        for line in self.lines(1)[before + 10 :]:  # signals go to and from the ranks that came later
            self.assertEqual({choice[0] for choice in line["choices"] if choice[1] == 7}, {0, 1, 2}, line)

    def test_a_rank_leaves_without_loss_and_returns_only_with_the_same_terms(self):
        for rank in range(RANKS):
            self.start(rank)
        self.see_at_work(2)
        (self.folder / "leave.0").touch()
        self.assertEqual(self.end(0), (0, ""))
        (self.folder / "leave.0").unlink()
        self.start(0, FOCUS="5")
        self.assertRegex(self.end(0)[1], "the ranks differ in focus: rank . has 6, and rank 0 has 5")
        self.start(0)
        self.see_at_work(0)
        self.assertEqual(self.stop()["lost"], 0)


if BACKEND == "cuda":
    need_gpu()
unittest.main()
