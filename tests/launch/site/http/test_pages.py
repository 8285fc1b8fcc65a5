"""What the server shows of a job on several ranks."""

import base64
import json
import time

from detecting import BRIGHT
from listening import HEIGHT, NAME, WIDTH, ServeCase, first
from support import main
from watching import PATIENCE_S


class Pages(ServeCase):
    def await_shot(self, source, condition):
        deadline, serial = time.monotonic() + PATIENCE_S, 0
        while True:
            answer = self.request(f"/api/dashboard?after={serial}&first={source}&last={source}&side=160")
            serial = answer.headers["Serial"]
            for post in map(json.loads, answer.read().splitlines()):
                self.assertEqual(post.get("source", source), source)
                if "source" in post and condition(post):
                    return post
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.05)

    def test_figures_cover_every_rank_and_lines_have_names_and_times(self):
        started = time.time()
        pipes, cameras = self.cameras("gate", NAME)
        self.listen(cameras, ranks=2, tile=32, decisions=str(self.decisions), summary=str(self.summary))
        live = self.await_json(
            "/api/summary", lambda now: all(each["chosen"] and each["frames"] for each in now["sources"])
        )
        self.assertEqual([source["name"] for source in live["sources"]], ["gate", NAME])
        self.assertGreater(live["per_rank"][1]["mailboxes"]["peripheral"]["pushed"], 0)
        metrics = self.scrape()
        self.assertGreaterEqual(metrics.one("source_frames_total", name=NAME), live["sources"][1]["frames"])
        self.assertEqual((metrics.one("running"), metrics.values_of("rank_up")), (1, [1, 1]))
        health = self.await_json("/healthz", lambda now: now["status"] == "ok")
        self.assertEqual(health, {"status": "ok", "cameras": 2, "cameras_ok": 2, "ranks": 2, "ranks_ok": 2})
        self.assertNotIn("<img", self.get("/"))

        shot = self.await_shot(1, lambda shot: shot["regions"])
        self.assertEqual((shot["width"], shot["height"]), (WIDTH, HEIGHT))
        self.assertTrue(base64.b64decode(shot.get("jpeg", "/9g="), validate=True).startswith(b"\xff\xd8"))
        self.finish(pipes)
        decisions, final = self.outputs()
        self.assertEqual(live.keys(), final.keys())
        chosen = [line for line in decisions if (line["round"], line["source"]) == (shot["round"], 1)]
        self.assertEqual(
            shot["regions"], [[line[key] for key in ("x", "y", "w", "h", "rank")] for line in chosen]
        )
        self.assertEqual({(line["source"], line["name"]) for line in decisions}, {(0, "gate"), (1, NAME)})
        self.assertTrue(all(started < line["time"] < time.time() for line in decisions))

    def test_events_tell_of_objects_and_health_and_can_be_resumed(self):
        (gate, camera), cameras = self.cameras("gate", NAME)
        camera.shows = False
        self.listen(cameras, ranks=2, detector=str(BRIGHT))
        events = self.events()
        camera.shows = True
        appeared = first(events, event="appeared", name=NAME, source=1, label="person")
        self.assertAlmostEqual(appeared["y"] + appeared["h"] / 2, 55, delta=16)
        _, top, _, height, _, name = self.await_shot(1, lambda shot: shot["objects"])["objects"][0]
        self.assertTrue(top < 55 < top + height and name.startswith("person "), name)
        camera.shows = False
        left = first(events, event="left", name=NAME, id=appeared["id"])
        self.assertGreaterEqual(left["frame"], appeared["frame"])
        self.assertEqual(first(self.events(**{"Last-Event-ID": str(left["serial"] - 1)})), left)

        self.await_json("/healthz", lambda now: now["status"] == "ok")
        camera.flows.clear()
        first(events, event="camera", name=NAME, health="stalled", was="ok")
        self.await_json("/healthz", lambda now: now["status"] == "degraded" and now["cameras_ok"] == 1)
        camera.flows.set()
        first(events, event="camera", name=NAME, health="ok", was="stalled")
        self.finish([gate, camera])
        self.assertEqual(
            {event["name"] for event in events if event.get("health") == "ended"}, {"gate", NAME}
        )


main()
