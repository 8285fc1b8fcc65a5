"""Serves cameras while ranks are killed, stopped, cut off and brought back, and checks the outputs.

Hosts are network namespaces on a bridge, inside a namespace of their own. With one host there are none, and
no cable to cut. Every frame of the streams is a keyframe. The delays are reported, and never asserted.
On a GPU the last rank is never struck, and its memory there must not grow.
"""

import argparse
import contextlib
import json
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
MAILFAB = Path(os.environ.get("MAILFAB_BUILD_DIR", ROOT / "build")) / "bin" / "mailfab"
WIDTH, HEIGHT, SIDE, RATE, STREAMS = 64, 32, 10, 10, 4
HEADER = f"YUV4MPEG2 W{WIDTH} H{HEIGHT} F{RATE}:1 Cmono\n".encode()
PATIENCE_S = 90
SLACK_MIB = 8
SETTLING_FAULTS = (
    10  # by then a rank has kept each peer's last life mapped, and has had each number of cameras
)
KINDS = "kill", "stop", "leave", "cut", "host"
ENDINGS = "died", "was silent", "has left"


def picture(number):
    frame, x = bytearray([60]) * (WIDTH * HEIGHT), 7 * number % (WIDTH - SIDE)
    for row in range(10, 10 + SIDE):
        frame[row * WIDTH + x : row * WIDTH + x + SIDE] = b"\xf0" * SIDE
    return b"FRAME\n" + frame


PICTURES = [picture(number) for number in range(WIDTH - SIDE)]


def stream(peer):
    with peer, contextlib.suppress(OSError):
        peer.recv(4096)
        peer.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + HEADER)
        while True:
            time.sleep(-time.monotonic() % (1 / RATE))
            peer.sendall(PICTURES[round(time.monotonic() * RATE) % len(PICTURES)])


def serve_streams(listener):
    while True:
        threading.Thread(target=stream, args=(listener.accept()[0],), daemon=True).start()


def shell(words):
    subprocess.run(words, shell=True, check=True, timeout=PATIENCE_S)


def gpu_mib(pid):
    query = "nvidia-smi --query-compute-apps=pid,used_memory --format=csv,noheader,nounits"
    listed = subprocess.check_output(query.split(), timeout=PATIENCE_S, text=True)
    used = dict(line.split(", ") for line in listed.splitlines())
    assert str(pid) in used, f"nvidia-smi does not list process {pid}: {listed}"
    return int(used[str(pid)])


class Hosts:
    """Each has a process that keeps its namespace, until its standard input closes."""

    def __init__(self, count):
        self.keepers = []
        pid = os.getpid()
        self.home = f"127.{1 + (pid >> 16)}.{pid >> 8 & 255}.{pid & 255}" if count == 1 else "10.0.0.1"
        if count == 1:
            return
        shell("ip link set lo up && ip link add name fabric type bridge")
        shell(f"ip address add {self.home}/24 dev fabric && ip link set fabric up")
        for host in range(count):
            words = ["unshare", "--net", "--uts", "sh", "-c", f"hostname host{host} && echo && exec cat"]
            keeper = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            self.keepers.append(keeper)
            keeper.stdout.readline()
            shell(f"ip link add name port{host} type veth peer name wire netns {keeper.pid}")
            shell(f"ip link set port{host} master fabric up")
            inside = (
                f"ip link set lo up && ip address add {self.address(host)}/24 dev wire && ip link set wire up"
            )
            shell(f"nsenter --target {keeper.pid} --net sh -c '{inside}'")

    def address(self, host):
        return f"10.0.0.{2 + host}" if self.keepers else self.home

    def enter(self, host):
        return ["nsenter", "--target", str(self.keepers[host].pid), "--net", "--uts"] if self.keepers else []

    def plug(self, host, is_in):
        """The host keeps its carrier, as when the cut lies beyond its switch."""
        shell(f"ip link set port{host} {'master fabric' if is_in else 'nomaster'}")


