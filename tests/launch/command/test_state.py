"""--state: what a camera has learnt outlasts the process, and a file that cannot be used costs only that."""

import json

from cameras import Camera, header, needs_ffmpeg, plays
from serving import Service, require_yaml
from support import BACKEND, BUILD, Case, mailfab, main

ANALYSER = BUILD / "lib" / "analyser_bright.so"
LIGHTS = BUILD / "lib" / "detector_lights.so"


def write(clip, frames):
    clip.path.write_bytes(header(clip, 25) + b"".join(b"FRAME\n" + frame for frame in frames))


def choices(decisions, first=0):
    keys = "source", "x", "y", "score"
    return [(line["frame"] - first, *map(line.get, keys)) for line in decisions if line["frame"] >= first]


class State(Case):
    def setUp(self):
        super().setUp()
        self.state = self.folder / "state"
        self.gate = self.clip("gate.y4m", 160, 96, 80)
        self.yard = self.clip("yard.y4m", 96, 128, 80, seed=2)
        self.config = self.folder / "site.yaml"

    def play_named(self, *words, cameras=None, **options):
        cameras = cameras or {"gate": "gate.y4m", "../yard": "yard.y4m"}
        self.config.write_text(json.dumps({"tile": 16, "state": "state/", "cameras": cameras}))
        return self.play("--config", self.config, *words, **options)

    def noise(self):
        """It moves, and shows nothing bright."""
        clip = self.clip("noise.y4m", 96, 64, 80)
        clip.frames = [frame.replace(b"\xf0", b"\xa8") for frame in clip.frames]
        write(clip, clip.frames)
        return clip

    def test_a_restart_chooses_as_one_long_run_does(self):
        expected = choices(self.play("--tile", 16, self.gate, self.yard)[0], 50)
        self.play_named("--frames", 50)
        for clip in self.gate, self.yard:
            write(clip, clip.frames[50:])
        self.assertNotEqual(choices(self.play("--tile", 16, self.gate, self.yard)[0]), expected)
        self.assertEqual(choices(self.play_named(ranks=2)[0]), expected)
        self.assertNotIn("warning", self.done.stderr)
        self.assertEqual(len(list(self.state.iterdir())), 3)

    def test_trust_goes_by_name(self):
        self.noise()
        cameras = {"gate": "gate.y4m", "noise": "noise.y4m"}

        def trust(*words, **options):
            _, summary = self.play_named("--analyser", ANALYSER, *words, **options)
            return {source["name"]: source["trust"] for source in summary["sources"]}, summary["observers"]

        learnt = trust(cameras=cameras)
        self.assertLess(learnt[0]["noise"], learnt[0]["gate"] / 2)
        self.assertEqual(
            trust("--focus", 0, "--frames", 1, cameras=dict(reversed(cameras.items())), ranks=2), learnt
        )

    def test_a_file_that_cannot_be_used_means_a_fresh_start_for_its_camera(self):
        self.play_named("--frames", 50)
        (file,) = self.state.glob("gate-*.state")
        good = file.read_bytes()
        fresh = [each for each in choices(self.play("--tile", 16, "--focus", 999, self.gate)[0])]
        for bad, cause in (
            (b"", "it is damaged"),
            (good[:-1], "it is damaged"),
            (good[:999] + bytes([good[999] ^ 1]) + good[1000:], "it is damaged"),
            (good[:8] + b"\2" + good[9:], "version 2"),
        ):
            file.write_bytes(bad)
            decisions, _ = self.play_named("--focus", 999)
            self.assertEqual([each for each in choices(decisions) if each[1] == 0], fresh)
            self.assertRegex(self.done.stderr, f"warning: gate: a fresh start, since .*gate-.* {cause}")
            self.assertEqual(self.done.stderr.count("warning"), 1)

    def test_a_camera_that_has_changed_starts_afresh(self):
        (self.folder / "mask.y4m").write_bytes(b"YUV4MPEG2 W2 H1 Cmono\nFRAME\n\0\xff")
        self.play_named("--frames", 5)
        self.clip("gate.y4m", 128, 96, 10)
        for words, camera, cause in (
            ((), "gate.y4m", "size has changed from 160x96 to 128x96"),
            ((), "yard.y4m", "url has changed"),
            ((), {"url": "yard.y4m", "mask": "mask.y4m"}, "mask"),
            (("--detector", LIGHTS), {"url": "yard.y4m", "mask": "mask.y4m"}, "without a detector"),
        ):
            for warnings in 1, 0:
                self.play_named("--frames", 5, *words, cameras={"gate": camera})
                self.assertEqual(self.done.stderr.count("gate: a fresh start"), warnings, self.done.stderr)
                self.assertEqual(cause in self.done.stderr, warnings == 1, self.done.stderr)

    def test_a_folder_that_cannot_be_had_is_refused(self):
        for folder in self.gate.path, self.folder / "no/such":
            self.assert_refused(mailfab("run", "--backend", BACKEND, "--state", folder), 2, "--state")

    @needs_ffmpeg
    def test_a_folder_that_is_taken_away_is_made_again(self):
        with (
            Camera(plays(self.gate)) as gate,
            Service(self.folder, {"gate": gate.url}, state="state/") as service,
        ):
            service.see("gate")
            self.state.rename(self.folder / "old")
            service.wait_until(lambda: list(self.state.glob("gate-*.state")))

    @needs_ffmpeg
    def test_a_service_that_is_killed_remembers(self):
        with Camera(plays(self.noise(), rate=200)) as noise:
            keys = {"tile": 16, "state": "state", "analyser": ANALYSER}
            with Service(self.folder, {"noise": noise.url}, **keys) as service:
                service.wait_until(lambda: 0 < (service.metric("source_trust", "noise") or 0) < 0.3)
                for _ in range(2):  # the first may have been taken before
                    saved = {file: file.stat().st_mtime_ns for file in self.state.glob("noise-*.state")}
                    service.wait_until(
                        lambda saved=saved: any(
                            file.stat().st_mtime_ns != saved.get(file)
                            for file in self.state.glob("noise-*.state")
                        )
                    )
                service.kill()
            keys |= {"analyser": "edges", "summary": self.summary}  # which moves no trust
            with Service(self.folder, {"noise": noise.url.replace("hunter2", "new")}, **keys) as service:
                service.see("noise")
        self.assertLess(json.loads(self.summary.read_text())["sources"][0]["trust"], 0.5)
        self.assertNotIn("fresh start", service.said())


if __name__ == "__main__":
    require_yaml()
    main()
