"""Cables are cut and connections reset, between hosts that are network namespaces."""

import os
import subprocess
import sys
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
        self.assertIn("reaches only 1 of 3", (stopped := self.ranks[0].expect("out"))["why"])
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
