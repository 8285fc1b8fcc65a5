"""Cameras that a test serves on loopback, and can make stall, freeze or die."""

import contextlib
import itertools
import re
import shutil
import socket
import struct
import subprocess
import threading
import time
import unittest

from support import mailfab, skip

RATE = 50
ENCODERS = shutil.which("ffmpeg") and subprocess.getoutput("ffmpeg -hide_banner -encoders").split()
HAS_FFMPEG = "no FFmpeg" not in mailfab("info", "--backend", "cpu").stdout
HAS_ENCODERS = HAS_FFMPEG and {"libx264", "libx265", "ffv1", "flv", "png"} <= set(ENCODERS or ())
NO_FFMPEG = "this build has no FFmpeg"
NO_ENCODERS = "the ffmpeg program is missing, or lacks x264 or x265" if HAS_FFMPEG else NO_FFMPEG
needs_ffmpeg = unittest.skipUnless(HAS_FFMPEG, NO_FFMPEG)
needs_encoders = unittest.skipUnless(HAS_ENCODERS, NO_ENCODERS)


def require_ffmpeg(with_encoders=True):
    if not (HAS_ENCODERS if with_encoders else HAS_FFMPEG):
        skip(NO_ENCODERS)


class Camera:
    """Y4M over HTTP. A script is one function for each connection, and the last serves any more."""

    scheme = "http"

    def __init__(self, *script):
        self.script, self.connections = script, 0
        self.closed = threading.Event()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"{self.scheme}://ann:hunter2@127.0.0.1:{self.listener.getsockname()[1]}/door"
        threading.Thread(target=self.accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.closed.set()
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                peer, _ = self.listener.accept()
                act = self.script[min(self.connections, len(self.script) - 1)]
                self.connections += 1
                threading.Thread(target=self.serve, args=(peer, act), daemon=True).start()

    def serve(self, peer, act):
        with peer, contextlib.suppress(OSError):
            self.greet(peer)
            act(self, peer)

    def greet(self, peer):
        with peer.makefile("rb") as request:
            while request.readline().strip():
                pass


def paced(items, rate=RATE):
    due = 0
    for item in items:
        due = max(due + 1 / rate, time.monotonic())
        time.sleep(max(0, due - time.monotonic()))
        yield item


def header(clip, rate=RATE):
    return f"YUV4MPEG2 W{clip.width} H{clip.height} F{rate}:1 Cmono\n".encode()


def plays(clip, frames=None, then="dies", rate=RATE):
    def act(camera, peer):
        peer.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + header(clip, rate))
        pictures = itertools.islice(itertools.cycle(clip.frames), frames)
        frozen = itertools.repeat(clip.frames[0]) if then == "freezes" else ()
        for picture in paced(itertools.chain(pictures, frozen), rate):
            peer.sendall(b"FRAME\n" + picture)
        if then == "stalls":
            camera.closed.wait()

    return act


def gives_file(path, share=1):
    def act(_, peer):
        size = path.stat().st_size
        peer.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n" % size)
        peer.sendall(path.read_bytes()[: int(size * share)])

    return act


def sends(parts, rate=RATE):
    """A stream with no length, whose parts come at that rate."""

    def act(_, peer):
        peer.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
        for part in paced(parts, rate):
            peer.sendall(part)

    return act


def answers(status):
    def act(_, peer):
        peer.sendall(f"HTTP/1.0 {status} hunter2\r\n\r\n".encode())

    return act


def refuses(_, peer):
    peer.sendall(b"HTTP/1.0 503 Starting\r\n\r\n")


class RtspCamera(Camera):
    """H.264 over RTSP, on the connection itself."""

    scheme = "rtsp"
    DESCRIPTION = (
        "v=0\r\ns=door\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"
    )

    def greet(self, peer):
        with peer.makefile("r") as lines:
            while request := "".join(itertools.takewhile(str.strip, lines)):
                body = self.DESCRIPTION if request.startswith("DESCRIBE") else ""
                reply = ["RTSP/1.0 200 OK", re.search(r"CSeq: \d+", request)[0], "Session: 1"]
                if request.startswith("SETUP"):
                    reply += ["Transport: RTP/AVP/TCP;unicast;interleaved=0-1"]
                peer.sendall("\r\n".join([*reply, f"Content-Length: {len(body)}", "", body]).encode())
                if request.startswith("PLAY"):
                    return


def h264_pictures(clip):
    encode = ("-c:v", "libx264", "-profile:v", "baseline", "-pix_fmt", "yuv420p")
    encode += ("-x264-params", "aud=1:scenecut=0:keyint=infinite")
    words = ["ffmpeg", "-v", "error", "-i", clip.path, *encode, "-f", "h264", "-"]
    stream = subprocess.run(words, capture_output=True, check=True).stdout
    return [re.split(b"\0?\0\0\1", unit)[1:] for unit in stream.split(b"\0\0\0\1\x09")[1:]]


def streams_h264(clip, frames=None, first=0, rate=RATE, missing=(), with_headers=False, then=None):
    """The clip's first picture is its only keyframe. `with_headers` sends the parameter sets at once too.

    The clip `then` follows it, and repeats.
    """
    pictures = h264_pictures(clip)
    later = h264_pictures(then) if then else pictures

    def act(_, peer):
        sequence = itertools.count()
        headers = [unit for unit in pictures[0] if with_headers and unit[0] & 31 in (7, 8)]
        for number, units in enumerate(
            paced(itertools.islice(itertools.chain(pictures, itertools.cycle(later)), first, frames), rate)
        ):
            for unit in [] if number in missing else headers * (number == 0) + units:
                kind = 96 | (unit is units[-1]) << 7
                rtp = struct.pack("!BBHII", 0x80, kind, next(sequence) % 65536, number * 90000 // rate, 1)
                peer.sendall(struct.pack("!cBH", b"$", 0, len(rtp) + len(unit)) + rtp + unit)

    return act
