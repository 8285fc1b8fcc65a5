"""usage: cost.py BACKEND [REPEATS]   What --listen costs, in CPU time for the same frames. It is no test.

The four jobs of a repeat run side by side, so that they meet the same load.
"""

import contextlib
import http.client
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import BACKEND, Clip, command

WAYS = "without", "nobody looks", "dashboard", "200 stuck clients"


def watch(port, last, side, shots):
    """Polls as the page's script does, until the job has ended."""
    connection, serial = http.client.HTTPConnection("127.0.0.1", port, timeout=60), 0
    with contextlib.suppress(OSError, http.client.HTTPException):
        while True:
            connection.request("GET", f"/api/dashboard?after={serial}&first=0&last={last}&side={side}")
            answer = connection.getresponse()
            serial = answer.headers["Serial"]
            shots.append(answer.read().count(b'{"source"'))
            time.sleep(0.15)


def cpu_seconds(words, way, last, side):
    listen = () if way == "without" else ("--listen", 0)
    words = command("run", "--backend", BACKEND, *listen, *words)
    job = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    port = listen and int(re.search(r":(\d+)/", job.stderr.readline())[1])
    clients, shots = [], []
    for path in ("/", "/metrics", "/api/summary", "/api/events") * 50 * (way == WAYS[3]):
        clients.append(socket.create_connection(("127.0.0.1", port)))
        clients[-1].sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    if way == "dashboard":
        watch(port, last, side, shots)
        assert sum(shots) > last, "the wall did not fill"
    _, status, usage = os.wait4(job.pid, 0)
    assert status == 0, job.stderr.read()
    return usage.ru_utime + usage.ru_stime


def compare(name, words, last, side):
    rows = []
    for _ in range(int(sys.argv[2]) if len(sys.argv) > 2 else 5):
        with ThreadPoolExecutor(len(WAYS)) as pool:
            rows.append(list(pool.map(lambda way: cpu_seconds(words, way, last, side), WAYS)))
    print(f"{name}: {statistics.median(row[0] for row in rows):.1f} s without --listen")
    for column, way in enumerate(WAYS[1:], 1):
        costs = [100 * (row[column] / row[0] - 1) for row in rows]
        print(
            f"  {way}: {statistics.median(costs):+.1f}% (from {min(costs):+.1f} to {max(costs):+.1f})",
            flush=True,
        )


with tempfile.TemporaryDirectory() as folder:
    clip = Clip(Path(folder) / "a.y4m", 320, 180, 200)
    header, newline, frames = clip.path.read_bytes().partition(b"\n")
    clip.path.write_bytes(header + newline + frames * 32)
    compare("16 cameras", [clip] * 16, 15, 320)
    compare("128 cameras", [Clip(Path(folder) / "b.y4m", 320, 180, 800)] * 128, 127, 100)
