"""Config files: what their keys mean, how they may be saved, and what a mistake is told."""

import base64
import collections
import json
import urllib.parse

from cameras import Camera, needs_ffmpeg, plays
from serving import require_yaml
from support import BACKEND, Case, mailfab, main, tiles

PASSWORD = "p@ss:w/rd?#&%41 +'\"é,${X}"


class Watchful(Camera):
    """Keeps each request."""

    def greet(self, peer):
        self.request = b""
        with peer.makefile("rb") as lines:
            while line := lines.readline().strip():
                self.request += line + b"\n"


class Config(Case):
    def setUp(self):
        super().setUp()
        self.config = self.folder / "site.yaml"
        self.gate = self.clip("gate.y4m", 160, 96, 30)
        self.yard = self.clip("yard.y4m", 96, 128, 20, seed=2)

    def play_config(self, text, *words, **options):
        self.config.write_bytes(text if isinstance(text, bytes) else text.encode())
        return self.play("--config", self.config, *words, **options)

    def refuse(self, text, line, *causes, **options):
        self.config.write_bytes(text if isinstance(text, bytes) else text.encode())
        done = mailfab("run", "--check", "--config", self.config, **options)
        self.assert_refused(done, 2, f"site.yaml:{line}: ", *causes)
        return done.stderr

    def test_keys_mean_what_the_options_do_and_paths_start_at_the_file(self):
        words = ("--tile", 16, "--focus", 5, "--weights", "1,2,2,0", "--pin", 2, "--verify")
        expected, _ = self.play(*words, self.gate, self.yard)
        self.assertNotIn("name", expected[0])
        text = "tile: 16\nfocus: 5\nweights: [1, 2, 2, 0]\npin: 2\nverify: yes\nmetrics: site.prom\n"
        text += "cameras:\n  gate: {url: gate.y4m}\n  yard <b>: yard.y4m\n"
        for ranks in 1, 2:
            decisions, summary = self.play_config(text, cwd="/", ranks=ranks)
            self.assertEqual(tiles(decisions), tiles(expected))
            self.assertEqual(
                {(line["source"], line["name"]) for line in decisions}, {(0, "gate"), (1, "yard <b>")}
            )
            self.assertEqual([source["name"] for source in summary["sources"]], ["gate", "yard <b>"])
        self.assertIn('name="gate"', (self.folder / "site.prom").read_text())

    def test_the_command_line_prevails(self):
        text = "tile: 16\ncap: 1\nframes: 5\ncameras: {gate: gate.y4m}\n"
        expected, _ = self.play("--tile", 16, "--frames", 9, self.gate)
        self.assertEqual(tiles(self.play_config(text, "--cap", 0, "--frames", 9)[0]), tiles(expected))

    def test_a_file_reads_the_same_however_it_is_saved(self):
        text = "# a site\nfocus: 3\ncameras:\n  tør: &first\n    url: gate.y4m\n  007: *first\n"
        expected = tiles(self.play_config(text)[0])
        for saved in (
            text.replace("\n", "\r\n").encode("utf-8-sig"),
            text.encode("utf-16"),
            f"---\n{text}...\n".encode(),
            json.dumps({"focus": 3, "cameras": {"tør": "gate.y4m", "007": {"url": "gate.y4m"}}}).encode(),
        ):
            decisions, summary = self.play_config(saved)
            self.assertEqual(tiles(decisions), expected)
            self.assertEqual([source["name"] for source in summary["sources"]], ["tør", "007"])

    def test_a_camera_has_its_own_mask_and_rate(self):
        rows = (b"\0" * 80 + b"\xff" * 80) * 96
        (self.folder / "right.y4m").write_bytes(b"YUV4MPEG2 W160 H96 Cmono\nFRAME\n" + rows)
        text = "tile: 16\ncameras:\n  all: gate.y4m\n  part: {url: gate.y4m, mask: right.y4m, rate: 5}\n"
        decisions, summary = self.play_config(text)
        part = [line for line in decisions if line["name"] == "part"]
        self.assertEqual([source["frames"] for source in summary["sources"]], [30, 6])
        empty = {10, 15}  # no square is in the right half then, though one has just left it
        self.assertEqual({line["frame"] for line in part} - empty, {5, 20, 25})
        self.assertGreaterEqual(min(line["x"] for line in part), 80)
        self.assertLess(min(line["x"] for line in decisions), 80)

    def test_a_camera_has_its_own_cap_and_floor(self):
        def counts(**keys):
            cameras = {"gate": {"url": "gate.y4m"} | keys, "a": "gate.y4m", "b": "gate.y4m"}
            decisions, _ = self.play_config(json.dumps({"tile": 16, "focus": 6, "cameras": cameras}), ranks=2)
            return set(
                collections.Counter(line["frame"] for line in decisions if line["name"] == "gate").values()
            )

        self.assertLessEqual(counts(), {2, 3})
        self.assertEqual(counts(cap=1), {1})
        self.assertEqual(counts(floor=5), {5})

    def test_a_mistake_gets_its_line_and_its_cause(self):
        gate = "cameras:\n  gate:\n    url: gate.y4m\n"
        for text, line, *causes in (
            (gate + "foucs: 3\n", 4, "unknown key foucs; the nearest is focus"),
            (gate + "--Tile: 32\n", 4, "the nearest is tile"),
            (gate + "    pass: x\n", 4, "the nearest is password"),
            (gate + "    password_file: x\n", 4, "the nearest is password-file"),
            (gate + "    focus: 3\n", 4, "focus is a key of the whole site"),
            (gate + "  mask: gate.y4m\n", 4, "check its indentation"),
            (gate + "focus: many\n", 4, "focus takes a whole number", "'many'"),
            (gate + "focus:\n", 4, "focus has no value"),
            (gate + "live: maybe\n", 4, "true or false"),
            (gate + "tile: 30\n", 4, "multiple of 4"),
            (gate + "passes: 2\n", 4, "needs --detector"),
            (gate + "detector: none.onnx\n", 4, "none.onnx: No such file"),
            (gate + "decisions: no/such.jsonl\n", 4, "does not exist"),
            (gate + "decisions: a.jsonl\nsummary: a.jsonl\n", 5, "another output"),
            (gate + "decisions: site.yaml\n", 4, "is an input"),
            (gate + "state: site.yaml\n", 4, "takes a folder"),
            (gate + "pin: 1\npin: 2\n", 5, "on line 4 too"),
            (gate + "  gate: yard.y4m\n", 4, "gate is given on line 2 too"),
            (gate + "    mask: none.png\n", 4, "none.png: No such file"),
            (gate + "    mask: site.yaml\n", 2, "gate: the mask", "it is text"),
            (gate + "    rate: 0\n", 4, "frames a second above 0"),
            (gate + "    cap: 2\n    floor: 3\n", 2, "floor of 3 is above its cap of 2"),
            (gate + "    classes: [person]\n", 2, "needs a detector"),
            (gate + "    user: ann\n", 2, "rtsp or http"),
            (gate + "focus:\u00a03\npin: 1\n", 5, "no-break space"),
            (gate + "\tcap: 2\n", 4, "not with tabs"),
            (gate + "  yard: {url: ${URL}}\n", 4, "needs quotes"),
            (gate + "  yard: ${NO_SUCH_VARIABLE}\n", 4, "no variable NO_SUCH_VARIABLE"),
            (gate + "  yard:\n", 4, "yard has no url"),
            (gate + "---\nfocus: 3\n", 4, "second document"),
            ((gate + "  tør: yard.y4m\n").encode("latin-1"), 4, "UTF-8"),
            ("cameras:\n  - gate.y4m\n", 2, "a name for each"),
            ("focus: 3\n", 1, "cameras is missing"),
            ("", 1, "cameras is missing"),
            ("cameras: " + "[" * 1000000, 1, "too deeply"),
        ):
            with self.subTest(text=text[:200]):
                self.refuse(text, line, *causes)

    def test_a_check_touches_no_output(self):
        self.config.write_text("decisions: tiles.jsonl\ncameras: {gate: gate.y4m}\n")
        done = mailfab("run", "--config", self.config, "--check")
        self.assertEqual((done.returncode, done.stdout), (0, "no mistake was found\nsources: 1\n"))
        self.assertFalse((self.folder / "tiles.jsonl").exists())

    def test_the_file_is_no_output_and_needs_a_camera(self):
        for text, cause in (
            ("summary: site.yaml\ncameras: {a: gate.y4m}", "an input"),
            ("cameras:", "no camera"),
        ):
            self.config.write_text(text)
            self.assert_refused(mailfab("run", "--backend", BACKEND, "--config", self.config), 2, cause)
            self.assertEqual(self.config.read_text(), text)

    def test_no_mistake_shows_a_secret(self):
        start = "cameras:\n  gate: {url: 'rtsp://127.0.0.1/a', user: ann, "
        for text in (
            start + "password:hunter}",
            start + "password: x,hunter}",
            start + "password: [hunter]}",
            start + "password: !hunter x}",
            start + "password: *hunter}",
            start + "password: 'a${hunter'}",
            start + "cap: '${SECRET}'}",
            start + "mask: 'rtsp://ann:hunter@127.0.0.1/a'}",
            "cameras:\n  gate: {url: 'rtsp://ann:hunter@127.0.0.1/a', user: ann}",
            "cameras:\n  rtsp://ann:hunter@127.0.0.1/a:",
        ):
            with self.subTest(text=text):
                self.assertNotIn("hunter", self.refuse(text, 2, env={"SECRET": "hunter"}))

    @needs_ffmpeg
    def test_secrets_need_no_escaping_and_are_never_shown(self):
        def asks_for_login(camera, peer):
            if b"Authorization" in camera.request:
                plays(self.gate, 10)(camera, peer)
            else:
                peer.sendall(b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="a"\r\n\r\n')

        (self.folder / "secret").write_bytes(f"{PASSWORD}\r\n".encode("utf-8-sig"))
        for keys in (
            'url: "http://HOST/${KEY}?k=${PASSWORD}", user: ann, password: "${PASSWORD}"',
            'url: "http://HOST/${KEY}?k=${PASSWORD}", user: ann, password-file: secret',
            'url: "http://ann:${PASSWORD}@HOST/${KEY}?k=${PASSWORD}"',
        ):
            with self.subTest(keys=keys), Watchful(asks_for_login) as camera:
                host = f"127.0.0.1:{camera.listener.getsockname()[1]}"
                text = f"report: page.html\ncameras:\n  gate: {{{keys.replace('HOST', host)}}}\n"
                _, summary = self.play_config(text, env={"PASSWORD": PASSWORD, "KEY": "s3same"})
                self.assertEqual(summary["sources"][0]["frames"], 10)
                self.assertIn(base64.b64encode(f"ann:{PASSWORD}".encode()), camera.request)
                target = urllib.parse.urlsplit(camera.request.split()[1].decode())
                self.assertEqual(
                    (target.path, urllib.parse.parse_qs(target.query)), ("/s3same", {"k": [PASSWORD]})
                )
                shown = self.done.stdout + self.summary.read_text() + (self.folder / "page.html").read_text()
                self.assertNotRegex(shown + self.done.stderr, "s3same|p@ss|p%40ss")
            done = mailfab(
                "run",
                "--backend",
                BACKEND,
                "--config",
                self.config,
                env={"PASSWORD": "p@ss", "KEY": "s3same"},
            )
            self.assert_refused(done, 2, "site.yaml:3: gate: ")
            self.assertNotRegex(done.stderr, "s3same|p@ss|p%40ss")


if __name__ == "__main__":
    require_yaml()
    main()
