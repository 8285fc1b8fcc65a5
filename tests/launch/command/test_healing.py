"""A service on a list of peers, whose ranks come late, hang, leave and return."""

import contextlib
import json
import os
import signal
import subprocess
import time
import urllib.request

from cameras import Camera, plays, require_ffmpeg
from serving import PATIENCE_S, require_yaml, whole_lines
from support import BACKEND, BUILD, MAILFAB, Case, main

RANKS, NAMES = 3, ("a", "b", "c")
require_yaml()
require_ffmpeg(with_encoders=False)


class Healing(Case):
    def setUp(self):
        super().setUp()
        pid = os.getpid()
        self.host = f"127.{1 + (pid >> 16)}.{pid >> 8 & 255}.{pid & 255}"
        self.ranks, self.config = {}, self.folder / "site.yaml"
        self.url = self.enterContext(Camera(plays(self.clip("a.y4m", 96, 64, 40, squares=1), rate=20))).url
        self.configure()

    def configure(self, names=NAMES, **keys):
        self.keys = {"backend": BACKEND, "evict": 4, "floor": 1, "decisions": "decisions.jsonl"} | keys
        self.keys |= {"summary": "summary.json", "cameras": dict.fromkeys(names, self.url)}
        draft = self.folder / "draft"
        draft.write_text(json.dumps(self.keys, default=str))
        draft.rename(self.config)

    def start(self, rank, *words):
        peers = ",".join(f"{self.host}:{17000 + at}" for at in range(RANKS))
        env = {"MAILFAB_PEERS": peers, "MAILFAB_RANK": str(rank), "MAILFAB_SECRET": str(self.folder)}
        with (self.folder / "log").open("a") as log:
            self.ranks[rank] = subprocess.Popen(
                [MAILFAB, *(words or ("serve", self.config))], stdout=log, stderr=log, env=os.environ | env
            )
        self.enterContext(self.ranks[rank])
        self.addCleanup(self.ranks[rank].kill)

    def said(self):
        return (self.folder / "log").read_text()

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not (found := condition()):
            self.assertLess(time.monotonic(), deadline, self.said())
            time.sleep(0.05)
        return found

    def see(self, file="decisions.jsonl", **wanted):
        before = len(whole_lines(self.folder / file))
        self.wait_until(
            lambda: any(wanted.items() <= line.items() for line in whole_lines(self.folder / file)[before:])
        )

    def see_all(self, names=NAMES):
        for rank in self.ranks:
            self.see(rank=rank)
        for name in names:
            self.see(name=name)

    def end(self, rank, number=None):
        if number:
            self.ranks[rank].send_signal(number)
        return self.ranks.pop(rank).wait(PATIENCE_S)

    def stop(self):
        for process in self.ranks.values():
            process.terminate()
        self.assertEqual({self.end(rank) for rank in list(self.ranks)}, {0}, self.said())
        return self.outputs()[1]

    def health(self, timeout=5):
        port = self.said().split(f"the dashboard is at http://{self.host}:")[1].split("/")[0]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with (
            contextlib.suppress(OSError),
            direct.open(f"http://{self.host}:{port}/healthz", timeout=timeout) as page,
        ):
            return json.load(page)
        return {}

    def test_it_starts_with_a_majority_and_health_follows_a_rank_that_hangs(self):
        self.configure(listen=f"{self.host}:0")
        for rank in 1, 2:
            self.start(rank)
        self.see_all()
        self.assertRegex(self.said(), "(?s)waiting for the other ranks.*the service starts without rank 0")
        self.wait_until(lambda: self.health().get("ranks_ok") == 2)
        self.start(0)
        self.wait_until(lambda: "moves to rank 0" in self.said() and self.health().get("status") == "ok")
        self.ranks[0].send_signal(signal.SIGSTOP)
        self.wait_until(lambda: self.health().get("status") == "degraded")
        self.wait_until(lambda: "rank 0 was silent, and is evicted" in self.said())
        for name in NAMES:
            self.see(name=name)
        self.ranks[0].send_signal(signal.SIGCONT)
        self.wait_until(lambda: self.health().get("status") == "ok")
        self.see_all()
        self.assertEqual(self.stop()["lost_ranks"], [])

    def test_health_shows_a_writer_that_hangs_and_the_dashboard_goes_on(self):
        self.configure(listen=f"{self.host}:0", evict=6)
        for rank in range(RANKS):
            self.start(rank)
        self.see_all()
        self.assertNotIn("starts without", self.said())
        self.ranks[0].send_signal(signal.SIGSTOP)
        health = self.wait_until(lambda: self.health(timeout=0.5).get("ranks_ok") == 2 and self.said())
        self.assertNotIn("is evicted", health)
        self.wait_until(lambda: self.said().count("the dashboard is at") == 2)
        self.wait_until(lambda: self.health().get("cameras_ok") == len(NAMES))
        self.ranks[0].send_signal(signal.SIGCONT)
        self.wait_until(lambda: self.health().get("status") == "ok")
        self.stop()
        rounds = [line["round"] for line in whole_lines(self.decisions)]
        self.assertEqual(rounds, sorted(rounds))

    def test_a_rank_that_has_just_joined_writes_the_round_that_seated_it(self):
        """At 2 frames a second, the writer is killed before the next round lets it write that one."""
        self.url = self.enterContext(Camera(plays(self.clip("b.y4m", 96, 64, 40, squares=1), rate=2))).url
        self.configure(revisit=1)
        for rank in range(RANKS):
            self.start(rank)
        self.see_all()
        for rank in 1, 2:
            self.end(rank, signal.SIGKILL)
        self.wait_until(lambda: "rank 1 died" in self.said() and "rank 2 died" in self.said())
        self.see_all()
        self.start(1)
        self.wait_until(lambda: "rank 1 has joined" in self.said())
        time.sleep(0.1)  # for its welcome
        self.end(0, signal.SIGKILL)
        self.start(2)
        self.see_all()
        chosen = self.stop()["focus"]["chosen"]
        if self.said().count("a was added") == 1:  # or the welcome was too slow, and the service began afresh
            self.assertEqual(len(whole_lines(self.decisions)), chosen)

    def test_every_rank_is_upgraded_in_turn_and_no_tile_is_lost(self):
        self.configure(evict=15)
        for rank in range(RANKS):
            self.start(rank)
        self.see_all()
        began = time.monotonic()
        time.sleep(2)  # which no rank's last stay covers
        for rank in range(RANKS):
            self.assertEqual(self.end(rank, signal.SIGUSR2), 0, self.said())
            self.start(rank)
            self.see_all()
        self.configure(("a", "d"), evict=15)
        self.see_all(("a", "d"))
        served = time.monotonic() - began
        summary = self.stop()
        self.assertEqual(summary["focus"]["lost"], 0)
        self.assertGreater(summary["seconds"], served - 1.5)
        decided = {line["frame"] for line in whole_lines(self.decisions) if line["name"] == "a"}
        counted = next(source["frames"] for source in summary["sources"] if source["name"] == "a")
        self.assertGreaterEqual(summary["frames"], counted)
        self.assertGreater(counted, len(decided) / 2)

    def test_a_rank_with_a_detector_returns_only_with_the_same_settings(self):
        self.configure(detector=BUILD / "lib" / "detector_bright.so", detections="found.jsonl", passes=3)
        for rank in range(RANKS):
            self.start(rank)
        self.see_all()
        self.end(0, signal.SIGKILL)
        self.start(0, "serve", self.config, "--confidence", "0.5")
        self.assertEqual(self.end(0), 2, self.said())
        self.assertIn("the ranks differ in --confidence", self.said())
        self.start(0, "serve", self.config, "--passes", "2")
        self.assertEqual(self.end(0), 2, self.said())
        self.assertRegex(self.said(), "4 times --focus, .* --passes")
        self.assertNotIn("moves to rank 0", self.said())
        self.start(0)
        self.see_all()
        self.ranks[1].send_signal(signal.SIGSTOP)
        self.wait_until(lambda: "rank 1 was silent" in self.said())
        self.ranks[1].send_signal(signal.SIGCONT)
        self.see(rank=1)
        for name in NAMES:
            self.see("found.jsonl", name=name)
        self.stop()
        found = [
            (line["name"], line["frame"], line["id"]) for line in whole_lines(self.folder / "found.jsonl")
        ]
        self.assertEqual(len(found), len(set(found)))

    def test_a_run_evicts_if_it_is_asked_to_and_takes_no_rank_back(self):
        words = "run", "--config", self.config, "--live"
        for rank in range(RANKS):
            self.start(rank, *words)
        self.see_all()
        self.ranks[2].send_signal(signal.SIGSTOP)
        self.wait_until(lambda: "c moves to rank" in self.said())
        self.see(name="c")
        self.assertEqual(self.end(2, signal.SIGCONT), 1)
        self.start(2, *words)
        self.assertEqual(self.end(2), 1)
        self.assertIn("only a service takes a rank back", self.said())
        self.see_all()
        self.assertEqual(self.stop()["lost_ranks"], [2])


main()
