"""A service in Python loads its model again when it rejoins, and its ranks leave one by one."""

import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

RANKS, PATIENCE_S = 3, 90
if not importlib.util.find_spec("numpy"):
    print("skipped: numpy is not installed")
    sys.exit(77)


class Leaving(unittest.TestCase):
    def start(self, rank):
        pid = os.getpid()
        host = f"127.{1 + (pid >> 16)}.{pid >> 8 & 255}.{pid & 255}"
        peers = ",".join(f"{host}:{17000 + at}" for at in range(RANKS))
        env = {"MAILFAB_PEERS": peers, "MAILFAB_RANK": str(rank), "MAILFAB_SECRET": self.log.name}
        words = [sys.executable, "-B", Path(__file__).with_name("leaving.py")]
        process = subprocess.Popen(words, env=os.environ | env, stdout=self.log, stderr=self.log)
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process

    def hear(self, text, since=0):
        deadline = time.monotonic() + PATIENCE_S
        while text not in (said := Path(self.log.name).read_text())[since:]:
            self.assertLess(time.monotonic(), deadline, said)
            time.sleep(0.05)
        return len(said)

    def test_a_rank_rejoins_and_the_last_to_leave_ends_the_service(self):
        self.log = self.enterContext(tempfile.NamedTemporaryFile("a"))
        ranks = [self.start(rank) for rank in range(RANKS)]
        for rank in range(RANKS):
            self.hear(f"rank {rank} is open")
        ranks[2].send_signal(signal.SIGSTOP)
        since = self.hear("rank 2 was silent")
        ranks[2].send_signal(signal.SIGCONT)
        self.hear("rank 2 has joined", since)
        for process in ranks:
            process.send_signal(signal.SIGUSR2)
            self.assertEqual(process.wait(PATIENCE_S), 0, Path(self.log.name).read_text())
        self.assertEqual(Path(self.log.name).read_text().count("handed its cameras over"), 2)


unittest.main()
