"""Faults at any moment, also while ranks join. MAILFAB_FAULTS says how many, and MAILFAB_SEED which."""

import os
import random
import signal
import sys
import time
import unittest

from healing import ABSENT, PATIENCE_S, JobTest

FAULTS = int(os.environ.get("MAILFAB_FAULTS", "12"))
SEED = int(os.environ.get("MAILFAB_SEED", "1"))


class Storm(JobTest):
    program = os.environ.get("MAILFAB_TEST_PROGRAM", "cpu")
    evict_s = 1

    def strike(self, chance):
        rank = chance.randrange(len(self.ranks))
        victim = self.ranks[rank]
        if victim.process.poll() is not None:
            self.fail(f"rank {rank} has ended, after {victim.all_events()[-8:]}")
        if chance.random() < 0.25:
            victim.signal(signal.SIGSTOP)
            time.sleep(chance.uniform(0, 2 * self.evict_s))
            victim.signal(signal.SIGCONT)
        else:
            self.kill(rank)
            self.start(rank)
        time.sleep(chance.uniform(0, 0.4))

    def story(self):
        return "".join(f"\nrank {number}: {rank.history[-12:]}" for number, rank in self.ranks.items())

    def await_calm(self):
        end = time.monotonic() + PATIENCE_S
        while any(peer["state"] == ABSENT for rank in self.ranks.values() for peer in rank.counts()["peers"]):
            self.assertLess(time.monotonic(), end, self.story())
            time.sleep(0.05)

    def test_the_job_heals_after_every_burst(self):
        chance = random.Random(SEED)
        self.found([0, 0, 0, 1, 1])
        for _ in range(0, FAULTS, 4):
            for _ in range(4):
                self.strike(chance)
            self.await_calm()
            self.expect_traffic(lives_may_end=True)
        print(f"{FAULTS} faults of seed {SEED}", file=sys.stderr)


if __name__ == "__main__":
    unittest.main()
