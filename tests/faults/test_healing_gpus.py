"""usage: test_healing_gpus.py cuda|simulated   MAILFAB_RETURNS kills and returns over p2p and nccl."""

import os
import signal
import sys
import unittest

from healing import JobTest
from programs import need_gpu

IS_REAL = sys.argv.pop(1) == "cuda"
RETURNS = int(os.environ.get("MAILFAB_RETURNS", "4"))
SETTLED = 2  # a rank keeps a peer's last life mapped, so it has all that it will once each has come back
SLACK_MIB = 6  # for the receive buffers and staging blocks that are in use at the moment


class Gpus(JobTest):
    evict_s = 10

    def check_link(self, link):
        self.program = "cuda" if IS_REAL else link
        used = [figures["gpu_bytes"] for figures in self.check_returns(RETURNS, link, TRANSPORT=link)]
        if IS_REAL:
            print(f"{link}: MiB of GPU memory in use after each return: {[size >> 20 for size in used]}")
            self.assertGreater(used[SETTLED], 0)
            self.assertLessEqual(used[-1], used[SETTLED] + (SLACK_MIB << 20))

    def test_p2p(self):
        self.check_link("p2p")

    def test_nccl(self):
        self.check_link("nccl")

    def test_a_stopped_rank_among_both_kinds_of_link(self):
        self.program = "cuda" if IS_REAL else "p2p"
        self.found([0, 0, 1], EVICT=3)
        self.assertEqual(self.links(0), ["self", "p2p", "nccl"])
        self.ranks[1].signal(signal.SIGSTOP)
        for other in self.others(1):
            other.expect("evicted", rank=1)
        self.expect_traffic([0, 2])
        self.ranks[1].signal(signal.SIGCONT)
        self.expect_return(1)
        self.expect_traffic()
        self.assertEqual(self.links(1), ["p2p", "self", "nccl"])
        self.close()


if __name__ == "__main__":
    if IS_REAL:
        need_gpu()
    unittest.main()
