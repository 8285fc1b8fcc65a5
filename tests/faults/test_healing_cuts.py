"""Cables are cut and connections reset, between hosts that are network namespaces."""

import os
import signal
import subprocess
import sys
import time
import unittest

from healing import Hosts, JobTest
from programs import attempt, need_programs, skip


class Cuts(JobTest):
    def found_on_hosts(self, homes, **settings):
        hosts = Hosts(max(homes) + 1)
        self.addCleanup(hosts.end)
        self.found(homes, hosts, **settings)

    def expect_eviction(self, *ranks):
        for rank in ranks:
            self.ranks[rank].expect("out")
            for other in self.others(*ranks):
                other.expect("evicted", rank=rank)
        self.expect_traffic([rank for rank in self.ranks if rank not in ranks])

    def expect_healing(self, *ranks):
        for rank in ranks:
            self.assertTrue(self.ranks[rank].expect("open")["guest"])
        self.expect_traffic()
        self.close()

    def test_of_two_halves_the_one_with_the_lowest_rank_goes_on(self):
        self.found_on_hosts([0, 1, 0, 1], START="majority")
        self.hosts.cut(0)
        self.expect_eviction(1, 3)
        self.hosts.mend(0)
        self.expect_healing(1, 3)

    def test_a_job_that_has_shrunk_to_a_minority_stops_before_another_is_founded(self):
        self.found_on_hosts([0, 1, 2], START="majority")
        self.hosts.part(0, 2)
        self.expect_eviction(2)  # rank 1 hears both, and sides with the lower
        self.hosts.part(0, 1)
        self.assertIn("another job may run", (stopped := self.ranks[0].expect("out"))["why"])
        for rank in self.others(0):
            opened = rank.expect("open")
            self.assertFalse(opened["guest"])
            self.assertGreater(opened["ns"], stopped["ns"])
        for host in 1, 2:
            self.hosts.part(0, host, "del")
        self.expect_healing(0)

    def test_a_host_that_vanishes_is_evicted_and_comes_back(self):
        self.found_on_hosts([0, 1, 2])
        self.hosts.cut(0)
        self.kill(0)
        for other in self.others():
            other.expect("evicted", rank=0)
        self.hosts.mend(0)
        self.restart(0)
        self.expect_traffic()
        self.close()

    def test_a_reset_of_every_connection_is_no_death(self):
        self.found_on_hosts([0, 1, 1])
        self.ranks[0].tell("r")
        self.expect_eviction(0)
        self.expect_healing(0)

    def test_a_firewall_that_resets_and_refuses_is_no_death(self):
        self.found_on_hosts([0, 1, 1], START="majority")
        self.hosts.reject(0, 1)
        self.expect_eviction(0)
        self.assertEqual([event for event in self.ranks[0].history if event["event"] == "died"], [])
        self.hosts.reject(0, 1, "del")
        self.expect_healing(0)

    def test_without_eviction_only_the_majority_outlives_such_a_firewall(self):
        self.found_on_hosts([0, 1, 1], EVICT=0, TIMEOUT=12)
        self.hosts.reject(0, 1)
        for rank in self.ranks.values():
            rank.tell("g")
        self.assertIn("minority", self.ranks[0].expect("failed")["why"])
        for rank in self.others(0):
            self.assertEqual(rank.expect("gathered")["all"], [0, 2, 3])

    def test_the_higher_of_two_hosts_outlives_a_real_death(self):
        for settings in {"START": "majority"}, {"EVICT": 0}:
            self.found_on_hosts([0, 1], **settings)
            self.kill(0)
            self.ranks[1].expect("died", rank=0)
            if "START" in settings:
                time.sleep(1.5 * self.evict_s)  # by when it has only the vacant address to go on
                self.restart(0)
            self.close()

    def test_a_rank_that_wakes_behind_a_cut_is_not_confirmed(self):
        self.found_on_hosts([0, 1, 1])
        for is_member in True, False:
            self.ranks[0].tell("w")
            os.waitpid(self.ranks[0].process.pid, os.WUNTRACED)
            if not is_member:
                self.hosts.cut(0)
                self.ranks[1].expect("evicted", rank=0)
            self.ranks[0].signal(signal.SIGCONT)
            self.assertEqual(self.ranks[0].expect("confirmed")["is_member"], is_member)

    def test_two_deaths_within_an_admit_leave_the_rest_agreed_on_the_guest(self):
        """Only rank 0 knows that the guest waits. It tells only rank 1, which can tell only rank 2."""
        self.found_on_hosts([0, 1, 2, 3, 4], EVICT=15)
        self.kill(4)
        self.restart(4)
        for host in 1, 2, 3:
            self.hosts.part(4, host)
        self.ranks[4].tell("a")
        self.ranks[0].expect("waiting", rank=4)
        for callers, cuts in ((1, 2, 3), ((0, 2), (0, 3), (1, 3))), ((0,), ()):
            for rank in callers:
                self.ranks[rank].tell("a")
            time.sleep(0.5)
            for cut in cuts:
                self.hosts.part(*cut)
        for victim in 0, 1:
            self.kill(victim)
            time.sleep(0.5)  # for the news to go round the cuts
        for rank in 2, 3:
            self.ranks[rank].expect("admit", status=0)
            self.hosts.part(4, rank, "del")
        for rank in self.ranks.values():
            rank.tell("g")
        self.assertEqual(self.ranks[2].expect("gathered"), self.ranks[3].expect("gathered"))


def isolate():
    """Goes on in a network namespace of its own, so that all that the tests make goes away with them."""
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    need_programs("ip", "nsenter", "unshare")
    words = ["unshare", "--net", *(["--user", "--map-root-user"] if os.geteuid() else [])]
    trial = attempt(
        *words, "sh", "-c", "ip link add name b type bridge && ip link add name v type veth peer name w"
    )
    if trial.returncode:
        skip(f"network namespaces cannot be made here: {trial.stderr}")
    sys.exit(subprocess.call([*words, sys.executable, "-B", sys.argv[0], "--inside", *sys.argv[1:]]))


if __name__ == "__main__":
    if sys.argv[1:2] != ["--inside"]:
        isolate()
    unittest.main(argv=[sys.argv[0], *sys.argv[2:]])