class Record:
    """Reads the decisions as they come. A job that was founded anew counts its rounds from 0 again."""

    def __init__(self, path):
        self.path, self.offset = path, 0
        self.jobs, self.lines, self.round, self.places = 1, 0, -1, set()
        self.seen, self.worked, self.gaps = {}, defaultdict(float), defaultdict(float)
        self.frames, self.missing = {}, 0

    def follow(self):
        with contextlib.suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(self.offset)
            for text in file.read().split(b"\n")[:-1]:
                self.offset += len(text) + 1
                self.add(json.loads(text))

    def add(self, line):
        name, place = line["name"], (line["name"], line["x"], line["y"])
        if line["round"] < self.round:
            self.jobs, self.lines, self.frames = self.jobs + 1, 0, {}
        if line["round"] != self.round:
            self.round, self.places = line["round"], set()
        assert place not in self.places, f"a tile is there twice: {line}"
        before = self.frames.get(name)
        if before and before[0] != line["round"]:
            assert line["frame"] > before[1], f"a frame was decided twice: {line} after {before}"
            self.missing += (line["frame"] - before[1] - 1) * (name == "file")
        self.places.add(place)
        self.frames[name] = line["round"], line["frame"]
        self.lines += 1
        self.gaps[name] = max(self.gaps[name], line["time"] - self.seen.get(name, line["time"]))
        self.seen[name] = self.worked[line["rank"]] = line["time"]


