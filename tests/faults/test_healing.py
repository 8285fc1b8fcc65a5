"""Ranks of one machine are killed, stopped, started late and asked to leave, while the rest go on."""

import signal
import time
import unittest

from healing import ABSENT, ADMITTED, GUEST, PATIENCE_S, JobTest


class Returns(JobTest):
    evict_s = 10  # no test here waits for it

    def check_steady(self, figures):
        """A rank keeps a peer's last life mapped, so it has settled once each peer has come back."""
        settled, last = figures[2], figures[-1]
        self.assertLess(last["mapped_bytes"], settled["mapped_bytes"] + (8 << 20))
        self.assertLess(last["files"], settled["files"] + 12)

    def test_killed_ranks_come_back_over_shm(self):
        self.check_steady(self.check_returns(6, "shm"))

    def test_killed_ranks_come_back_over_zmq(self):
        self.check_steady(self.check_returns(4, "zmq", TRANSPORT="mpi"))

    def test_either_of_two_ranks_goes_on_alone(self):
        self.found([0, 0])
        for victim in 0, 1:
            self.kill(victim)
            self.restart(victim)
            self.ranks[1 - victim].expect("died", rank=victim)
            self.expect_traffic()
        self.close()

    def test_a_rank_comes_back_on_another_kind_of_link(self):
        self.found([0, 0, 0])
        for host, link in ("elsewhere", "zmq"), ("host0", "shm"):
            self.kill(1)
            self.restart(1, HOST_ID=host)
            self.expect_traffic()
            self.assertEqual(self.links(0), ["self", link, "shm"])
        self.close()

    def test_a_whole_host_comes_back_at_once(self):
        self.found([0, 0, 1, 1])
        for rank in 0, 1:
            self.kill(rank)
        for rank in [self.start(0), self.start(1)]:
            self.assertTrue(rank.expect("open")["guest"])
        self.expect_traffic()
        self.assertEqual(self.links(0), ["self", "shm", "zmq", "zmq"])
        self.close()

    def test_a_rank_with_other_settings_is_refused_alone(self):
        self.found([0, 0, 0])
        self.kill(2)
        self.assertIn("differ in staging_bytes", self.start(2, STAGING_BYTES="1M").expect("refused")["why"])
        self.assertIn("differ in evict_s", self.start(2, EVICT=3).expect("refused")["why"])
        self.restart(2)
        self.expect_traffic()
        self.close()

    def test_an_abort_stops_every_rank(self):
        self.found([0, 0, 1])
        self.ranks[1].tell("x")
        for rank in self.others(1):
            self.assertIn("rank 1 failed: it was told to", rank.expect("failed")["why"])


class Stops(JobTest):
    def test_a_stopped_rank_is_evicted_and_joins_afresh(self):
        self.found([0, 0, 0])
        self.ranks[0].signal(signal.SIGSTOP)
        end = time.monotonic() + PATIENCE_S
        while (seen := self.ranks[1].counts()["peers"][0])["silent"] < 0.3 and seen["state"] != ABSENT:
            self.assertLess(time.monotonic(), end)
        for other in self.others(0):
            other.expect("evicted", rank=0)
        self.expect_traffic([1, 2])
        self.ranks[0].signal(signal.SIGCONT)
        self.assertIn("evicted", self.ranks[0].expect("out")["why"])
        self.expect_return(0)
        self.expect_traffic()
        self.close()

    def test_a_minority_waits_and_the_job_goes_on_with_those_that_wake(self):
        self.found([0, 0, 0])
        for rank in self.others(2):
            rank.signal(signal.SIGSTOP)
        self.assertIn("minority", self.ranks[2].expect("out")["why"])
        self.assertEqual([event for event in self.ranks[2].events if event["event"] == "evicted"], [])
        for rank in self.others(2):
            rank.signal(signal.SIGCONT)
        self.expect_return(2)
        self.expect_traffic()
        self.close()

    def test_a_rank_that_was_alone_does_not_wake_beside_a_new_job(self):
        self.found([0, 0, 0], START="majority")
        for victim in 0, 2:
            self.kill(victim)
            self.ranks[1].expect("died", rank=victim)
        self.ranks[1].signal(signal.SIGSTOP)
        for founder in [self.start(0), self.start(2)]:
            self.assertFalse(founder.expect("open")["guest"])
        self.kill(0)
        self.ranks[2].expect("died", rank=0)
        self.ranks[1].signal(signal.SIGCONT)
        self.assertIn("another job may run", self.ranks[1].expect("out")["why"])
        self.expect_return(1)
        self.expect_traffic()
        self.close()

    def test_a_rank_that_is_alone_stops_before_ranks_that_cannot_hear_it_found_a_job(self):
        """With another secret their addresses listen but no handshake ends, as when they are starved."""
        self.found([0, 0, 0], START="majority")
        for victim in 0, 2:
            self.kill(victim)
            self.ranks[1].expect("died", rank=victim)
        founders = [self.start(rank, SECRET="another") for rank in (0, 2)]
        stopped = self.ranks[1].expect("out")
        self.assertIn("another job may run", stopped["why"])
        for founder in founders:
            self.assertGreater(founder.expect("open")["ns"], stopped["ns"])

    def test_founders_whose_calls_break_during_the_open_begin_again(self):
        self.plan([0, 0, 0])
        for rank in [self.start(0, TEST_RESET_IN_OPEN=1), self.start(1), self.start(2)]:
            rank.expect("open")
        self.expect_traffic()
        self.close()


