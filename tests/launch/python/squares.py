"""A clip of a bright square that moves, and models that find it, or fail. A command may name them."""

import ctypes
import itertools
import time

import mailfab
import numpy

FRAMES, SIDE = 40, 24
calls = itertools.count()


def place_of(frame):
    return 20 + abs((3 * frame + 250) % 500 - 250), 60


def write_clip(path, length=FRAMES):
    ground = numpy.random.default_rng(0).integers(60, 90, (192, 320), numpy.uint8)
    with open(path, "wb") as file:
        file.write(b"YUV4MPEG2 W320 H192 F25:1 Cmono\n")
        for number in range(length):
            frame, (x, y) = ground.copy(), place_of(number)
            frame[y : y + SIDE, x : x + SIDE] = 240
            file.write(b"FRAME\n" + frame.tobytes())
    return path


def runs_of(marks):
    return numpy.flatnonzero(numpy.diff(marks, prepend=False, append=False)).reshape(-1, 2)


def boxes_in(bright, left=0, top=0):
    """Cuts the picture along its dark rows and columns."""
    parts = list(itertools.product(runs_of(bright.any(1)), runs_of(bright.any(0))))
    for (y0, y1), (x0, x1) in parts:
        if len(parts) == 1:
            yield [left + x0, top + y0, left + x1, top + y1, 0.9, 0]
        else:
            yield from boxes_in(bright[y0:y1, x0:x1], left + x0, top + y0)


def find(batch):
    return [list(boxes_in(picture[0] > 0.65)) for picture in batch]


def talking(batch):
    print("a word from the model")
    return find(batch)


def failing(how, after=15):
    return lambda batch: find(batch) if next(calls) < after else how(batch)


def on_rank_1(batch):
    return 1 / 0 if mailfab.launcher_rank() == 1 else find(batch)


raising = failing(lambda _: 1 / 0)
raising_on_rank_1 = failing(on_rank_1, after=3)
sleeping = failing(lambda _: time.sleep(1000))
holding_the_gil = failing(lambda _: ctypes.PyDLL(None).sleep(1000))
holding_the_gil_at_once = failing(lambda _: ctypes.PyDLL(None).sleep(1000), after=0)
raving = failing(lambda batch: [[[0, 0, 9, 9, numpy.nan, 0]]] * len(batch))
