"""The overlay as Y4M, pixel by pixel against the sources and the decisions."""

import itertools
import math
import os
import subprocess
import threading
import time

from support import BACKEND, main
from watching import PATIENCE_S, Film, WatchCase

COLOURS = [(59, 142, 240), (245, 138, 36), (232, 88, 168)]


class Overlay(WatchCase):
    def film(self):
        return Film(self.overlay.read_bytes())

    def assert_cell(self, film, clip, left, top, decisions):
        """Each tile has its rank's colour at its edge, and what no tile covers is the source's."""
        for frame, pixels in enumerate(clip.frames):
            chosen = [line for line in decisions if line["frame"] == frame]
            for line in (line for line in chosen if min(line["w"], line["h"]) == 32):
                edge = film.rgb(frame, left + line["x"] + 20, top + line["y"])
                self.assertEqual(
                    min(COLOURS, key=lambda colour: math.dist(colour, edge)), COLOURS[line["rank"]]
                )
                self.assertLess(math.dist(COLOURS[line["rank"]], edge), 8)
            for x, y in itertools.product(range(12, clip.width, 8), range(4, clip.height, 8)):
                if not any(0 <= x - line["x"] < 32 and 0 <= y - line["y"] < 32 for line in chosen):
                    grey = [pixels[y * clip.width + x]] * 3
                    self.assertLess(math.dist(film.rgb(frame, left + x, top + y), grey), 4)

    def test_a_source_of_odd_size_keeps_its_pixels(self):
        clip = self.clip("a.y4m", 161, 99, 12)
        decisions, _ = self.play(clip, "--tile", 32, "--focus", 5, "--overlay", self.overlay, ranks=3)
        film = self.film()
        self.assertEqual((film.width, film.height, film.rate, len(film.frames)), (162, 100, "25:1", 12))
        self.assertEqual({line["rank"] for line in decisions}, {0, 1, 2})
        self.assert_cell(film, clip, 0, 0, decisions)

    def test_sources_of_any_size_and_length_make_a_mosaic_over_every_link(self):
        sizes = [(160, 96, 9), (128, 64, 14), (160, 96, 4)]
        clips = [self.clip(f"{i}.y4m", *size, seed=i) for i, size in enumerate(sizes)]
        for transport in {"cpu": ("shm", "mpi"), "cuda": ("p2p", "nccl")}[BACKEND]:
            words = ("--tile", 32, "--focus", 8, "--transport", transport, "--overlay", self.overlay)
            decisions, _ = self.play(*clips, *words, ranks=3, env={"MAILFAB_LANE_BYTES": "8K"})
            film = self.film()
            self.assertEqual((film.width, film.height, len(film.frames)), (320, 192, 14))
            for i, corner in enumerate([(0, 0), (176, 16), (0, 96)]):
                self.assert_cell(film, clips[i], *corner, [line for line in decisions if line["source"] == i])
            self.assertAlmostEqual(
                sum(film.rgb(4, 80, 140)), film.frames[3][140 * 320 + 80] * 1.164 - 19, delta=6
            )
            self.assertEqual(film.rgb(13, 80, 140), film.rgb(4, 80, 140))

    def test_colour_is_kept_and_a_large_source_is_shrunk_to_fit(self):
        width, height, path = 4001, 301, self.folder / "wide.y4m"
        halves = (((81, 145), width, height), ((90, 54), 2001, 151), ((240, 34), 2001, 151))  # red, and green
        planes = b"".join((bytes([a] * (w // 2) + [b] * (w - w // 2))) * h for (a, b), w, h in halves)
        path.write_bytes(
            f"YUV4MPEG2 W{width} H{height} F30000:1001 C420\n".encode() + (b"FRAME\n" + planes) * 2
        )
        self.play(path, "--overlay", self.overlay)
        film = self.film()
        self.assertEqual((film.width, film.height, film.rate), (1920, 144, "30000:1001"))
        for y in 0, 70, 143:
            self.assertLess(math.dist(film.rgb(1, 950, y), (255, 0, 0)), 30)
            self.assertLess(math.dist(film.rgb(1, 970, y), (0, 255, 0)), 45)

    def test_every_layout_of_chroma_keeps_its_colour(self):
        for layout, chroma_bytes in ("420", 32 * 24), ("422", 32 * 48), ("444", 64 * 48):
            planes = b"\x51" * 64 * 48 + b"\x5a" * chroma_bytes + b"\xf0" * chroma_bytes
            path = self.folder / "red.y4m"
            path.write_bytes(f"YUV4MPEG2 W64 H48 F25:1 C{layout}\nFRAME\n".encode() + planes)
            self.play(path, "--focus", 0, *self.everything)
            for x, y in (0, 0), (63, 47):
                self.assertLess(math.dist(self.film().rgb(0, x, y), (255, 0, 0)), 8)

    def test_many_sources_stay_within_full_hd(self):
        self.play(*[self.clip("a.y4m", 320, 200, 2)] * 70, "--overlay", self.overlay, ranks=2)
        film = self.film()
        self.assertEqual((film.width, film.height, len(film.frames)), (9 * 212, 8 * 134, 2))

    def test_a_live_overlay_goes_by_the_clock_and_dims_a_stalled_source(self):
        go_on = threading.Event()
        sources = [self.held_source(self.clip(f"{i}.y4m", 96, 64, 8, squares=0), 4, go_on) for i in range(2)]
        job = self.start(*sources, "--live", *self.everything, ranks=2, stderr=subprocess.DEVNULL)
        then = self.await_metrics(lambda now: now.values_of("source_health", state="stalled") == [1, 1]).one(
            "run_seconds"
        )
        self.await_metrics(lambda now: now.one("run_seconds") > then + 0.4)
        go_on.set()
        self.assertEqual(job.wait(PATIENCE_S), 0)
        film = self.film()
        self.assertTrue(25 <= len(film.frames) <= 25 * self.outputs()[1]["seconds"] + 2)
        for x in 40, 140:
            shades = [film.rgb(frame, x, 30)[0] for frame in range(len(film.frames))]
            self.assertEqual(
                [lit for lit, _ in itertools.groupby(shade > 50 for shade in shades if shade)][:2],
                [True, False],
            )

    def pipe(self):
        os.mkfifo(self.overlay)
        reader = os.open(self.overlay, os.O_RDWR | os.O_NONBLOCK)
        self.addCleanup(os.close, reader)
        return reader

    def test_a_slow_reader_holds_a_lossless_run_back_and_gets_every_frame(self):
        reader, content = self.pipe(), b""
        job = self.start(*[self.clip("a.y4m", 160, 96, 60)] * 2, *self.everything, ranks=2)
        held = self.await_metrics(lambda now: now.one("run_seconds") > 1)
        self.assertLess(max(held.values_of("source_frames_total")), 16)
        for ended in iter(lambda: job.poll() is not None, None):
            try:
                content += os.read(reader, 1 << 20)
            except BlockingIOError:
                if ended:
                    break
                time.sleep(0.001)
        self.assertEqual((job.returncode, len(Film(content).frames)), (0, 60))

    def test_a_reader_that_stops_ends_the_run_in_order(self):
        self.pipe()
        words = ("--overlay", self.overlay, "--timeout", 4 if BACKEND == "cpu" else 20)
        job = self.start(*[self.clip("a.y4m", 160, 96, 60)] * 2, *words, ranks=2, stderr=subprocess.PIPE)
        self.assertIn(b"its reader took nothing", job.communicate(timeout=PATIENCE_S)[1])
        self.assertEqual((job.returncode, self.outputs()[1]["rounds"] < 16), (1, True))


main()
