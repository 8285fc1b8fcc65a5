"""A service against MediaMTX, a real RTSP server, on loopback and with a password."""

import base64
import contextlib
import hashlib
import json
import shutil
import socket
import subprocess
import time
from pathlib import Path

from cameras import require_ffmpeg
from serving import PATIENCE_S, Service, require_yaml
from support import Case, main, skip

PASSWORD = "p@ss w/rd#?%41&+$"  # MediaMTX takes no colon in one


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def started(log, *words):
    with log.open("a") as file:
        process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=file, stderr=file, cwd=log.parent)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


class RtspServer(Case):
    @contextlib.contextmanager
    def server(self, port):
        hashed = base64.b64encode(hashlib.sha256(PASSWORD.encode()).digest()).decode()
        users = [
            {"user": "viewer", "pass": f"sha256:{hashed}", "permissions": [{"action": "read"}]},
            {"user": "camera", "pass": "camera", "permissions": [{"action": "publish"}]},
        ]
        settings = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {"authInternalUsers": users}
        settings |= {
            "rtspAddress": f"127.0.0.1:{port}",
            "rtspTransports": ["tcp"],
            "paths": {"all_others": {}},
        }
        (self.folder / "mediamtx.yml").write_text(json.dumps(settings))
        log = self.folder / "server.log"
        log.write_text("")
        with started(log, "mediamtx") as server:
            deadline = time.monotonic() + PATIENCE_S
            while "listener opened" not in log.read_text():
                self.assertTrue(server.poll() is None and time.monotonic() < deadline, log.read_text())
                time.sleep(0.02)
            yield

    def publish(self, port, path, codec, size):
        """The video repeats, with a keyframe in every ten pictures."""
        video = self.folder / f"{codec}-{size}.mkv"
        encode = "-c:v", codec, "-g", "10", "-bf", "0", "-x265-params", "log-level=none:pools=none"
        source = "-f", "lavfi", "-i", f"testsrc2=size={size}:rate=15:duration=2"
        subprocess.run(["ffmpeg", "-v", "error", *source, *encode, video], check=True)
        words = "-re", "-stream_loop", "-1", "-i", video, "-c", "copy", "-f", "rtsp", "-rtsp_transport", "tcp"
        return started(
            self.folder / "ffmpeg.log", "ffmpeg", *words, f"rtsp://camera:camera@127.0.0.1:{port}/{path}"
        )

    def test_logins_outages_and_a_new_size(self):
        port = free_port()
        login = {"user": "viewer", "password": "${CAMERA_PASSWORD}"}
        cameras = {name: {"url": f"rtsp://127.0.0.1:{port}/{name}"} | login for name in ("gate", "yard")}
        keys = {"tile": 32, "floor": 1, "summary": self.summary, "env": {"CAMERA_PASSWORD": PASSWORD}}
        stranger = {"stranger": cameras["gate"] | {"password": "wrong"}}
        with Service(self.folder, cameras | stranger, ranks=2, **keys) as service:
            service.hear("it is down", 3)
            with (
                self.server(port),
                self.publish(port, "gate", "libx264", "160x96"),
                self.publish(port, "yard", "libx265", "256x144"),
            ):
                service.see("gate")
                service.see("yard")
                words = b"".join(Path(f"/proc/{pid}/cmdline").read_bytes() for pid in service.pids)
                service.hear("stranger: the server refused with RTSP 401 Unauthorized")
                service.save(cameras)
                service.hear("stranger was removed")
            service.wait_until(lambda: service.metric("source_health", "yard", '"down"'))
            with self.server(port), self.publish(port, "gate", "libx264", "320x192"):
                service.see("gate", lambda line: line["x"] >= 160)
        sources = json.loads(self.summary.read_text())["sources"]
        sizes = [(source["name"], source["width"], source["height"]) for source in sources]
        self.assertEqual(sizes, [("gate", 320, 192), ("yard", 256, 144)])
        written = [
            (self.folder / name).read_text() for name in ("log", "tiles.jsonl", "site.prom", "summary.json")
        ]
        self.assertNotRegex("".join(written) + words.decode(), "p@ss|p%40ss")


if __name__ == "__main__":
    require_yaml()
    require_ffmpeg()
    if not shutil.which("mediamtx"):
        skip("mediamtx is not installed")
    main()
