"""Test sites: H.264 cameras with their true boxes, made from two real clips."""

import csv
import subprocess
from dataclasses import dataclass, field

import cv2
import numpy

VIEW = 768, 576
SECOND_HALF = 395  # of the clips' 795 frames


@dataclass(frozen=True)
class View:
    """A stretch of a clip, cropped, scaled and put somewhere in a camera's frame."""

    clip: str  # "walkers", "tree", or "empty": the walkers' street without them, under fresh noise
    first: int = 0
    mirrored: bool = False
    crop: tuple = (0, 0, *VIEW)
    scale: float = 1
    at: tuple = (0, 0)


@dataclass(frozen=True)
class Camera:
    size: tuple = VIEW
    views: list = field(default_factory=list)
    contrast: float = 1


EIGHT = [View("walkers"), View("walkers", SECOND_HALF, True), View("tree"), View("tree", SECOND_HALF, True)]
EIGHT += [View("empty", number, number % 2 == 1) for number in range(4)]
PANORAMA = [0, 2, 4, 6, 7, 5, 3, 1]  # two rows of four, with the people in opposite corners
SITES = {
    "busy": [Camera(views=[View("walkers")])],
    "near": [Camera((1920, 1080), [View("walkers", crop=(240, 120, 480, 270), scale=4)])],
    "yard": [Camera(views=[view]) for view in EIGHT],
    "night": [Camera(views=[view], contrast=0.2) for view in EIGHT],
    "wide": [
        Camera(
            (4 * VIEW[0], 2 * VIEW[1]),
            [
                View(**vars(EIGHT[view]) | {"at": (place % 4 * VIEW[0], place // 4 * VIEW[1])})
                for place, view in enumerate(PANORAMA)
            ],
        )
    ],
    "far": [Camera((1920, 1080), [View("walkers", SECOND_HALF, scale=0.5, at=(900, 100))])],
    "mixed": [
        Camera(
            (1920, 1080),
            [
                View("walkers", SECOND_HALF, scale=0.6, at=(1450, 0)),
                View("walkers", 300, crop=(280, 130, 350, 250), scale=4, at=(0, 80)),
            ],
        )
    ],
}


def read_clip(path, first):
    video = cv2.VideoCapture(str(path))
    for _ in range(first):
        video.grab()
    while (read := video.read())[0]:
        yield cv2.resize(read[1], VIEW)


def noisy(still, seed):
    cv2.setRNGSeed(seed)
    grain = numpy.empty(still.shape[:2], numpy.int16)
    while True:
        yield numpy.clip(still + cv2.randn(grain, 0, 2)[..., None], 0, 255).astype(numpy.uint8)


def pictures_of(view, footage, street):
    name = {"walkers": "walkers.avi", "tree": "tree.mp4"}.get(view.clip)
    x, y, w, h = view.crop
    how = cv2.INTER_AREA if view.scale < 1 else cv2.INTER_LINEAR
    for picture in read_clip(footage / name, view.first) if name else noisy(street, view.first):
        picture = picture[:, ::-1] if view.mirrored else picture
        yield cv2.resize(picture[y : y + h, x : x + w], None, fx=view.scale, fy=view.scale, interpolation=how)


def boxes_of(view, people, frames):
    """A person counts while a third of their box is in view."""
    crop_x, crop_y, crop_w, crop_h = view.crop
    for frame, x, y, w, h in people if view.clip == "walkers" else ():
        x = (VIEW[0] - x - w if view.mirrored else x) - crop_x
        left, top = max(x, 0), max(y - crop_y, 0)
        width, height = min(x + w, crop_w) - left, min(y - crop_y + h, crop_h) - top
        if 0 <= frame - view.first < frames and width > 0 and 3 * width * height >= w * h:
            box = (
                view.at[0] + left * view.scale,
                view.at[1] + top * view.scale,
                width * view.scale,
                height * view.scale,
            )
            yield frame - view.first, *(round(value, 1) for value in box)


def film(camera, footage, street, frames, path):
    raw = ["-f", "rawvideo", "-pix_fmt", "bgr24", "-s", "{}x{}".format(*camera.size), "-r", "10", "-i", "-"]
    coded = ["-c:v", "libx264", "-preset", "veryfast", "-crf", "20", "-bf", "0", "-pix_fmt", "yuv420p"]
    frame = cv2.resize(street[400:, :500], camera.size)  # grass, where no view lies
    views = [(view.at, pictures_of(view, footage, street)) for view in camera.views]
    with subprocess.Popen(
        ["ffmpeg", "-v", "error", "-y", *raw, *coded, path], stdin=subprocess.PIPE
    ) as ffmpeg:
        for _ in range(frames):
            for (x, y), pictures in views:
                picture = next(pictures)
                frame[y : y + picture.shape[0], x : x + picture.shape[1]] = picture
            ffmpeg.stdin.write(cv2.convertScaleAbs(frame, alpha=camera.contrast).tobytes())
    if ffmpeg.returncode != 0:
        raise RuntimeError(f"ffmpeg cannot write {path}")


def make(name, footage, frames, folder):
    """Writes cam0.mp4 and on, and truth.csv."""
    with (footage / "walkers.csv").open(newline="") as file:
        people = [(int(row["frame"]), *(float(row[key]) for key in "xywh")) for row in csv.DictReader(file)]
    samples = [
        picture for number, picture in enumerate(read_clip(footage / "walkers.avi", 0)) if number % 20 == 0
    ]
    street = numpy.median(samples, axis=0).astype(numpy.uint8)
    folder.mkdir(parents=True, exist_ok=True)
    rows = [("source", "frame", *"xywh")]
    for source, camera in enumerate(SITES[name]):
        film(camera, footage, street, frames, folder / f"cam{source}.mp4")
        rows += [(source, *box) for view in camera.views for box in boxes_of(view, people, frames)]
    with (folder / "truth.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