class Guests(JobTest):
    evict_s = 10

    def gather(self, *ranks):
        for rank in ranks:
            self.ranks[rank].tell("g")
        return [self.ranks[rank].expect("gathered") for rank in ranks]

    def admit(self, *guests):
        for guest in guests:
            self.ranks[guest].tell("a")
        for guest in guests:
            self.others(*guests)[0].expect("waiting", rank=guest)
        for rank in self.others(*guests):
            rank.tell("a")
        for rank in self.ranks.values():
            rank.expect("admit", status=0)

    def test_a_job_starts_with_a_majority_and_admits_the_rest(self):
        self.plan([0, 0, 0, 1, 1], START="majority", EVICT=2)
        for rank in [self.start(rank) for rank in (1, 2, 3)]:
            self.assertFalse(rank.expect("open")["guest"])
        self.expect_traffic()
        for late in 4, 0:
            self.restart(late)
        self.expect_traffic()
        self.assertEqual(self.links(0), ["self", "shm", "shm", "zmq", "zmq"])
        self.assertEqual(
            [peer["state"] for peer in self.ranks[0].counts()["peers"]], [GUEST, *[ADMITTED] * 3, GUEST]
        )
        self.assertEqual([one["all"] for one in self.gather(1, 2, 3)], [[0, 2, 3, 4, 0]] * 3)
        self.assertLess(self.gather(0)[0]["status"], 0)
        self.admit(0, 4)
        self.assertEqual([one["all"] for one in self.gather(*range(5))], [[1, 2, 3, 4, 5]] * 5)
        self.close()

    def test_too_few_ranks_found_no_job(self):
        self.plan([0, 0, 0], EVICT=0.25, TIMEOUT=1)
        ranks = [self.start(0), self.start(1)]
        for rank in ranks:
            self.assertIn("rank 2 at", rank.expect("refused")["why"])
        self.assertIn("rank 1 at", self.start(0, START="majority").expect("refused")["why"])
        self.assertIn(
            "a quarter of the timeout", self.start(0, EVICT=100, PEERS="localhost:1").expect("refused")["why"]
        )

    def test_guests_admit_each_other_once_no_admitted_rank_is_left(self):
        self.found([0, 0])
        for victim in 0, 1:
            self.kill(victim)
            self.restart(victim)
        self.ranks[1].tell("a")
        self.ranks[0].expect("waiting", rank=1)
        self.ranks[0].tell("a")
        self.assertEqual([one["all"] for one in self.gather(0, 1)], [[1, 2]] * 2)
        self.close()

    def test_a_rank_leaves_in_order_and_nothing_is_lost(self):
        self.found([0, 0, 1])
        for _ in range(2):
            leaver = self.ranks.pop(1)
            leaver.tell("l")
            last = leaver.expect("withdrawn")
            self.assertEqual(leaver.expect("closed")["lost"], 0)
            for rank, other in self.ranks.items():
                other.expect("leaving", rank=1)
                other.expect("left", rank=1)
                other.counts()  # it pops once more before the next
                counts = other.counts()
                self.assertEqual(counts["lost"], 0)
                self.assertEqual(counts["peers"][1]["sent"], last["peers"][rank]["heard"][1:])
                self.assertEqual(counts["peers"][1]["heard"][1:], last["peers"][rank]["sent"])
            leaver.process.wait(PATIENCE_S)
            self.restart(1)
            self.expect_traffic()
        self.close()

    def test_records_that_are_unread_outlast_a_return(self):
        self.found([0, 0])
        self.ranks[0].tell("d")
        self.ranks[0].counts()
        self.kill(1)
        self.restart(1)
        self.ranks[0].tell("d")
        self.expect_traffic()
        self.close()


if __name__ == "__main__":
    unittest.main()
