"""What a worker is handed: tiles in colour, crops around objects, and nothing from under a mask."""

import os
import random
import subprocess

from cameras import needs_encoders
from support import BACKEND, SIDE, Case, command, mailfab, main, tiles, whole

TRANSPORTS = {"cpu": ("shm", "mpi"), "cuda": ("p2p", "nccl")}[BACKEND]
STEPS = {"420": (2, 2), "422": (2, 1), "444": (1, 1), "411": (4, 1)}
BT601, BT709 = (0.299, 0.114), (0.2126, 0.0722)


def rgb(y, u, v, weights, full):
    """From the standards' definitions, in floating point."""
    y, u, v = (
        (y, u - 128, v - 128) if full else ((y - 16) * 255 / 219, *((c - 128) * 255 / 224 for c in (u, v)))
    )
    red, blue = y + 2 * (1 - weights[0]) * v, y + 2 * (1 - weights[1]) * u
    green = (y - weights[0] * red - weights[1] * blue) / (1 - sum(weights))
    return [min(255, max(0, colour)) for colour in (red, green, blue)]


class Coloured:
    """A clip's luma with random chroma, which changes in every frame."""

    def __init__(self, clip, layout, depth=8, full=False, weights=BT601):
        self.clip, self.steps, self.full, self.weights = clip, STEPS[layout], full, weights
        self.columns = -(-clip.width // self.steps[0])
        samples = self.columns * -(-clip.height // self.steps[1])
        chance = random.Random(3)
        self.planes = [(luma, chance.randbytes(samples), chance.randbytes(samples)) for luma in clip.frames]
        words = f"W{clip.width} H{clip.height} F25:1 C{layout}" + (f"p{depth}" if depth > 8 else "")
        with clip.path.open("wb") as file:
            file.write(f"YUV4MPEG2 {words} XCOLORRANGE={'FULL' if full else 'LIMITED'}\n".encode())
            for frame in map(b"".join, self.planes):
                deep = ((sample << depth - 8).to_bytes(2, "little") for sample in frame)
                file.write(b"FRAME\n" + (b"".join(deep) if depth > 8 else frame))

    def __fspath__(self):
        return str(self.clip.path)

    def error(self, frame, x0, y0, w, h, pixels):
        luma, u, v = self.planes[frame]
        worst = 0
        for y in range(h):
            for x in range(w):
                at = (y0 + y) // self.steps[1] * self.columns + (x0 + x) // self.steps[0]
                right = rgb(luma[(y0 + y) * self.clip.width + x0 + x], u[at], v[at], self.weights, self.full)
                worst = max(worst, *(abs(pixels[(c * h + y) * w + x] - right[c]) for c in range(3)))
        return worst


class Colour(Case):
    def assert_true_colour(self, sources, dumped):
        self.assertEqual({tile[0] for tile in dumped}, set(range(len(sources))))
        for (source, frame, *rect), (channels, pixels) in dumped.items():
            if isinstance(sources[source], Coloured):
                self.assertEqual(channels, 3)
                self.assertLess(sources[source].error(frame, *rect, pixels), 1.5, (source, frame, rect))
            else:
                self.assertEqual((channels, pixels), (1, b"".join(sources[source].cut(frame, *rect))))

    def test_every_layout_of_y4m_keeps_its_colour_beside_a_grey_source(self):
        def clip(name):
            return self.clip(f"{name}.y4m", 75, 53, 4, squares=2)

        sources = [Coloured(clip(layout), layout) for layout in STEPS]
        sources += [Coloured(clip("deep"), "420", depth=10), Coloured(clip("full"), "422", full=True)]
        sources += [Coloured(self.clip("hd.y4m", 41, 577, 4, squares=1), "420", weights=BT709), clip("grey")]
        for transport, shape in zip(TRANSPORTS, (("--tile", 16), ("--crop", "23x17")), strict=True):
            with self.subTest(transport):
                words = (*shape, "--focus", 24, "--cap", 3, "--verify", "--transport", transport)
                self.assert_true_colour(sources, self.dump(*sources, *words, ranks=2))

    @needs_encoders
    def test_a_film_is_coloured_by_the_matrix_that_it_names(self):
        for name, weights, height in (("bt709", BT709, 54), ("smpte170m", BT601, 600)):
            with self.subTest(name):
                source = Coloured(self.clip("a.y4m", 48, height, 4, squares=1), "420", weights=weights)
                film = self.folder / f"{name}.mkv"
                encode = ("-vf", f"setparams=colorspace={name}", "-c:v", "ffv1", "-colorspace", name)
                subprocess.run(["ffmpeg", "-v", "error", "-i", source, *encode, film], check=True)
                self.assert_true_colour([source], self.dump(film, "--tile", 16, "--focus", 4))

    def test_a_live_run_of_colour_outlasts_slow_workers(self):
        _, summary = self.play("--frames", 60, "--live", "--work", 200_000, "--focus", 3, "--verify", ranks=2)
        self.assertEqual((summary["frames"], summary["dropped_frames"]), (60, 0))
        self.assertGreater(summary["focus"]["demoted"], 0)


class Crops(Case):
    def test_crops_hold_objects_whole_where_tiles_cut_them_and_on_any_ranks(self):
        clip, small = self.clip("a.y4m", 321, 203, 50), self.clip("small.y4m", 45, 30, 20, squares=1)
        truth = self.folder / "truth.csv"
        truth.write_text("frame,x,y,w,h\n" + "".join(",".join(map(str, box)) + "\n" for box in clip.boxes))
        words = (clip, small, "--focus", 7, "--truth", truth, "--verify")
        expected, summary = self.play(*words, "--crop", "48x40", backend="cpu")
        self.assertGreater(whole(expected, clip.boxes), 0.75)
        self.assertAlmostEqual(summary["recall"]["whole"], whole(expected, clip.boxes), places=3)
        self.assertLess(whole(self.play(*words, "--tile", 44)[0], clip.boxes), 0.5)
        for source, _, x, y, w, h in tiles(expected):
            self.assertEqual((w, h), (45, 30) if source else (48, 40))
            self.assertTrue((x, y) == (0, 0) if source else (x + w <= clip.width and y + h <= clip.height))
        self.assertEqual(tiles(self.play(*words, "--crop", "48X40", ranks=3)[0]), tiles(expected))


class Masks(Case):
    def mask(self, name, width, height, keeps):
        picture = bytes(255 * keeps(x / width) for _ in range(height) for x in range(width))
        header = (
            f"YUV4MPEG2 W{width} H{height} Cmono\nFRAME\n"
            if "y4m" in name
            else f"P5\n{width} {height}\n255\n"
        )
        (self.folder / name).write_bytes(header.encode() + picture)
        return self.folder / name

    def halves(self, *words, **options):
        """For each of two equal sources, whether tiles were chosen on the left and on the right."""
        clip = self.clip("a.y4m", 256, 128, 40, squares=6)
        decisions, _ = self.play(clip, clip, "--tile", 32, "--focus", 30, *words, **options)
        return [
            {"LR"[line["x"] >= 128] for line in decisions if line["source"] == source} for source in (0, 1)
        ]

    def test_each_source_has_its_own_mask_at_any_size(self):
        left, right = (
            self.mask("l=.y4m", 256, 128, lambda x: x < 0.5),
            self.mask("r.y4m", 10, 7, lambda x: x >= 0.5),
        )
        self.assertEqual(self.halves("--mask", f"1={left}"), [{"L", "R"}, {"L"}])
        self.assertEqual(self.halves("--mask", f"0={right}", "--mask", left, ranks=2), [{"R"}, {"L"}])
        self.assertEqual(self.halves("--mask", left, "--revisit", 20), [{"L"}, {"L"}])

    @needs_encoders
    def test_a_mask_may_be_any_picture(self):
        plain = self.mask("left.pgm", 256, 128, lambda x: x < 0.5)
        for name in ("left.png", "left.jpg"):
            subprocess.run(["ffmpeg", "-v", "error", "-i", plain, self.folder / name], check=True)
        for name in ("left.pgm", "left.png", "left.jpg"):
            self.assertEqual(self.halves("--mask", self.folder / name), [{"L"}, {"L"}], name)

    def test_a_dark_mask_excludes_everything_with_a_warning(self):
        self.assertEqual(
            self.halves("--mask", "1=" + str(self.mask("dark.y4m", 4, 4, lambda _: 0)))[1], set()
        )
        self.assertIn("warning: the mask of source 1 is dark", self.done.stderr)

    def test_a_mask_that_cannot_be_used_is_named(self):
        mask = self.mask("m.y4m", SIDE, SIDE, lambda _: 1)
        self.assert_refused(
            mailfab("run", "--mask", self.folder / "gone.png", ranks=2), 2, "mask", "gone.png"
        )
        self.assert_refused(mailfab("run", "--mask", mask, "--summary", mask), 2, "is an input")
        mask.write_bytes(mask.read_bytes()[:-1])
        self.assert_refused(mailfab("run", "--mask", mask), 2, "no whole picture")


class Length(Case):
    def peak_kilobytes(self, clip, laps):
        header, _, frames = clip.clip.path.read_bytes().partition(b"\n")
        outputs = ("--decisions", self.decisions, "--summary", self.summary)
        words = command("run", "-", "--backend", BACKEND, "--tile", 16, *outputs)
        # A sanitizer would keep what is freed.
        env = os.environ | {"ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=0"}
        with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, env=env) as job:
            job.stdin.writelines([header + b"\n", *[frames] * laps])
            job.stdin.flush()
            with open(f"/proc/{job.pid}/status") as status:
                peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
        self.assertEqual(self.outputs()[1]["frames"], laps * len(clip.planes))
        return peak

    def test_memory_does_not_grow_with_the_video(self):
        clip = Coloured(self.clip("a.y4m", 96, 64, 100), "420")
        self.assertLess(self.peak_kilobytes(clip, 80) - self.peak_kilobytes(clip, 10), 1000)


main()
