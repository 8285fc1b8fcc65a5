"""Starts a job that listens on a free port of loopback, and asks it for pages."""

import contextlib
import http.client
import json
import os
import re
import subprocess
import threading
import time

from support import BACKEND, command, mailfab, skip
from watching import PATIENCE_S, Metrics, WatchCase

WIDTH, HEIGHT = 192, 128
NAME = '<img src=x onerror=alert(1)> "caf\xe9" \\ &amp;'
PATHS = "/", "/healthz", "/metrics", "/api/summary", "/api/events", "/api/dashboard", "/dashboard.js"

if "needs libmicrohttpd" in mailfab("run", "--backend", "cpu", "--frames", 1, "--listen", 0).stderr:
    skip("this build has no libmicrohttpd")


class Camera:
    """A pipe with `rate` frames a second. A bright patch crosses them while `shows` is set."""

    def __init__(self, path, rate):
        self.path, self.shows, self.flows, self.ends = path, True, threading.Event(), threading.Event()
        self.format, self.chroma = "mono", b""
        self.flows.set()
        os.mkfifo(path)
        threading.Thread(target=self.play, args=(rate,), daemon=True).start()

    def play(self, rate):
        while not self.ends.is_set() and self.path.exists():
            self.play_to_one_reader(rate)

    def play_to_one_reader(self, rate):
        with contextlib.suppress(OSError), open(os.open(self.path, os.O_WRONLY), "wb", buffering=0) as pipe:
            pipe.write(f"YUV4MPEG2 W{WIDTH} H{HEIGHT} F{rate}:1 C{self.format}\n".encode())
            number = 0
            while self.flows.wait() and not self.ends.wait(1 / rate):
                frame, x = bytearray([60]) * (WIDTH * HEIGHT), 8 + abs(4 * number % 300 - 150)
                frame[0] = number % 50  # or it would count as frozen
                for row in range(40, 70 if self.shows else 40):
                    frame[row * WIDTH + x : row * WIDTH + x + 22] = b"\xf5" * 22
                pipe.write(b"FRAME\n" + frame + self.chroma)
                number += 1

    def end(self):
        self.ends.set()
        self.flows.set()


class ServeCase(WatchCase):
    def cameras(self, *names, rate=10):
        """Returns them, and their part of a config."""
        cameras = [Camera(self.folder / f"{i}.y4m", rate) for i in range(len(names))]
        for camera in cameras:
            self.addCleanup(camera.end)
        return cameras, {name: {"url": str(camera.path)} for name, camera in zip(names, cameras, strict=True)}

    def configure(self, cameras, **options):
        path, draft = self.folder / "site.yaml", self.folder / "draft"
        draft.write_text(json.dumps({"cameras": cameras, "listen": "0", "backend": BACKEND} | options))
        return draft.rename(path)

    def launch(self, words, env=None):
        self.log = self.folder / "log"
        with self.log.open("w") as log:
            self.job = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=os.environ | (env or {})
            )
        self.enterContext(self.job)
        self.addCleanup(self.job.terminate)
        self.wait_for(lambda: "dashboard is at" in self.log.read_text() or self.job.poll() is not None)
        found = re.search(r"dashboard is at (http://127\.0\.0\.1:(\d+)/)", self.log.read_text())
        self.assertTrue(found, self.log.read_text())
        self.url, self.port = found[1], int(found[2])

    def listen(self, cameras, ranks=1, env=None, **options):
        self.launch(
            command("run", "--config", self.configure(cameras, live=True, **options), ranks=ranks), env
        )

    def finish(self, pipes):
        """mpirun gives its ranks only a second after a signal, so the cameras end instead."""
        for pipe in pipes:
            pipe.end()
        self.assertEqual(self.job.wait(PATIENCE_S), 0, self.log.read_text())

    def request(self, path, method="GET", headers=None, body=None):
        """The answer, once its headers have come. A job that is kept from its cores may be late."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)
            self.addCleanup(connection.close)
            connection.request(method, path, body, {"Connection": "close"} | (headers or {}))
            answer = connection.getresponse()
            self.addCleanup(answer.close)
            if answer.status != 503 or time.monotonic() > deadline:
                return answer

    def get(self, path, **options):
        answer = self.request(path, **options)
        self.assertEqual(answer.status, 200, path)
        return answer.read().decode()

    def await_json(self, path, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not condition(found := json.loads(self.get(path))):
            self.assertLess(time.monotonic(), deadline, found)
            time.sleep(0.05)
        return found

    def scrape(self):
        path = self.folder / "scraped"
        path.write_text(self.get("/metrics"))
        return Metrics(path)

    def follow(self, counters, condition):
        """Scrapes until the condition holds. No counter may fall, even if its camera gets a new number."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            metrics = self.scrape()
            for (family, labels), value in metrics.items():
                key = family, frozenset(label for label in labels if label[0] != "source")
                if family.endswith("_total"):
                    self.assertGreaterEqual(value, counters.get(key, 0), key)
                    counters[key] = value
            if condition(metrics):
                return metrics
            self.assertLess(time.monotonic(), deadline, self.log.read_text())
            time.sleep(0.05)

    def events(self, **headers):
        """Subscribes now, and gives each event with its id as "serial"."""
        answer = self.request("/api/events", headers=headers)
        self.assertEqual(answer.headers["Content-Type"], "text/event-stream")

        def each():
            fields, deadline = {}, time.monotonic() + 2 * PATIENCE_S
            while line := answer.readline().decode():
                self.assertLess(time.monotonic(), deadline)
                key, _, value = line.rstrip("\n").partition(": ")
                fields[key] = value
                if line == "\n" and "data" in fields:
                    event = json.loads(fields.pop("data"))
                    self.assertEqual(event["event"], fields["event"])
                    yield event | {"serial": int(fields["id"])}

        return each()


def first(events, **wanted):
    return next(event for event in events if wanted.items() <= event.items())
