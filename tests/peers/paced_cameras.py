#!/usr/bin/env python3
"""usage: paced_cameras.py CAMERAS RATE PIPE FILE.mkv...   Serves the files in turn as cameras, on loopback.

Prints its port. Camera N is http://127.0.0.1:PORT/N. Each gives its first frames at once, so that it can be
opened, and the rest at RATE once a line has come on standard input. The cameras' frames are spread evenly
over time. At the end it prints, for each paced frame that had detections in PIPE, the seconds from when it
was due until the first of them.
"""

import json
import re
import socket
import sys
import threading
import time
from pathlib import Path

CLUSTER = bytes.fromhex("1f43b675")
OPENING_FRAMES = 15  # FFmpeg studies the first few
PLACE = re.compile(rb'"source":(\d+),"name":"[^"]*","frame":(\d+),')


def split(path):
    """A part for each frame, which must have a cluster of its own. The first has the file's head too."""
    head, *clusters = path.read_bytes().split(CLUSTER)
    return [head * (number == 0) + CLUSTER + cluster for number, cluster in enumerate(clusters)]


def accept(listener, films, peers):
    while True:
        peer, _ = listener.accept()
        with peer.makefile("rb") as request:
            camera = int(request.readline().split()[1][1:])
            while request.readline().strip():
                pass
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        peer.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + b"".join(films[camera % len(films)][:OPENING_FRAMES]))
        peers[camera] = peer


def listen(pipe, heard):
    """A frame whose first line is split between two reads is heard by its second."""
    with pipe.open("rb", buffering=0) as lines:
        while text := lines.read(1 << 20):
            now = time.monotonic()
            for place in set(PLACE.findall(text)):
                heard.setdefault(place, now)


def main(cameras, rate, pipe, paths):
    films, peers, heard = [split(path) for path in paths], {}, {}
    listener = socket.create_server(("127.0.0.1", 0), backlog=cameras)
    print(listener.getsockname()[1], flush=True)
    threading.Thread(target=accept, args=(listener, films, peers), daemon=True).start()
    reader = threading.Thread(target=listen, args=(pipe, heard), daemon=True)
    reader.start()
    if not sys.stdin.readline():
        return
    start = time.monotonic()

    def due(camera, frame):
        return start + (frame + camera / cameras) / rate

    for frame in range(OPENING_FRAMES, min(map(len, films))):
        for camera in range(cameras):
            time.sleep(max(due(camera, frame) - time.monotonic(), 0))
            peers[camera].sendall(films[camera % len(films)][frame])
    reader.join()
    print(
        json.dumps(
            [
                at - due(int(camera), int(frame))
                for (camera, frame), at in heard.items()
                if int(frame) >= OPENING_FRAMES
            ]
        )
    )


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]), Path(sys.argv[3]), [Path(word) for word in sys.argv[4:]])
