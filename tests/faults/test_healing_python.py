"""A Python consumer is killed, fails and leaves, while its producer runs on."""

import contextlib
import os
import signal
import subprocess
import sys
import time
import unittest

from programs import need_modules

need_modules("mailfab", "numpy")
import mailfab  # noqa: E402
import numpy  # noqa: E402


def open_fabric(name, rank, timeout=60):
    return mailfab.Fabric(name=name, rank=rank, ranks=2, backend="cpu", evict=2, timeout=timeout)


def consume(name, ending):
    with open_fabric(name, 1) as fabric:
        assert fabric.member(1).state == ("admitted" if ending == "killed" else "guest")
        numbers = [fabric.recv(numpy)["number"].item() for _ in range(20)]
        assert numbers == list(range(numbers[0], numbers[0] + 20))
        if ending == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if ending == "fails":
            raise RuntimeError("a fault of the consumer's own")
        fabric.admit()
        assert fabric.allgather(b"new") == [b"old", b"new"]
        while not fabric.try_withdraw():
            fabric.focus.try_pop_bulk(100).release()


def sleep_and_wake(name):
    try:
        with open_fabric(name, 1) as fabric:
            fabric.confirm_membership()
            os.kill(os.getpid(), signal.SIGSTOP)
            with contextlib.suppress(mailfab.EvictedError):
                fabric.confirm_membership()
                sys.exit("it was confirmed after its eviction")
            fabric.focus.pop()
    except mailfab.EvictedError:
        with open_fabric(name, 1) as fabric:
            assert fabric.member(1).state == "guest"
    else:
        sys.exit("it was not evicted")


def hang(name):
    """It makes no call until its input closes, though its progress thread runs on."""
    with contextlib.suppress(mailfab.EvictedError), open_fabric(name, 1, timeout=8) as fabric:
        sys.stdin.read()
        fabric.progress()
        sys.exit("it was not evicted")


class Python(unittest.TestCase):
    def start(self, *words):
        child = subprocess.Popen(
            [sys.executable, "-B", __file__, "--child", *words],
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.enterContext(child)
        self.addCleanup(child.kill)
        return child

    def run_until(self, fabric, kind, work=lambda: None):
        kinds, end = [], time.monotonic() + 60
        while kind not in kinds:
            self.assertLess(time.monotonic(), end, kinds)
            work()
            fabric.progress()
            kinds += [change.kind for change in fabric.changes() if change.rank == 1]
            time.sleep(0.001)
        return kinds

    def test_a_consumer_is_restarted_while_its_producer_runs_on(self):
        name, sent = f"{self.id()} {os.getpid()}", 0

        def produce():
            nonlocal sent
            if fabric.member(1).state == "waiting":
                fabric.admit()
                self.assertEqual(fabric.allgather(b"old"), [b"old", b"new"])
            try:
                sent += fabric.try_send(1, {"number": numpy.array([sent])})
            except mailfab.PeerError as error:
                self.assertRegex(str(error), "rank 1 is (lost|leaving)")

        child = self.start(name, "killed")
        with open_fabric(name, 0) as fabric:
            self.assertTrue(fabric.heals)
            self.assertEqual(self.run_until(fabric, "died", produce), ["died"])
            self.assertEqual(child.wait(), -signal.SIGKILL)
            child = self.start(name, "fails")
            self.assertEqual(self.run_until(fabric, "died", produce), ["joined", "died"])
            self.assertIn("of the consumer's own", child.communicate()[1])
            child = self.start(name, "leaves")
            kinds = self.run_until(fabric, "left", produce)
            self.assertEqual(kinds, ["joined", "waiting", "admitted", "leaving", "left"])
            self.assertEqual((child.communicate()[1], child.returncode), ("", 0))
            self.assertEqual(fabric.member(1), mailfab.Member("absent", False, 3, "left", 0))

    def test_a_rank_that_wakes_is_told_and_opens_again(self):
        name = f"{self.id()} {os.getpid()}"
        child = self.start(name, "sleeps")
        with open_fabric(name, 0) as fabric:
            self.run_until(fabric, "evicted")
            child.send_signal(signal.SIGCONT)
            self.assertEqual(self.run_until(fabric, "left"), ["joined", "leaving", "left"])
        self.assertEqual((child.communicate()[1], child.returncode), ("", 0))

    def test_a_program_that_hangs_does_not_take_those_that_wait_with_it(self):
        name = f"{self.id()} {os.getpid()}"
        child = self.start(name, "hangs")
        with open_fabric(name, 0, timeout=20) as fabric:
            self.assertEqual(fabric.allgather(b"here"), [b"here", b""])
        self.assertEqual((child.communicate()[1], child.returncode), ("", 0))

    def test_a_fabric_does_not_heal_unless_asked(self):
        with mailfab.Fabric(backend="cpu") as fabric:
            self.assertFalse(fabric.heals)
            self.assertEqual((fabric.member(0).state, fabric.changes()), ("admitted", []))
            fabric.admit()
            self.assertRaisesRegex(mailfab.StateError, "set evict_s", fabric.try_withdraw)
            self.assertRaises(mailfab.ArgumentError, fabric.member, 1)


if __name__ == "__main__":
    if sys.argv[1:2] != ["--child"]:
        unittest.main()
    elif sys.argv[3] == "hangs":
        hang(sys.argv[2])
    elif sys.argv[3] == "sleeps":
        sleep_and_wake(sys.argv[2])
    else:
        consume(*sys.argv[2:])
