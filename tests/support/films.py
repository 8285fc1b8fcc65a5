#!/usr/bin/env python3
"""Encoded clips for the decoders' tests and benchmarks. The ffmpeg program makes each when it is asked for.

For a machine whose ffmpeg has no x264 or x265, run `films.py FOLDER` elsewhere, and name a copy of that
folder in MAILFAB_CLIPS.
"""

import os
import struct
import subprocess
import sys
from pathlib import Path

FRAMES = 24  # of a small clip
X264 = "-c:v libx264 -preset veryfast -g 8 -x264-params scenecut=0"
X265 = "-c:v libx265 -preset veryfast -g 8 -x265-params log-level=none:scenecut=0"
CAMERA = "-frames:v 100 -g 25 -b:v 4M -maxrate 5M -bufsize 8M -pix_fmt yuv420p"


class MissingFilmError(Exception):
    pass


def scene(size: str = "322x182", frames: int = FRAMES, filters: str = "") -> str:
    """Moving shapes under a sensor's noise. The usual size is no multiple of any codec's block."""
    return f"-f lavfi -i testsrc2=s={size}:r=25,noise=alls=8:allf=t{filters} -frames:v {frames}"


RECIPES = {
    "camera-h264.mp4": f"{scene('1920x1080')} {X264} {CAMERA}",
    "camera-hevc.mp4": f"{scene('1920x1080')} {X265}:open-gop=0 {CAMERA}",
    "h264.mp4": f"{scene()} {X264}",
    "hevc.mp4": f"{scene()} {X265}",
    "h264-full.mp4": f"{scene()} {X264} -pix_fmt yuvj420p",
    "hevc-full.mp4": f"{scene()} {X265} -pix_fmt yuvj420p",
    "hevc-10.mp4": f"{scene()} {X265} -pix_fmt yuv420p10le",
    "hevc-12.mp4": f"{scene()} {X265} -pix_fmt yuv420p12le",
    "hevc-10-full.mp4": f"{scene()} {X265} -pix_fmt yuv420p10le -color_range pc",
    "h264-cropped.mp4": f"{scene()} {X264}:crop-rect=6,10,2,4",
    "h264-interlaced.mp4": f"{scene('320x184')} {X264}:tff=1",
    "h264-lossless.mp4": f"{scene(frames=9)} {X264} -qp 0",
    "h264-grey.mp4": f"{scene()} {X264} -pix_fmt gray",
    "h264-grey.ts": f"{scene()} {X264} -pix_fmt gray",
    "h264-still.ts": f"-f lavfi -i color=gray:s=320x180:r=25 -frames:v 25 {X264} -bf 0",
    "h264-small.ts": f"{scene()} {X264}",
    "h264-large.ts": f"{scene('480x272')} {X264}",
    "hevc-10-small.ts": f"{scene()} {X265} -pix_fmt yuv420p10le",
    "hevc-10-large.ts": f"{scene('480x272')} {X265} -pix_fmt yuv420p10le",
    "h264-10.mp4": f"{scene()} {X264} -pix_fmt yuv420p10le",
    "h264-422.mp4": f"{scene()} {X264} -pix_fmt yuv422p",
    "hevc-444.mp4": f"{scene()} {X265} -pix_fmt yuv444p",
    "h264-tiny.mp4": f"{scene('16x16')} {X264}",
    "mpeg4.avi": f"{scene()} -c:v mpeg4 -q:v 4",
    "mjpeg.avi": f"{scene()} -c:v mjpeg -pix_fmt yuvj420p -q:v 8",
}
# Real footage, enlarged to 1080p between two black bars, and played fast.
WALKERS_SCALE, WALKERS_LEFT, WALKERS_RATE = 1080 / 576, 240, 30
WALKERS = f"-vf scale=1440:1080,pad=1920:1080:{WALKERS_LEFT}:0 {X264} {CAMERA} -frames:v 325 -bf 0"
FOOTAGE_RECIPES = {
    "walkers-h264.mp4": ("walkers.avi", WALKERS),
    "walkers-h264.mkv": (
        "walkers.avi",
        f"{WALKERS} -live 1 -cluster_size_limit 1",
    ),  # a cluster for each frame
}
# The first four entries of a display matrix.
TURNS = {
    "right": (0, 1, -1, 0),
    "left": (0, -1, 1, 0),
    "over": (-1, 0, 0, -1),
    "mirrored": (-1, 0, 0, 1),
    "transposed": (0, 1, 1, 0),
}


def recipe(name: str) -> list[str]:
    if name in RECIPES:
        return RECIPES[name].split()
    clip, words = FOOTAGE_RECIPES[name]
    return [
        "-r",
        str(WALKERS_RATE),
        "-i",
        str(Path(os.environ.get("MAILFAB_FOOTAGE", ""), clip)),
        *words.split(),
    ]


def film(name: str, folder: Path) -> Path:
    """The clip of that name, which is made in `folder` unless MAILFAB_CLIPS has it."""
    for place in filter(None, (os.environ.get("MAILFAB_CLIPS"), folder)):
        if Path(place, name).exists():
            return Path(place, name).resolve()
    command = ["ffmpeg", "-nostdin", "-v", "error", *recipe(name), str(folder / name)]
    try:
        subprocess.run(command, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise MissingFilmError(f"ffmpeg cannot make {name}, and MAILFAB_CLIPS does not have it") from error
    return folder / name


def turned(source: Path, turn: str, folder: Path) -> Path:
    """A copy of an MP4 file with a display matrix, as a phone writes one."""
    data = bytearray(source.read_bytes())
    a, b, c, d = (entry << 16 for entry in TURNS[turn])
    struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, a, b, 0, c, d)
    path = folder / f"{source.stem}-{turn}.mp4"
    path.write_bytes(data)
    return path


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for each in [*RECIPES, *(FOOTAGE_RECIPES if os.environ.get("MAILFAB_FOOTAGE") else ())]:
        film(each, Path(sys.argv[1]))
