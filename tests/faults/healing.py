"""A job of healing_rank processes, on one host or on hosts made of network namespaces."""

import itertools
import json
import os
import queue
import subprocess
import threading
import time
import unittest

from programs import BUILD

PATIENCE_S = float(os.environ.get("MAILFAB_TEST_LIMIT", "60"))
ABSENT, GUEST, WAITING, ADMITTED = range(4)
_jobs = itertools.count()


def ip(*words, inside=()):
    subprocess.run([*inside, "ip", *map(str, words)], check=True)


class Rank:
    def __init__(self, words, env):
        self.process = subprocess.Popen(
            words, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self.events = []  # that no one has asked for yet
        self.history = []
        self.life = None
        self._lines = queue.Queue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with open(self.process.stdout.fileno(), closefd=False) as lines:
            for line in lines:
                if line.startswith("{") and line.endswith("\n"):
                    self._lines.put(json.loads(line))
        self._lines.put(None)

    def expect(self, *names, **fields):
        """Takes the oldest such event, waiting for it if need be."""
        end = time.monotonic() + PATIENCE_S
        while True:
            for event in self.events:
                if event["event"] in names and fields.items() <= event.items():
                    self.events.remove(event)
                    return event
            try:
                event = self._lines.get(timeout=max(end - time.monotonic(), 0))
            except queue.Empty:
                event = None
            assert event, (
                f"no {names} {fields}; the status is {self.process.poll()}, after {self.history[-8:]}"
            )
            self.life = event["life"] if event["event"] == "open" else self.life
            self.events.append(event)
            self.history += [event] if event["event"] != "counts" else []

    def all_events(self):
        """For a process that has ended."""
        self._reader.join()
        return self.history + list(self._lines.queue)

    def tell(self, command):
        self.process.stdin.write(command.encode())

    def counts(self):
        self.tell("n")
        return self.expect("counts")

    def signal(self, number):
        self.process.send_signal(number)

    def end(self):
        self.process.kill()
        self.process.wait()
        self._reader.join()
        self.process.stdin.close()
        self.process.stdout.close()


class Hosts:
    """Network namespaces on a bridge. The test must be in a namespace of its own."""

    def __init__(self, count):
        self.name = f"j{next(_jobs)}"
        self.keepers = []
        ip("link", "add", "name", self.name, "up", "type", "bridge")
        for host in range(count):
            keeper = subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; read x"], stdin=-1, stdout=-1)
            self.keepers.append(keeper)
            keeper.stdout.readline()
            ip(
                "link",
                "add",
                "name",
                f"{self.name}h{host}",
                "type",
                "veth",
                "peer",
                "name",
                "wire",
                "netns",
                keeper.pid,
            )
            ip("link", "set", f"{self.name}h{host}", "master", self.name, "up")
            ip("link", "set", "lo", "up", inside=self.enter(host))
            ip("address", "add", f"{self.address(host)}/24", "dev", "wire", inside=self.enter(host))
            ip("link", "set", "wire", "up", inside=self.enter(host))

    @staticmethod
    def address(host):
        return f"10.0.0.{2 + host}"

    def enter(self, host):
        return ["nsenter", "--target", str(self.keepers[host].pid), "--net"]

    def cut(self, host):
        ip("link", "set", f"{self.name}h{host}", "nomaster")

    def mend(self, host):
        ip("link", "set", f"{self.name}h{host}", "master", self.name)

    def part(self, host, other, change="add"):
        """Drops what the two hosts send each other. The rest hear both."""
        for near, far in (host, other), (other, host):
            nowhere = ["lladdr", "02:00:00:00:00:01", "nud", "permanent"] if change == "add" else []
            verb = "replace" if nowhere else "del"
            ip("neighbour", verb, self.address(far), *nowhere, "dev", "wire", inside=self.enter(near))

    def reject(self, host, other, change="add"):
        """As a firewall between the two that answers with resets. Each host takes the other's address."""
        for near, far in (host, other), (other, host):
            ip("address", change, f"{self.address(far)}/32", "dev", "lo", inside=self.enter(near))

    def end(self):
        for keeper in self.keepers:
            keeper.communicate(b"\n")


class JobTest(unittest.TestCase):
    program = "cpu"  # or cuda, or p2p or nccl on simulated GPUs
    evict_s = 2

    def plan(self, homes, hosts=None, **settings):
        """`homes` has each rank's host. Without `hosts` they differ only in name."""
        loopback = f"127.{1 + (os.getpid() >> 16)}.{os.getpid() >> 8 & 255}.{os.getpid() & 255}"
        first_port = 17000 + 8 * next(_jobs)
        places = [
            f"{hosts.address(home) if hosts else loopback}:{first_port + rank}"
            for rank, home in enumerate(homes)
        ]
        self.homes, self.hosts, self.ranks = list(homes), hosts, {}
        self.settings = {
            "PEERS": ",".join(places),
            "SECRET": "a job that heals",
            "EVICT": self.evict_s,
            "TEST_SIMULATED": self.program if self.program in ("p2p", "nccl") else "",
            **settings,
        }

    def start(self, rank, **settings):
        settings = {**self.settings, "RANK": rank, "HOST_ID": f"host{self.homes[rank]}", **settings}
        words = [
            *(self.hosts.enter(self.homes[rank]) if self.hosts else []),
            BUILD / "tests/bin/test_healing_rank",
        ]
        env = {**os.environ, **{f"MAILFAB_{name}": str(value) for name, value in settings.items()}}
        self.ranks[rank] = Rank([*words, "cuda" if self.program == "cuda" else "cpu"], env)
        self.addCleanup(self.ranks[rank].end)
        return self.ranks[rank]

    def found(self, homes, hosts=None, **settings):
        self.plan(homes, hosts, **settings)
        for rank in [self.start(rank) for rank in range(len(homes))]:
            self.assertTrue(not rank.expect("open")["guest"] or "START" in settings)
        self.expect_traffic()
        for rank in self.ranks.values():  # one that was slow to start has joined as a guest
            rank.events.clear()

    def others(self, *ranks):
        return [process for rank, process in self.ranks.items() if rank not in ranks]

    def kill(self, rank):
        self.ranks.pop(rank).end()

    def expect_return(self, rank):
        self.assertTrue(self.ranks[rank].expect("open")["guest"])
        epochs = {other.expect("joined", rank=rank)["epoch"] for other in self.others(rank)}
        self.assertEqual(len(epochs), 1)

    def restart(self, rank, **settings):
        self.start(rank, **settings)
        self.expect_return(rank)

    def expect_traffic(self, among=None, lives_may_end=False):
        """From each other's present life, each rank gets a ring of broadcasts, and records and tensors."""
        more = (300, 8, 8)
        among = self.ranks if among is None else among
        end = time.monotonic() + PATIENCE_S
        first = {rank: self.ranks[rank].counts() for rank in among}
        for rank, peer in itertools.permutations(among, 2):
            was = first[rank]["peers"][peer]
            had = was["heard"] if was["life"] == first[peer]["life"] else [0, 0, 0]
            while True:
                counts = self.ranks[rank].counts()
                now = counts["peers"][peer]
                if lives_may_end and (
                    now["life"] > first[peer]["life"] or counts["life"] > first[rank]["life"]
                ):
                    break
                if now["life"] == first[peer]["life"] and all(
                    count >= before + wanted
                    for count, before, wanted in zip(now["heard"], had, more, strict=True)
                ):
                    break
                self.assertLess(time.monotonic(), end, f"rank {rank} has {now} of rank {peer}, and had {was}")
                time.sleep(0.02)

    def links(self, rank):
        return [peer["link"] for peer in self.ranks[rank].counts()["peers"]]

    def close(self):
        for rank in self.ranks.values():
            rank.tell("q")
            rank.counts()
        for rank in self.ranks.values():
            rank.tell("c")
        for rank in self.ranks.values():
            rank.expect("closed")
            self.assertEqual(rank.process.wait(PATIENCE_S), 0)

    def check_returns(self, count, link, **settings):
        """Kills each of three ranks in turn, and restarts it. Gives a fourth's counts after each return."""
        self.found([0] * 4, **settings)
        figures = []
        for turn in range(count):
            victim = (turn + 2) % 3
            self.kill(victim)
            for other in self.others():
                other.expect("died", rank=victim)
            self.restart(victim)
            self.expect_traffic()
            self.assertEqual(set(self.links(victim)), {"self", link})
            figures.append(self.ranks[3].counts())
        self.close()
        return figures
