"""Scenes for the scorer: real clips, and seeded kinds of trouble that vary in strength, size, speed and rate.

A picture is its luma, and its U and V at half size or None. The objects are all in a scene's first camera.
"""

import csv
import functools
import itertools
import os
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy

FOOTAGE = Path(os.environ.get("MAILFAB_FOOTAGE", "clips"))
SIZES = {
    "walkers": (768, 576),
    "clouds": (768, 576),
    "tree": (720, 480),
    "canoe": (320, 240),
    "highway": (320, 240),
}
CLIP_RATE, SECONDS, RATES = 10, 24, (10, 5, 30)
WIDTH, HEIGHT = SIZES["walkers"]


@dataclass
class Scene:
    cameras: list[Iterable]
    truth: Iterable  # for each frame: a list of centres, or a mask
    tile: int = 64
    focus: int = 11
    rate: int = CLIP_RATE


def decode(name, *words):
    return numpy.frombuffer(
        subprocess.check_output(
            ["ffmpeg", "-v", "error", "-i", FOOTAGE / name, *words, "-f", "rawvideo", "-"]
        ),
        numpy.uint8,
    )


@functools.cache
def clip(name, graph="null"):
    width, height = SIZES[name]
    file = name + (".avi" if name == "walkers" else ".mp4")
    frames = decode(file, "-filter_complex", graph, "-pix_fmt", "nv12").reshape(-1, height * 3 // 2, width)
    return [(frame[:height], frame[height:].reshape(height // 2, width // 2, 2)) for frame in frames]


@functools.cache
def labels(name):
    if name != "walkers":
        return decode(f"{name}.masks.mkv", "-pix_fmt", "gray").reshape(-1, *SIZES[name][::-1]) == 255
    centres = [[] for _ in clip(name)]
    with (FOOTAGE / "walkers.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            x, y, w, h = (float(row[key]) for key in "xywh")
            centres[int(row["frame"])].append((x + w / 2, y + h / 2))
    return centres


@functools.cache
def street():
    """The walkers' street without them."""
    return tuple(
        numpy.median(planes, axis=0).astype(numpy.uint8)
        for planes in zip(*clip("walkers")[::24], strict=True)
    )


@functools.cache
def grain():
    return numpy.random.default_rng(0).standard_normal((2 * HEIGHT, 2 * WIDTH), numpy.float32)


class Draw:
    """One seed's dice, rate and stretch of the walkers."""

    def __init__(self, kind, seed):
        self.dice = numpy.random.default_rng([seed, *kind.encode()])
        self.between = self.dice.uniform
        self.rate = RATES[seed % len(RATES)]
        self.times = numpy.arange(SECONDS * self.rate) / self.rate
        self.places = self.dice.integers(790 - SECONDS * CLIP_RATE) + self.times * CLIP_RATE + 1e-6
        self.noise = self.between(1, 3)

    def walkers(self):
        """Their luma. Above the clip's own rate, a frame is a blend of two."""
        for place in self.places:
            (before, _), (after, _) = clip("walkers")[int(place) : int(place) + 2]
            yield cv2.addWeighted(before, 1 - place % 1, after, place % 1, 0, dtype=cv2.CV_32F)

    def noisy(self, plane):
        y, x = self.dice.integers((HEIGHT, WIDTH))
        rows = plane.reshape(len(plane), -1)
        noise = grain()[y : y + rows.shape[0], x : x + rows.shape[1]]
        return cv2.addWeighted(rows, 1, noise, self.noise, 0, dtype=cv2.CV_8U).reshape(plane.shape)

    def grey(self, lumas):
        return ((self.noisy(luma), None) for luma in lumas)

    def scene(self, *cameras):
        return Scene(
            list(cameras), [labels("walkers")[round(place)] for place in self.places], rate=self.rate
        )

    def beside_walkers(self, pictures):
        return self.scene(self.grey(self.walkers()), pictures)


def pool_of_light(x, y, width, height):
    across, down = (numpy.arange(side, dtype=numpy.float32) for side in (WIDTH, HEIGHT))
    return numpy.outer(
        numpy.exp(-(((down - y) / height) ** 2)), numpy.exp(-(((across - x) / width) ** 2))
    ).astype("f")


def dark(draw):
    """Night or fog."""
    contrast, black = draw.between(0.07, 0.3), draw.dice.choice([0, 16, 16, 110])
    return draw.scene(draw.grey(luma * contrast + float(black) for luma in draw.walkers()))


def lamp(draw):
    """Night, with one place well lit."""
    lit = pool_of_light(*draw.between((0, 0, 90, 90), (WIDTH, HEIGHT, 220, 220)))
    light = draw.between(0.08, 0.2) + draw.between(0.8, 1.5) * lit
    return draw.scene(draw.grey(luma * light + 16 for luma in draw.walkers()))


def dusk(draw):
    """The light fails, slowly or at once."""
    gains = numpy.interp(draw.times, [6, 6 + draw.dice.choice([0.01, 2, 10])], [1, draw.between(0.1, 0.25)])
    return draw.scene(
        draw.grey(luma * float(gain) + 8 for luma, gain in zip(draw.walkers(), gains, strict=True))
    )


def rain(draw):
    count, length, level, slant, gain = draw.between((50, 30, 80, -0.5, 0.3), (260, 110, 200, 0.5, 0.8))

    def wet(luma):
        streaks = numpy.zeros(luma.shape, numpy.uint8)
        for x, y, long, bright, wide in draw.between(
            (0, -40, 0.3, 0.3, 1), (WIDTH, HEIGHT, 1, 1, 4), (int(count), 5)
        ):
            end = int(x + slant * long * length), int(y + long * length)
            cv2.line(streaks, (int(x), int(y)), end, bright * level, int(wide))
        return luma * float(gain) + cv2.blur(streaks, (3, 3))

    return draw.scene(draw.grey(map(wet, draw.walkers())))


def insects(draw):
    """Or snow: blurred spots near the lamp, each on its own curve."""
    count, radius, speed, gain = draw.between((4, 5, 300, 0.3), (24, 16, 1200, 0.7))
    places = draw.between(0, (WIDTH, HEIGHT), (int(count), 2))
    headings, sizes = draw.between(0, 7, len(places)), draw.between(0.5, 1.2, len(places)) * radius

    def swarm(luma):
        spots = numpy.zeros(luma.shape, numpy.uint8)
        headings[:] += draw.dice.normal(0, 2 / draw.rate**0.5, len(places))
        steps = numpy.stack([numpy.cos(headings), numpy.sin(headings)], 1) * speed / draw.rate
        places[:] = (places + steps) % (WIDTH, HEIGHT)
        for place, step, size in zip(places, steps, sizes, strict=True):
            cv2.line(spots, place.astype(int), (place + step / 4).astype(int), 150, int(2 * size))
        return luma * float(gain) + cv2.blur(spots, (7, 7))

    return draw.scene(draw.grey(map(swarm, draw.walkers())))


def web(draw):
    """Lit threads that sway before the lens."""
    count, sway, hertz, level, gain = draw.between((3, 3, 0.4, 60, 0.3), (9, 14, 2, 160, 0.7))
    threads = draw.between(0, (WIDTH, WIDTH, 7), (int(count), 3))

    def veiled(luma, time):
        lines = numpy.zeros(luma.shape, numpy.uint8)
        for top, bottom, phase in threads:
            shift = sway * numpy.sin(2 * numpy.pi * hertz * time + phase) * numpy.sin(time + phase)
            cv2.line(lines, (int(top + shift), 0), (int(bottom + shift), HEIGHT), level, 3)
        return luma * float(gain) + cv2.blur(lines, (5, 5))

    return draw.scene(draw.grey(map(veiled, draw.walkers(), draw.times)))


def headlights(draw):
    """A pool of light crosses, and either lights the ground or glares."""
    gain, strength, width, height, y, speed = draw.between(
        (0.2, 0.6, 70, 70, 150, 150), (0.5, 1.5, 180, 180, 450, 600)
    )
    glare, period = draw.dice.choice([0, 0, 0.5]), (WIDTH + 4 * width) / speed + draw.between(1, 3)

    def lit(luma, time):
        pool = pool_of_light((time - 3) % period * speed - 2 * width, y, width, height) * float(
            strength * (time > 3)
        )
        return luma * (float(gain) + pool * float(1 - glare)) + pool * float(120 * glare)

    return draw.scene(draw.grey(map(lit, draw.walkers(), draw.times)))


def presets(draw):
    """An empty neighbour swings between two views."""
    panorama = numpy.hstack([street()[0], cv2.resize(clip("tree")[0][0], (WIDTH, HEIGHT))])
    stay, swing, reach = draw.between((4, 0.05, 150), (9, 1.5, WIDTH))
    turns = numpy.cumsum([stay, swing, stay, swing])
    lefts = numpy.interp(draw.times % turns[-1], turns, [0, reach, reach, 0]).astype(int)
    return draw.beside_walkers(draw.grey(panorama[:, left : left + WIDTH] for left in lefts))


def infrared(draw):
    """An empty neighbour switches to and fro. Plants turn bright, colour goes, and the corners darken."""
    luma, chroma = street()
    plants = cv2.resize(128 - chroma[..., 0].astype("f"), (WIDTH, HEIGHT)) * draw.between(1, 4)
    night = (luma * numpy.float32(draw.between(0.3, 0.8)) + plants) * pool_of_light(
        384, 330, *draw.between(300, 600, 2)
    )
    views, stay = [(luma, chroma), (night, numpy.full_like(chroma, 128))], draw.between(5, 9)
    return draw.beside_walkers(tuple(map(draw.noisy, views[int(time / stay) % 2])) for time in draw.times)


def smear(draw):
    """An empty neighbour loses packets. Below some row it is smeared or grey until the next keyframe."""
    period, lasts = draw.between((5, 0.5), (9, 3))
    rows, grey = draw.dice.integers(0, HEIGHT * 3 // 4, SECONDS), draw.dice.random(SECONDS) < 0.3

    def damaged(time):
        luma, event = draw.noisy(street()[0]), int(time / period)
        if time % period < lasts:
            luma[rows[event] :] = 128 if grey[event] or event == 0 else street()[0][rows[event]]
        return luma, None

    return draw.beside_walkers(map(damaged, draw.times))


def parked(draw):
    """Cars appear in a neighbour, and stay."""
    count, width, every = draw.between((6, 40, 0.2), (16, 90, 0.6))
    size = int(width), int(width * 0.55)
    corners = draw.dice.integers(0, (WIDTH - size[0], HEIGHT - size[1]), (int(count), 2))
    paints = draw.dice.integers(20, 235, (int(count), 4, 7), numpy.uint8)

    def lot(time):
        luma = street()[0].copy()
        for (x, y), paint in zip(corners[: int(time / every)], paints, strict=False):
            luma[y : y + size[1], x : x + size[0]] = cv2.resize(paint, size, interpolation=cv2.INTER_NEAREST)
        return luma

    scene = draw.beside_walkers(draw.grey(map(lot, draw.times)))
    scene.truth = [
        centres if time > 16 else [] for centres, time in zip(scene.truth, draw.times, strict=True)
    ]
    return scene


def colour(draw):
    """Boxes that differ from the street in colour alone."""
    strength, speed = draw.between((14, 20), (70, 150))
    boxes = draw.between((0, 20, 8, 16, 0), (WIDTH / 2, HEIGHT / 2 - 50, 24, 40, 7), (4, 5))

    def corners(time):
        return [
            (int(x + speed * time / 2) % (WIDTH // 2 - 24), int(y), int(w), int(h)) for x, y, w, h, _ in boxes
        ]

    def painted(time):
        chroma = street()[1].astype("f")
        for (x, y, w, h), hue in zip(corners(time) if time >= 1 else [], boxes[:, 4], strict=False):
            chroma[y : y + h, x : x + w] += strength * numpy.array([numpy.cos(hue), numpy.sin(hue)])
        return draw.noisy(street()[0]), draw.noisy(chroma)

    truth = [[(2 * x + w, 2 * y + h) for x, y, w, h in corners(time) if time >= 1] for time in draw.times]
    return Scene([map(painted, draw.times)], truth, rate=draw.rate)


def traffic(draw, shake=0):
    """Large, flat and fast cars in two lanes."""
    size, (length, speed) = SIZES["highway"], draw.between((40, 60), (110, 400))
    road = cv2.resize(street()[0], size, interpolation=cv2.INTER_AREA)
    starts = 2 + numpy.cumsum(draw.between(1.5, 5, 200)) * (length + 60) / speed / 2
    shades = draw.dice.integers(20, 240, len(starts)).tolist()
    pictures, masks = [], []
    for time in draw.times:
        luma, mask = road.copy(), numpy.zeros_like(road)
        for number in numpy.flatnonzero((starts < time) & (time < starts + (size[0] + length) / speed)):
            box = [
                int((time - starts[number]) * speed - length),
                50 + number % 2 * 90,
                int(length),
                int(length / 2),
            ]
            cv2.rectangle(mask, box, 1, -1)
            cv2.rectangle(luma, box, shades[number], -1)
            cv2.rectangle(luma, [box[0] + box[2] // 2, box[1] + 4, box[2] // 5, box[3] - 8], 45, -1)
        pictures.append((draw.noisy(luma), None))
        masks.append(mask > 0)
    scene = Scene([pictures], masks, 32, 8, draw.rate)
    return moved(scene, jitter(draw.dice, shake)) if shake else scene


def moved(scene, poses):
    """Warps a scene and its labels. A pose is a zoom, degrees, and a shift across and down."""
    [pictures], truth = scene.cameras, []
    height, width = pictures[0][0].shape
    warps = [
        numpy.add(cv2.getRotationMatrix2D((width / 2, height / 2), degrees, zoom), [[0, 0, x], [0, 0, y]])
        for zoom, degrees, x, y in itertools.islice(poses, len(pictures))
    ]
    for label, warp in zip(scene.truth, warps, strict=True):
        if isinstance(label, list):
            centres = (warp @ (*centre, 1) for centre in label)
            truth.append([(x, y) for x, y in centres if 0 <= x < width and 0 <= y < height])
        else:
            truth.append(
                cv2.warpAffine(label.view(numpy.uint8), warp, (width, height), flags=cv2.INTER_NEAREST) > 0
            )

    def warped(picture, warp):
        return tuple(
            plane
            if plane is None
            else cv2.warpAffine(plane, warp / (1, 1, step), plane.shape[1::-1], borderMode=cv2.BORDER_REFLECT)
            for plane, step in zip(picture, (1, 2), strict=True)
        )

    return Scene([map(warped, pictures, warps)], truth, scene.tile, scene.focus, scene.rate)


def jitter(dice, pixels):
    while True:
        yield 1, *dice.normal(0, (pixels / 20, pixels, pixels))


def zooms(frames, factors):
    return ((numpy.interp(number % frames[-1], frames, factors), 0, 0, 0) for number in itertools.count())


def zoom(draw):
    """A real clip, with a lens that zooms in, waits, and zooms out."""
    factor, moving, waiting = draw.between((1.2, 10, 10), (2.2, 70, 60))
    name = draw.dice.choice(["highway", "clouds"])
    scene = small(name, draw.dice.integers(1200) if name == "highway" else 0)
    return moved(scene, zooms(numpy.cumsum([0, waiting, moving, waiting, moving]), [1, 1, factor, factor, 1]))


def real(name, graph="null"):
    tile, focus = (32, 8) if SIZES[name][0] < WIDTH else (64, 11)
    return Scene(
        [clip(name) if graph == "null" else clip.__wrapped__(name, graph)], labels(name), tile, focus
    )


def small(name, first=0):
    """Up to 300 frames at 320 x 240."""
    size, stretch = SIZES["highway"], slice(first, first + 300)
    pictures = [
        (
            cv2.resize(luma, size, interpolation=cv2.INTER_AREA),
            cv2.resize(chroma, (size[0] // 2, size[1] // 2)),
        )
        for luma, chroma in clip(name)[stretch]
    ]
    return Scene(
        [pictures], [cv2.resize(mask.view(numpy.uint8), size) > 0 for mask in labels(name)[stretch]], 32, 8
    )


def shaken(name, pixels):
    return moved(real(name), jitter(numpy.random.default_rng(1), pixels))


def in_four_steps(step):
    """0 at first, and `step` more over 20 frames, four times."""
    frames = [frame + more for frame in (150, 300, 450, 600) for more in (0, 20)]
    return step * numpy.interp(range(795), frames, [0, 1, 1, 2, 2, 3, 3, 4])


KINDS = {
    kind.__name__: kind
    for kind in (
        dark,
        lamp,
        dusk,
        rain,
        insects,
        web,
        headlights,
        presets,
        infrared,
        smear,
        parked,
        colour,
        traffic,
        zoom,
    )
}
ODD = "mod(floor(n/100),2)"
CLIPS = {
    "walkers": lambda: real("walkers"),
    "gain": lambda: real(
        "walkers",
        "lutyuv=y=0.6*val:enable='between(mod(n,400),100,199)',lutyuv=y='min(255,1.4*val)':enable='gte(mod(n,400),300)'",
    ),
    "offset": lambda: real("walkers", f"lutyuv=y='min(255,45+val)':enable='{ODD}'"),
    "half": lambda: real(
        "walkers", f"split[a][b];[b]crop=384:576:0:0,lutyuv=y=0.6*val[c];[a][c]overlay=enable='{ODD}'"
    ),
    "noise": lambda: real("walkers", "noise=c0s=40:c0f=t:c0_seed=1"),
    "shake": lambda: real(
        "walkers",
        "pad=776:584:4:4,fillborders=4:4:4:4:smear,crop=768:576:'4+4*sin(n*2.4)':'4+4*sin(n*3.7+1)':exact=1",
    ),
    "tree": lambda: Scene([clip("walkers"), clip("tree")], labels("walkers")),
    "clouds": lambda: real("clouds"),
    "canoe": lambda: real("canoe"),
    "highway": lambda: real("highway"),
    "walkers-jitter": lambda: shaken("walkers", 3),
    "slow-zoom": lambda: moved(real("walkers"), zooms([0, 795], [1, 1.3])),
    "zoom-steps": lambda: moved(real("walkers"), ((1.15**steps, 0, 0, 0) for steps in in_four_steps(1))),
    "zoom-cycle": lambda: moved(real("walkers"), zooms([0, 125, 250], [1, 1.5, 1])),
    "pan-steps": lambda: moved(real("walkers"), ((1, 0, -x, 0) for x in in_four_steps(60))),
    "clouds-jitter": lambda: shaken("clouds", 6),
    "clouds-zoom": lambda: moved(small("clouds"), zooms([0, 125, 250], [1, 1.5, 1])),
    "canoe-jitter": lambda: shaken("canoe", 2),
    "cars": lambda: traffic(Draw("cars", 0)),
    "cars-jitter": lambda: traffic(Draw("cars", 3), shake=2),
}


def make(name, seed=0):
    return CLIPS[name]() if name in CLIPS else KINDS[name](Draw(name, seed))


def objects_by_tile(scene, shape):
    """[frame, row, column]: the centres or the labelled pixels in each tile of the first camera."""
    rows, columns = (range(0, side, scene.tile) for side in shape)
    counts = numpy.zeros((len(scene.truth), len(rows), len(columns)), numpy.int32)
    for frame, label in zip(counts, scene.truth, strict=True):
        if isinstance(label, list):
            for x, y in label:
                frame[
                    min(int(y // scene.tile), len(rows) - 1), min(int(x // scene.tile), len(columns) - 1)
                ] += 1
        else:
            frame[:] = sum_tiles(label, scene.tile)
    return counts


def sum_tiles(mask, tile):
    sums = cv2.integral(mask.view(numpy.uint8))
    corners = sums[numpy.ix_(*([*range(0, side, tile), side] for side in mask.shape))]
    return numpy.diff(numpy.diff(corners, axis=0), axis=1)
