"""`mailfab serve`: cameras that come, go and change, and a file that is edited while it runs."""

import collections
import json
import os
import signal
import threading
import time
import unittest

from cameras import Camera, RtspCamera, needs_encoders, plays, refuses, require_ffmpeg, streams_h264
from serving import STEADY_RATE, Service, require_yaml, whole_lines
from support import BUILD, Case, mailfab, main

SMALL_TILES = 24  # with this revisit each frame has a line, whatever its score
LIGHTS = BUILD / "lib" / "detector_lights.so"
BRIGHT = BUILD / "lib" / "detector_bright.so"


def right_of(x):
    return lambda line: line["x"] + line["w"] > x


def when(event, then, otherwise=refuses):
    return lambda camera, peer: (then if event.is_set() else otherwise)(camera, peer)


class Serve(Case):
    def setUp(self):
        super().setUp()
        self.small = self.clip("small.y4m", 96, 64, 60)
        self.large = self.clip("large.y4m", 320, 128, 60, squares=6, seed=2)

    def camera(self, *script):
        return self.enterContext(Camera(*script))

    def serve(self, cameras, **keys):
        return Service(self.folder, cameras, **{"tile": 16, "summary": self.summary} | keys)

    def sources(self):
        return {source["name"]: source for source in json.loads(self.summary.read_text())["sources"]}

    def come_and_go(self, ranks, **keys):
        steady = [self.camera(plays(self.small, rate=STEADY_RATE)) for _ in range(ranks)]
        kept = {f"steady{number}": camera.url for number, camera in enumerate(steady)}
        first, second = self.camera(plays(self.small)), self.camera(plays(self.large))
        with self.serve(kept, ranks=ranks, focus=200, **keys) as service:
            for name in kept:
                service.see(name)
            service.save(kept | {"gate": first.url})
            service.see("gate")
            service.save(kept | {"gate": second.url, "yard": first.url})
            service.see("gate", right_of(self.small.width + 20))
            service.see("yard")
            service.save(kept | {"yard": first.url})
            service.hear("gate was removed")
            for _ in range(2):  # its last lines are written a little after the message
                service.see("steady0")
            counted = len(service.lines("gate"))
            service.save(kept | {"gate": first.url})
            service.hear("yard was removed")
            service.see("gate")
        gate = service.lines("gate")
        self.assertEqual([line["frame"] for line in gate], sorted(line["frame"] for line in gate))
        self.assertEqual(len({line["source"] for line in gate}), 1)
        of_small_frames = gate[counted:] + service.lines("yard")
        self.assertEqual(list(filter(right_of(self.small.width + 1), of_small_frames)), [])
        sources = self.sources()
        self.assertEqual(set(sources), {*kept, "gate"})
        self.assertEqual({sources[name]["source"] % ranks for name in kept}, set(range(ranks)))
        for name, camera in zip(kept, steady, strict=True):
            frames = sorted({line["frame"] for line in service.lines(name)})
            if "detector" not in keys:  # which need not look at every frame
                self.assertEqual(frames, list(range(frames[0], frames[-1] + 1)))
            self.assertEqual((camera.connections, sources[name]["dropped"]), (1, 0))
        self.assertNotIn("hunter2", service.said())

    def test_cameras_come_and_go_alone(self):
        self.come_and_go(1, revisit=SMALL_TILES, verify=True, report="page.html")
        self.assertIn("steady0", (self.folder / "page.html").read_text())

    def test_cameras_come_and_go_on_three_ranks(self):
        self.come_and_go(3, revisit=SMALL_TILES, verify=True, crop="32x32")

    def test_cameras_come_and_go_with_a_detector(self):
        self.come_and_go(2, detector=LIGHTS, passes=4, detections="found.jsonl", report="page.html")
        found = whole_lines(self.folder / "found.jsonl")
        self.assertEqual({line["name"] for line in found}, {"steady0", "steady1", "gate", "yard"})
        self.assertTrue(any(line["name"] == "gate" and line["x"] > self.small.width for line in found))

    def test_it_outlasts_any_outage_and_a_late_camera_keeps_its_size(self):
        awake = threading.Event()
        late = self.camera(when(awake, plays(self.large)))
        with self.serve({}, env={"MAILFAB_TIMEOUT": "2"}) as service:
            service.save({"late": late.url, "file": "later.y4m"})
            service.hear("late: the server refused")
            service.hear("later.y4m: cannot open it")
            service.wait_until(lambda: late.connections > 4)  # which takes longer than the timeout
            self.assertEqual(service.metric("source_health", "late", '"down"'), 1)
            self.small.path.rename(self.folder / "later.y4m")
            service.wait_until(lambda: service.metric("source_health", "file", '"ended"'))
            awake.set()
            service.see("late", right_of(self.small.width + 20))
        self.assertEqual(service.said().count("it is down"), 2)
        sources = self.sources()
        self.assertEqual((sources["late"]["width"], sources["late"]["height"]), (320, 128))
        self.assertEqual((sources["file"]["frames"], sources["file"]["health"]), (60, "ended"))

    def test_a_camera_that_comes_back_larger_keeps_its_pixels(self):
        camera = self.camera(plays(self.small, 20), plays(self.large))
        dump = self.folder / "dump"
        dump.mkdir()
        analyser = BUILD / "lib" / "analyser_dump.so"
        with self.serve(
            {"gate": camera.url}, focus=2, analyser=analyser, env={"TILE_DUMP": f"{dump}/t"}
        ) as service:
            line = service.see("gate", right_of(self.small.width + 20))
        self.assertEqual(camera.connections, 2)
        wanted = [line[key] for key in ("source", "frame", "x", "y", "w", "h")]
        with next(dump.iterdir()).open("rb") as file:
            while (words := [*map(int, file.readline().split())])[:6] != wanted:
                file.read(words[6] * words[7] * words[8])
            red = file.read(line["w"] * line["h"])
        own = b"".join(self.large.cut((line["frame"] - 20) % 60, *wanted[2:]))
        self.assertEqual([value > 200 for value in red], [value > 200 for value in own])

    @needs_encoders
    def test_a_stream_that_changes_its_size_is_not_connected_again(self):
        with (
            RtspCamera(streams_h264(self.small, then=self.large)) as camera,
            self.serve({"gate": camera.url}) as service,
        ):
            service.see("gate", right_of(self.small.width + 20))
        self.assertEqual((camera.connections, self.sources()["gate"]["width"]), (1, 320))

    def test_settings_change_without_a_new_connection(self):
        camera = self.camera(plays(self.large))

        def last_frames():
            counts = collections.Counter(line["frame"] for line in service.lines("gate"))
            return dict(sorted(counts.items())[-6:-1])

        with self.serve({"gate": camera.url}, focus=8) as service:
            service.wait_until(lambda: 8 in last_frames().values())
            service.save({"gate": {"url": camera.url, "cap": 2, "rate": 5}})
            service.hear("gate was changed")
            service.wait_until(
                lambda: set((last := last_frames()).values()) == {2} and max(last) - min(last) > 20
            )
            self.assertEqual(camera.connections, 1)

    def test_a_new_mask_is_read_on_a_signal(self):
        def paint(row):
            (self.folder / "mask.y4m").write_bytes(b"YUV4MPEG2 W2 H1 Cmono\nFRAME\n" + row)

        paint(b"\xff\0")
        with self.serve({"gate": {"url": self.camera(plays(self.large)).url, "mask": "mask.y4m"}}) as service:
            service.see("gate")
            self.assertFalse(any(map(right_of(160), service.lines("gate"))))
            paint(b"\0\xff")
            os.kill(service.pids[0], signal.SIGHUP)
            start = service.see("gate", right_of(160))["frame"]
            service.see("gate")
        self.assertGreaterEqual(
            min(line["x"] for line in service.lines("gate") if line["frame"] >= start), 160
        )

    def test_a_bad_file_leaves_the_set_up_alone(self):
        camera = self.camera(plays(self.small))
        gate = {"gate": camera.url}
        with self.serve(gate, ranks=2, detector=LIGHTS) as service:
            line = service.text_of({}).count("\n") + 1
            os.mkfifo(self.folder / "pipe")
            for text, cause in (
                (
                    service.text_of({"yard": {"urll": "a"}}),
                    f"site.yaml:{line}: unknown key urll; the nearest is url",
                ),
                (service.text_of({}, tile=32), "a change of tile needs a restart"),
                ("cameras: {}\n", "away needs a restart"),
                ("", "the key cameras is missing"),
                (
                    service.text_of({"yard": {"url": "a", "mask": "site.prom"}}),
                    f"site.yaml:{line}: yard: the mask",
                ),
                (service.text_of({"yard": {"url": "a", "mask": "pipe"}}), "pipe is not an ordinary file"),
                (
                    service.text_of({"yard": {"url": "a", "classes": ["cat"]}}),
                    "none of the detector's 1 classes",
                ),
            ):
                service.save(text)
                service.hear(cause)
            service.config.unlink()
            service.hear("site.yaml: No such file")
            service.see("gate")
            service.save(gate | {"yard": camera.url})
            service.see("yard")
        self.assertEqual(service.said().count("the running set-up is kept"), 8)
        self.assertEqual(camera.connections, 2)
        self.assertNotIn("removed", service.said())

    def test_a_file_that_is_half_written_is_not_read(self):
        gate = {"gate": self.camera(plays(self.small)).url}
        with self.serve(gate) as service, service.config.open("w") as file:
            first, _, rest = service.text_of(gate | {"yard": self.small.path}).partition("cameras:")
            print(first + "cameras:", end="", file=file, flush=True)
            time.sleep(1.5)
            print(rest, end="", file=file)
            file.close()
            service.hear("yard was added")
        self.assertNotIn("removed", service.said())

    def test_signals_open_the_outputs_again_and_a_restart_appends(self):
        gate = {"gate": self.camera(plays(self.small)).url}
        tiles = self.folder / "tiles.jsonl"
        with self.serve(gate, ranks=2) as service:
            for pid, number in (service.pids[1], signal.SIGHUP), (service.pids[0], signal.SIGUSR1):
                service.see("gate")
                tiles.rename(self.folder / "old.jsonl")
                os.kill(pid, number)
            service.see("gate")
        before = tiles.read_bytes()
        with self.serve(gate) as service:
            service.see("gate")
        self.assertTrue(tiles.read_bytes().startswith(before))

    def test_a_cameras_classes_are_its_own(self):
        camera = self.camera(plays(self.large))
        cameras = {
            name: {"url": camera.url, "classes": [number]} for number, name in enumerate(("one", "other"))
        }
        keys = {"detector": BRIGHT, "passes": 4, "detections": "found.jsonl"}
        with self.serve(cameras | {"all": camera.url}, **keys) as service:
            kind = service.see("all", file="found.jsonl")["class"]
            sees, blind = ("other", "one") if kind else ("one", "other")
            service.see(sees, file="found.jsonl")
            service.see(blind)
            self.assertNotIn(kind, {line["class"] for line in service.lines(blind, "found.jsonl")})
            service.save(cameras | {blind: camera.url})
            service.see(blind, lambda line: line["class"] == kind, "found.jsonl")

    @unittest.skipIf("no ZeroMQ" in mailfab("info", "--backend", "cpu").stdout, "this build has no ZeroMQ")
    def test_the_cameras_of_a_rank_that_dies_move(self):
        camera = self.camera(plays(self.small))
        cameras = dict.fromkeys(("a", "b", "c"), camera.url)
        with self.serve(
            cameras, ranks=3, env={"MAILFAB_TEST_GROUP": "peers"}, flags=("--with-ft", "ulfm")
        ) as service:
            self.assertEqual(service.see("a")["source"], 0)
            os.kill(service.pids[0], signal.SIGKILL)
            service.hear("a moves to rank 1")
            service.wait_until(lambda: camera.connections == 4)
            self.assertEqual(service.see("a")["source"], 0)
            service.save(cameras | {"d": camera.url})
            service.see("d")
        self.assertEqual(set(self.sources()), {"a", "b", "c", "d"})

    def test_what_a_service_refuses(self):
        config = self.folder / "site.yaml"
        for text, cause in (
            ("cameras: {}\nframes: 9\n", "site.yaml:2: --frames is for a run that ends"),
            ("cameras: {}\noverlay: a.y4m\n", "site.yaml:2: --overlay"),
            ("cameras:\n  gate: '-'\n", "site.yaml:2: gate: a service reads"),
            ("cameras:\n" + "".join(f"  c{n}: a.y4m\n" for n in range(1025)), "the most is 1024"),
        ):
            config.write_text(text)
            self.assert_refused(mailfab("serve", "--check", config), 2, cause)
            self.assert_refused(mailfab("serve", config), 2, cause)
        self.assert_refused(mailfab("serve"), 2, "one config file")
        config.write_text("cameras: {gate: 'rtsp://127.0.0.1:1/a'}\n")
        self.assertEqual(mailfab("serve", "--check", config).stdout, "no mistake was found\nsources: 1\n")


if __name__ == "__main__":
    require_yaml()
    require_ffmpeg(with_encoders=False)
    main()
