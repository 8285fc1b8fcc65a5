"""A service's outputs, while cameras come and go and a disk is full."""

import json

from detecting import BRIGHT
from listening import NAME, ServeCase, first
from support import command, main
from watching import Page


def has_played(name, frames):
    return lambda now: sum(now.values_of("source_frames_total", name=name)) > frames


class Service(ServeCase):
    def test_every_output_follows_the_cameras_and_no_counter_falls(self):
        every, counters = self.cameras("gate", "yard", NAME)[1], {}
        options = {"detector": str(BRIGHT), "report": str(self.report), "summary": str(self.summary)}

        def keep(*names):
            return self.configure({name: every[name] for name in names}, **options)

        self.launch(command("serve", keep()))
        events = self.events()
        self.assertEqual(json.loads(self.get("/api/summary"))["sources"], [])
        keep("gate", "yard")
        appeared = first(events, event="appeared", name="yard")
        before = self.follow(counters, has_played("yard", 10)).one("source_frames_total", name="yard")
        self.wait_for(lambda: '{"source":1,' in self.get("/api/dashboard?first=0&last=9&side=80"))

        keep("gate", NAME)
        first(events, event="left", name="yard", id=appeared["id"])
        first(events, event="camera", name="yard", health="removed")
        now = self.follow(counters, lambda now: has_played(NAME, 0)(now) and now.one("sources") == 2)
        self.assertEqual(now.values_of("source_frames_total", name="yard"), [])
        self.assertGreaterEqual(now.one("frames_total"), before + sum(now.values_of("source_frames_total")))
        self.assertNotIn('{"source":1,', self.get("/api/dashboard"))

        keep("yard", NAME)
        self.follow(counters, lambda now: has_played("yard", before + 15)(now) and now.one("sources") == 2)
        self.job.terminate()
        self.assertEqual(self.job.wait(), 0, self.log.read_text())
        summary = json.loads(self.summary.read_text())
        self.assertEqual([source["name"] for source in summary["sources"]], ["yard", NAME])
        self.assertGreaterEqual(summary["frames"], counters["mailfab_frames_total", frozenset()])
        self.assert_figures_match(Page(self.report).figures, summary)

    def test_a_full_disk_costs_lines_and_not_the_service(self):
        folder = self.folder / "metrics"
        folder.mkdir()
        self.decisions.symlink_to("/dev/full")
        options = {
            "decisions": str(self.decisions),
            "metrics": str(folder / "m.prom"),
            "summary": str(self.summary),
        }
        self.launch(command("serve", self.configure(self.cameras("gate")[1], tile=32, **options)))
        folder.rename(self.folder / "away")
        self.follow({}, lambda now: now.one("output_lost_lines_total", output="decisions") > 20)
        self.wait_for(lambda: "m.prom" in self.log.read_text())
        self.assertEqual(self.log.read_text().count("No space left on device"), 1)
        self.assertIn("lines could not be written", self.get("/"))

        folder.mkdir()
        (self.folder / "torn").write_text('{"round":0,"sou')
        (self.folder / "torn").rename(self.decisions)
        self.wait_for(lambda: self.log.read_text().count("is being written again") == 2)
        self.job.terminate()
        self.assertEqual(self.job.wait(), 0, self.log.read_text())
        summary = json.loads(self.summary.read_text())
        lines = [json.loads(line) for line in self.decisions.read_text().splitlines()]
        self.assertEqual(len(lines) + summary["lost_lines"]["decisions"], summary["focus"]["chosen"])


main()