class Job:
    def __init__(self, options, folder):
        self.options, self.folder = options, folder
        self.hosts = Hosts(options.hosts)
        self.host_of = [rank * options.hosts // options.ranks for rank in range(options.ranks)]
        self.record, self.log, self.processes = Record(folder / "tiles.jsonl"), folder / "log", {}
        self.delays, self.counts, self.memory = defaultdict(list), Counter(), []
        listener = socket.create_server((self.hosts.home, 0))
        threading.Thread(target=serve_streams, args=(listener,), daemon=True).start()
        url = "http://{}:{}/".format(*listener.getsockname())
        self.cameras = {f"stream{number}": url for number in range(STREAMS)} | {"file": "long.y4m"}
        laps = (3000 + 300 * options.faults) // len(PICTURES)
        self.last_frame = laps * len(PICTURES) - 1
        (folder / "long.y4m").write_bytes(HEADER + b"".join(PICTURES) * laps)
        keys = {"cameras": self.cameras, "backend": options.backend, "transport": options.transport}
        keys |= {"tile": 16, "focus": 12, "floor": 1, "verify": True, "evict": options.evict}
        keys |= {"revisit": 8}  # so that a frame has a line even when nothing in it has a score
        keys |= {"decisions": "tiles.jsonl", "summary": "summary.json"}
        (folder / "site.yaml").write_text(json.dumps(keys))

    def start(self, rank):
        peers = ",".join(f"{self.hosts.address(host)}:{17000 + at}" for at, host in enumerate(self.host_of))
        env = {"MAILFAB_PEERS": peers, "MAILFAB_RANK": str(rank), "MAILFAB_SECRET": str(self.folder)}
        words = [*self.hosts.enter(self.host_of[rank]), MAILFAB, "serve", self.folder / "site.yaml"]
        with self.log.open("a") as log:
            self.processes[rank] = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=os.environ | env
            )

    def note(self, text):
        with self.log.open("a") as log:
            print(f"== {time.time():.3f}, round {self.record.round}: {text}", file=log)

    def wait_until(self, what, condition):
        deadline = time.monotonic() + PATIENCE_S
        while self.record.follow() or not condition():
            assert time.monotonic() < deadline, f"it hangs, waiting for {what}"
            for rank, process in self.processes.items():
                assert process.poll() is None, f"rank {rank} has ended with status {process.returncode}"
            time.sleep(0.02)

    def await_cameras(self):
        """While a cut stalls every stream, nothing paces the file, so it may play to its end."""
        since = time.time()

        def is_decided(name):
            _, frame = self.record.frames.get(name, (None, None))
            return self.record.seen.get(name, 0) > since or (name, frame) == ("file", self.last_frame)

        self.wait_until("every camera", lambda: all(map(is_decided, self.cameras)))

    def await_work(self, ranks):
        since = time.time()
        self.wait_until(
            f"work on ranks {ranks}", lambda: all(self.record.worked[rank] > since for rank in ranks)
        )
        return time.time() - since

    def await_loss(self, victims, offset):
        """On a loaded machine a victim may be out already, or the job may fall apart and be founded anew."""

        def is_out(said, rank):
            came = max(said.rfind(f"rank {rank} has joined"), said.rfind("was added"))
            return any(said.rfind(f"rank {rank} {ending}") > came for ending in ENDINGS)

        def is_told():
            said = self.log.read_text(encoding="latin-1")
            return all(is_out(said, rank) for rank in victims) or "was added" in said[offset:]

        self.wait_until(f"the loss of ranks {victims}", is_told)

    def strike(self, kind, victims):
        host = self.host_of[victims[0]]
        if kind in ("cut", "host"):
            self.hosts.plug(host, False)
        for rank in victims:
            if kind == "stop":
                self.processes[rank].send_signal(signal.SIGSTOP)
            elif kind != "cut":
                self.processes[rank].send_signal(signal.SIGUSR2 if kind == "leave" else signal.SIGKILL)
                status = self.processes[rank].wait(PATIENCE_S)
                del self.processes[rank]
                assert kind != "leave" or status == 0, f"rank {rank} left with status {status}"

    def mend(self, kind, victims):
        if kind in ("cut", "host"):
            self.hosts.plug(self.host_of[victims[0]], True)
        for rank in victims:
            if kind == "stop":
                self.processes[rank].send_signal(signal.SIGCONT)
            elif kind != "cut":
                self.start(rank)

    def play_fault(self, kind, victim):
        on_its_host = [rank for rank, host in enumerate(self.host_of) if host == self.host_of[victim]]
        victims = on_its_host if kind in ("cut", "host") else [victim]
        rest = self.options.ranks - len(victims)
        goes_on = rest > len(victims) or (rest == len(victims) and 0 not in victims)
        self.note(f"{kind} {victims}")
        self.record.gaps.clear()
        offset = self.log.stat().st_size
        self.strike(kind, victims)
        if goes_on:
            self.await_loss(victims, offset)
            self.await_cameras()
            self.delays[f"cameras after a {kind}"].append(max(self.record.gaps.values()))
        else:
            time.sleep(3 * self.options.evict)
        self.note("mend")
        self.mend(kind, victims)
        label = kind if goes_on else f"{kind} of the majority"
        self.delays[f"work after a {label}"].append(self.await_work(list(range(self.options.ranks))))
        self.await_cameras()
        self.counts[label] += 1
        if self.options.backend == "cuda":
            self.memory.append(gpu_mib(self.processes[self.options.ranks - 1].pid))

    def starve(self, rank, until):
        """Stops the rank again and again, for about the deadline, and gives all a rest now and then."""
        chance, evict = random.Random(self.options.seed + rank), self.options.evict
        while not until.wait(evict * (chance.uniform(0.1, 4) + 6 * (time.monotonic() / evict % 30 < 4))):
            if process := self.processes.get(rank):
                process.send_signal(signal.SIGSTOP)
                time.sleep(evict * chance.uniform(0.25, 2.25))
                process.send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def starving(self):
        until, ranks = threading.Event(), range(self.options.ranks if self.options.starve else 0)
        threads = [threading.Thread(target=self.starve, args=(rank, until)) for rank in ranks]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            until.set()
            for thread in threads:
                thread.join()

    def finish(self):
        """A rank that load has evicted just now is not stopped by the others."""
        self.note("stop the service")
        for process in self.processes.values():
            process.terminate()
        statuses = [process.wait(PATIENCE_S) for process in self.processes.values()]
        assert not any(statuses), f"the ranks ended with {statuses}"
        self.record.follow()
        focus = json.loads((self.folder / "summary.json").read_text())["focus"]
        assert focus["chosen"] == self.record.lines, f"{self.record.lines} lines for {focus}"
        assert focus["chosen"] == sum(focus[key] for key in ("analysed", "expired", "demoted", "lost")), focus
        said = self.log.read_text(errors="replace")
        assert focus["wrong"] == 0 and "wrong checksum" not in said, "a tile was wrong"
        assert self.record.jobs <= said.count("file was added"), "the rounds went back within one job"
        assert self.record.missing == 0, f"{self.record.missing} frames of the file were never decided"
        settled = max(SETTLING_FAULTS, len(self.memory) // 2)
        early, late = self.memory[:settled], self.memory[settled:]
        assert not late or max(late) <= max(early) + SLACK_MIB, f"GPU memory grew: {self.memory}"
        return focus

    def play(self):
        chance = random.Random(self.options.seed)
        for rank in range(self.options.ranks):
            self.start(rank)
        self.await_work(list(range(self.options.ranks)))
        self.await_cameras()
        end = time.monotonic() + self.options.seconds
        with self.starving():
            for number in range(self.options.faults):
                if time.monotonic() > end:
                    break
                time.sleep(chance.random() / 4)
                victim = chance.randrange(self.options.ranks - (self.options.backend == "cuda"))
                self.play_fault(self.options.kinds[number % len(self.options.kinds)], victim)
        if self.options.starve:
            time.sleep(2 * self.options.evict)  # for the last evictions
            self.await_work(list(range(self.options.ranks)))
        return self.finish()

    def close(self):
        for process in self.processes.values():
            process.kill()
            process.wait()


def report(job, focus):
    print(f"{job.counts.total()} faults and returns: {dict(job.counts)}")
    print(f"the job was founded {job.record.jobs} times; the tiles of the last: {focus}")
    for what, delays in sorted(job.delays.items()):
        longest = ", ".join(f"{delay:.2f}" for delay in sorted(delays, reverse=True)[:5])
        print(f"{what}: median {sorted(delays)[len(delays) // 2]:.2f} s; the longest: {longest}")
    if job.memory:
        print(f"GPU memory of the last rank after each return, in MiB: {job.memory}")


def isolate():
    """Runs this script again in a network namespace, which goes away with it."""
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    words = ["unshare", "--net", "--uts", *(["--user", "--map-root-user"] if os.getuid() else [])]
    trial = "command -v nsenter && ip link add name b type bridge && ip link add name v type veth peer name w"
    if subprocess.run([*words, "sh", "-c", trial], capture_output=True, timeout=PATIENCE_S).returncode:
        print("skipped: network namespaces cannot be made here")
        sys.exit(77)
    os.execvp("unshare", [*words, sys.executable, "-B", *sys.argv, "--inside"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--transport", default="auto")
    parser.add_argument("--hosts", type=int, default=1)
    parser.add_argument("--ranks", type=int, default=3)
    parser.add_argument("--faults", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="after which no fault begins")
    parser.add_argument(
        "--kinds", nargs="+", choices=KINDS, help="in turn; default: all that the hosts allow"
    )
    parser.add_argument("--evict", type=float, default=2)
    parser.add_argument("--starve", action="store_true", help="meanwhile, stop every rank at random")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.kinds = options.kinds or (KINDS if options.hosts > 1 else KINDS[:3])
    if options.hosts == 1 and {"cut", "host"} & set(options.kinds):
        parser.error("one host has no cable to cut")
    if options.starve and "stop" in options.kinds:
        parser.error("--starve would wake a rank that is stopped; give --kinds without stop")
    info = subprocess.run([MAILFAB, "info", "--backend", options.backend], capture_output=True, text=True)
    if info.returncode or any(f"no {library}" in info.stdout for library in ("FFmpeg", "LibYAML")):
        print(f"skipped: it needs FFmpeg, LibYAML and the backend. {info.stderr.strip()}")
        sys.exit(1 if info.returncode and os.environ.get("MAILFAB_REQUIRE_GPU") else 77)
    if options.hosts > 1 and not options.inside:
        isolate()
    with tempfile.TemporaryDirectory() as folder:
        job = Job(options, Path(folder))
        try:
            report(job, job.play())
        except BaseException:
            print(
                f"after {dict(job.counts)}:",
                *job.log.read_text(errors="replace").splitlines()[-100:],
                sep="\n",
            )
            raise
        finally:
            job.close()


main()
