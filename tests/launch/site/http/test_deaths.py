"""The server, when a rank is stopped or killed."""

import json
import os
import signal

from listening import ServeCase, first
from signalled import has_ulfm
from support import MAILFAB, RANKS, main, skip

if not has_ulfm():
    skip("this MPI has no ULFM; Open MPI 5 does")


class Deaths(ServeCase):
    def start_ranks(self, *words):
        note_pid = (
            "sh",
            "-c",
            'echo $$ >"$0/pid.${MAILFAB_RANK:-$OMPI_COMM_WORLD_RANK}" && exec "$@"',
            self.folder,
        )
        self.launch([RANKS, "3", "--with-ft", "ulfm", *note_pid, MAILFAB, *words])

    def signal_rank(self, rank, number):
        os.kill(int((self.folder / f"pid.{rank}").read_text()), number)

    def kill_the_writer(self):
        self.signal_rank(0, signal.SIGKILL)
        self.wait_for(lambda: self.log.read_text().count(f"the dashboard is at {self.url}") == 2)

    def test_a_rank_that_is_stopped_is_silent_and_the_next_writer_takes_the_port(self):
        self.start_ranks("run", "--config", self.configure(self.cameras("a", "b", "c")[1], live=True))
        events = self.events()
        self.await_json("/api/summary", lambda now: all(source["frames"] for source in now["sources"]))
        self.signal_rank(2, signal.SIGSTOP)
        try:
            first(events, event="rank", rank=2, health="silent")
        finally:
            self.signal_rank(2, signal.SIGCONT)
        first(events, event="rank", rank=2, health="ok", was="silent")
        self.kill_the_writer()
        before = self.await_json("/api/summary", lambda now: now["lost_ranks"] == [0])
        self.assertEqual(before["sources"][0]["health"], "lost")
        self.await_json(
            "/api/summary", lambda now: now["sources"][2]["frames"] > before["sources"][2]["frames"]
        )
        first(self.events(**{"Last-Event-ID": "0"}), event="rank", rank=0, health="lost")
        self.wait_for(lambda: '"source":2' in self.get("/api/dashboard?first=2&last=2&side=80"))

    def test_a_services_counts_and_lines_go_on_after_the_writer(self):
        def plays(name, least):
            return lambda now: sum(now.values_of("source_frames_total", name=name)) > least

        counters = {}
        cameras = self.cameras("a", "b", "c")[1]
        self.start_ranks("serve", self.configure(cameras, tile=32, decisions=str(self.decisions)))
        for name in cameras:
            before = self.follow(counters, plays(name, 20))
        self.kill_the_writer()
        for name in cameras:
            self.follow(counters, plays(name, before.one("source_frames_total", name=name) + 30))
        chosen = counters["mailfab_tiles_chosen_total", frozenset()]
        self.wait_for(lambda: self.decisions.read_text().count("\n") >= chosen)
        lines = [json.loads(line) for line in self.decisions.read_text().split("\n")[:-1]]
        tiles = [(line["round"], line["source"], line["x"], line["y"]) for line in lines]
        self.assertEqual(len(tiles), len(set(tiles)))


main()
