"""Cameras as they really are: slow, far from a keyframe, lossy, refusing, and with awkward passwords."""

import base64
import contextlib
import itertools
import re
import socket
import subprocess

from cameras import (
    Camera,
    RtspCamera,
    answers,
    gives_file,
    header,
    paced,
    plays,
    require_ffmpeg,
    sends,
    streams_h264,
)
from support import Case, mailfab, main

require_ffmpeg()


class Doorman(Camera):
    """Asks for a login, notes it, and then answers with `status`."""

    def __init__(self, scheme, status):
        self.scheme, self.status, self.logins = scheme, status, []
        super().__init__(None)

    def serve(self, peer, _):
        with peer, contextlib.suppress(OSError):
            while request := peer.recv(4096).decode():
                login = re.search(r"Authorization: Basic (\S+)", request)
                self.logins += [base64.b64decode(login[1]).decode()] if login else []
                status = f"{self.status} No" if login else '401 Who\r\nWWW-Authenticate: Basic realm="door"'
                number = "".join(re.findall(r"CSeq: \d+\r\n", request))
                peer.sendall(f"{self.scheme.upper()}/1.0 {status}\r\n{number}\r\n".encode())


class Streams(Case):
    def setUp(self):
        super().setUp()
        self.film = self.clip("film.y4m", 96, 64, 80)

    def camera(self, *script, kind=Camera):
        return self.enterContext(kind(*script))

    def facts(self, *words, keys=("frames", "outages", "retries")):
        _, summary = self.play(*words, "--live", "--tile", 32)
        return [[source[key] for key in keys] for source in summary["sources"]]


class Health(Streams):
    def test_a_camera_is_well_while_its_keyframe_is_far_off(self):
        """Its keyframe comes after 5 s, which is more than a connection or a frame is waited for."""
        for with_headers in False, True:
            act = streams_h264(self.film, first=30, rate=10, with_headers=with_headers)
            camera = self.camera(act, kind=RtspCamera)
            self.assertEqual(self.facts(camera.url, "--frames", 3, "--timeout", 8), [[3, 0, 0]])
            self.assertEqual((camera.connections, self.done.stderr), (1, ""))

    def test_such_a_camera_keeps_its_size_and_no_other_source_waiting(self):
        act = streams_h264(self.film, first=50, rate=10, with_headers=True)
        words = (self.clip("large.y4m", 192, 128, 5), self.camera(act, kind=RtspCamera).url, "--frames", 5)
        self.assertEqual(self.facts(*words, keys=("width", "frames", "outages")), [[192, 5, 0], [96, 5, 0]])
        self.assertEqual(self.outputs()[0][0]["source"], 0)

    def test_a_keyframe_that_never_comes_meets_the_deadline(self):
        for live in (), ("--live",):
            camera = self.camera(streams_h264(self.film, first=1, rate=5), kind=RtspCamera)
            done = mailfab("run", "--backend", "cpu", camera.url, "--timeout", 2, *live)
            self.assertNotEqual(done.returncode, 0)
            self.assertIn("but no keyframe", done.stderr)

    def test_a_camera_that_is_slower_than_it_says_stalls_only_once(self):
        parts = (header(self.film, 25) * (at == 0) + b"FRAME\n" + f for at, f in enumerate(self.film.frames))
        [[frames, outages, retries]] = self.facts(self.camera(sends(parts, 0.7)).url, "--frames", 5)
        self.assertEqual((frames, retries), (5, 0))
        self.assertLessEqual(outages, 1)

    def test_a_camera_that_is_faster_than_it_says_is_soon_missed(self):
        def stalls(camera, peer):
            peer.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + header(self.film).replace(b"F50:1", b"F1:60"))
            for picture in paced(self.film.frames):
                peer.sendall(b"FRAME\n" + picture)
            camera.closed.wait()

        [[frames, outages, _]] = self.facts(self.camera(stalls, plays(self.film)).url, "--frames", 90)
        self.assertEqual(frames, 90)
        self.assertGreaterEqual(outages, 1)

    def test_frames_that_a_stream_loses_are_counted_and_warned_of_once(self):
        camera = self.camera(streams_h264(self.film, missing={20, 21, 22, 40}), kind=RtspCamera)
        self.assertEqual(self.facts(camera.url, "--frames", 60, keys=("frames", "lost_frames")), [[60, 4]])
        self.assertEqual(self.done.stderr.count("frames lost"), 1)

    def test_dead_cameras_do_not_wait_for_each_other(self):
        """One at a time, or a few, they would outlast the test."""
        silent = self.enterContext(socket.create_server(("127.0.0.1", 0), backlog=512))
        urls = [f"rtsp://127.0.0.1:{silent.getsockname()[1]}/door"] * 200
        facts = self.facts(*urls, self.film, "--timeout", 8, keys=("frames", "health"))
        self.assertEqual(facts, [[0, "down"]] * 200 + [[80, "ended"]])


class Refusals(Streams):
    def test_a_refusal_is_told_by_its_status(self):
        for status, meaning in (401, "Unauthorized"), (404, "Not Found"), (429, "Too Many"), (599, "Server"):
            done = mailfab("run", self.camera(answers(status)).url)
            self.assert_refused(done, 2, f"refused with HTTP {status} {meaning}")
            self.assertNotIn("hunter2", done.stderr)
        for status, meaning in (401, "Unauthorized"), (453, "Not Enough Bandwidth"):
            done = mailfab("run", self.enterContext(Doorman("rtsp", status)).url)
            self.assert_refused(done, 2, f"refused with RTSP {status} {meaning}")

    def test_a_password_with_reserved_characters_logs_in(self):
        """The user's name keeps a misread URL on this machine."""
        for scheme, password in itertools.product(("rtsp", "http"), ("hun#ter", "hun/t?er", "hun@ter")):
            doorman = self.enterContext(Doorman(scheme, 404))
            done = mailfab("run", doorman.url.replace("ann:hunter2", f"127.0.0.1:{password}"))
            self.assertIn(f"127.0.0.1:{password}", doorman.logins)
            self.assert_refused(done, 2, "127.0.0.1:***@127.0.0.1", "404")

    def test_a_password_whose_end_is_unclear_gets_a_hint_and_is_sent_nowhere(self):
        doorman = self.enterContext(Doorman("rtsp", 404))
        done = mailfab("run", doorman.url.replace("ann:hunter2", "127.0.0.1:hun#t@er"))
        self.assert_refused(done, 2, "%23 for #")
        self.assertEqual(doorman.connections, 0)

    def test_a_secret_in_any_place_is_in_no_output(self):
        broken = self.folder / "broken.mkv"
        subprocess.run(["ffmpeg", "-v", "error", "-i", self.film, "-c:v", "ffv1", broken], check=True)
        url = self.camera(gives_file(broken, 0.5)).url
        names = [f"{url}{end}" for end in ("?sig=hunter2", "?hunter2", "/pw=hunter2&a=1", "#hunter2")]
        files = [self.folder / "metrics.prom", self.folder / "report.html"]
        self.play(*names, url.replace("ann:", ""), "--metrics", files[0], "--report", files[1])
        self.assertEqual(self.done.stderr.count("cut short"), 5)
        for text in (
            self.done.stdout,
            self.done.stderr,
            *(path.read_text() for path in (self.summary, *files)),
        ):
            self.assertNotIn("hunter2", text)


main()
