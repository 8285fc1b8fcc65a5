"""Which decoder a source gets, and that each gives the same pixels: on the CPU those of the ffmpeg program,
and on NVDEC those of the CPU."""

import itertools
import subprocess
import tempfile
import unittest
from pathlib import Path

import films
from cameras import Camera, refuses, require_ffmpeg, sends
from support import BACKEND, BUILD, Case, mailfab, main, skip

KEPT = tempfile.TemporaryDirectory()
EVERY_TILE = ("--tile", 128, "--focus", 4000, "--revisit", 1, "--verify")
AS_I420 = ("-fps_mode", "passthrough", "-pix_fmt", "yuv420p", "-color_range", "tv")
ON_NVDEC = ("h264", "hevc", "h264-full", "hevc-full", "hevc-10", "hevc-12", "h264-interlaced")
NOT_ON_NVDEC = {
    "h264-422.mp4": "h264 in yuv422p",
    "hevc-444.mp4": "hevc in yuv444p",
    "h264-grey.mp4": "monochrome",
    "h264-grey.ts": "monochrome",
    "h264-tiny.mp4": "NVDEC declined",
    "mpeg4.avi": "other pixels than the CPU for mpeg4",
    "mjpeg.avi": "other pixels than the CPU for mjpeg",
}


def film(name):
    return films.film(name, Path(KEPT.name))


class Films(Case):
    def joined(self, *names):
        path = self.folder / f"{names[0]}-joined.ts"
        path.write_bytes(b"".join(film(name).read_bytes() for name in names))
        return path

    def layouts(self):
        return [
            *(film(f"{name}.mp4") for name in ON_NVDEC),
            *(films.turned(film("h264.mp4"), turn, self.folder) for turn in films.TURNS),
            self.joined("h264-small.ts", "h264-large.ts"),
        ]

    def pixels(self, sources, *words, **options):
        """For each source, its tiles and its part of the summary."""
        dumped = self.dump(*sources, *EVERY_TILE, *words, **options)
        return [
            ({tile[1:]: pixels for tile, pixels in dumped.items() if tile[0] == number}, facts)
            for number, facts in enumerate(self.outputs()[1]["sources"])
        ]

    def assert_same(self, sources, results, references):
        for source, (tiles, facts), (right, reference) in zip(sources, results, references, strict=True):
            with self.subTest(source.name):
                self.assertEqual(facts["frames"], reference["frames"])
                self.assertGreater(len({tile[0] for tile in right}), facts["frames"] / 2)
                self.assertEqual(tiles.keys(), right.keys())
                self.assertEqual([tile for tile in right if tiles[tile] != right[tile]], [])


@unittest.skipUnless(BACKEND == "cpu", "the other class tests the GPU")
class OnTheCpu(Films):
    def test_every_layout_gives_what_the_ffmpeg_program_does(self):
        sources = [*self.layouts(), film("h264-10.mp4"), *map(film, NOT_ON_NVDEC)]
        for name, words in {
            "rgb.mkv": "-c:v png -pix_fmt rgb24",
            "odd.mkv": "-vf scale=75:53 -c:v ffv1 -pix_fmt yuv444p",
            "grey.mkv": "-c:v ffv1 -pix_fmt gray",
            "palette.gif": "",
            "two-streams.mkv": "-map 0 -map 0 -s:v:0 64x48 -c:v ffv1 -disposition:v 0",
        }.items():
            sources.append(self.folder / name)
            self.ffmpeg("-i", film("h264.mp4"), *words.split(), sources[-1])
        sources.append(self.folder / "edited.mp4")  # its edit list hides the keyframe
        self.ffmpeg("-ss", "0.1", "-i", film("h264.mp4"), "-c", "copy", sources[-1])
        converted = [self.folder / f"{source.name}.y4m" for source in sources]
        for source, y4m in zip(sources, converted, strict=True):
            self.ffmpeg("-i", source, *AS_I420, y4m)
        references, results = self.pixels(converted), self.pixels(sources)
        self.assert_same(sources, results, references)
        self.assertEqual([line for line in self.done.stderr.splitlines() if "joined" not in line], [])
        self.assertEqual({facts["decoder"] for _, facts in references}, {"none"})
        self.assertEqual({facts["decoder"] for _, facts in results}, {"cpu"})

    def ffmpeg(self, *words):
        subprocess.run(["ffmpeg", "-nostdin", "-v", "fatal", *words], check=True)

    def test_the_summary_says_why_and_a_named_gpu_is_refused(self):
        for words, reasons in ((), "CPU backend|no CUDA"), (("--decoder", "cpu"), "--decoder cpu"):
            self.assertRegex(self.play(film("h264.mp4"), *words)[1]["sources"][0]["decoder_reason"], reasons)
        done = mailfab("run", film("h264.mp4"), "--backend", "cpu", "--decoder", "gpu", ranks=2)
        self.assert_refused(done, 1, "--decoder gpu cannot be had")


@unittest.skipUnless(BACKEND == "cuda", "it needs a GPU")
class OnNvdec(Films):
    def test_every_layout_gives_what_the_cpu_does(self):
        odd = ("hevc-10-full", "h264-cropped", "h264-lossless")
        sources = [
            *self.layouts(),
            *(film(f"{name}.mp4") for name in odd),
            films.turned(film("hevc-10.mp4"), "left", self.folder),
            self.joined("hevc-10-large.ts", "hevc-10-small.ts"),
        ]
        results = self.pixels(sources)
        self.assert_same(sources, results, self.pixels(sources, "--decoder", "cpu"))
        self.assertEqual({(facts["decoder"], facts["decoder_reason"]) for _, facts in results}, {("gpu", "")})

    def test_1080p_gives_the_same_crops_and_overlay_on_two_ranks(self):
        sources, seen = [film("camera-h264.mp4"), film("camera-hevc.mp4")], []
        overlay, report = self.folder / "overlay.y4m", self.folder / "report.html"
        for decoder in "gpu", "cpu":
            words = (*sources, "--decoder", decoder, "--frames", 30, "--verify")
            seen.append(self.dump(*words, "--crop", "65x129", ranks=2))
            self.play(*words, "--overlay", overlay, "--report", report)
            seen.append(overlay.read_bytes())
            self.assertIn("data:image", report.read_text())
        self.assertGreater(len(seen[0]), 100)
        self.assertTrue(seen[:2] == seen[2:])

    def test_what_nvdec_cannot_match_is_on_the_cpu_with_the_reason(self):
        sources = [*map(film, NOT_ON_NVDEC), self.joined("h264-small.ts")]
        results = self.pixels(sources)
        self.assert_same(sources, results, self.pixels(sources, "--decoder", "cpu"))
        self.assertEqual([facts["decoder"] for _, facts in results], ["cpu"] * len(NOT_ON_NVDEC) + ["gpu"])
        for (_, facts), reason in zip(results, NOT_ON_NVDEC.values(), strict=False):
            self.assertIn(reason, facts["decoder_reason"])

    def test_a_named_gpu_takes_the_older_codecs_and_refuses_what_it_cannot_decode(self):
        _, summary = self.play(film("mpeg4.avi"), film("mjpeg.avi"), "--decoder", "gpu")
        self.assertEqual(
            [(s["decoder"], s["frames"]) for s in summary["sources"]], [("gpu", films.FRAMES)] * 2
        )
        done = mailfab("run", film("h264-422.mp4"), "--decoder", "gpu")
        self.assert_refused(done, 1, "h264-422.mp4", "yuv422p", "--decoder auto")

    def test_when_nvdec_fails_the_cpu_takes_over_and_no_frame_changes(self):
        sources = [film("h264.mp4"), film("hevc.mp4"), film("hevc-10.mp4")]
        references = self.pixels(sources, "--decoder", "cpu")
        failing = {"LD_PRELOAD": str(BUILD / "lib" / "failing_nvdec.so")}
        for packet, more in (0, {"FAIL_FOR_MEMORY": "1"}), (9, {}), (14, {}), (films.FRAMES, {}):
            results = self.pixels(sources, env=failing | more | {"FAIL_AT_PACKET": str(packet)})
            self.assert_same(sources, results, references)
            for _, facts in results:
                self.assertEqual((facts["decoder"], facts["lost_frames"]), ("cpu", 0))
                self.assertIn("NVDEC failed", facts["decoder_reason"])
        done = mailfab("run", sources[0], "--decoder", "gpu", env=failing | {"FAIL_AT_PACKET": "14"})
        self.assertEqual(done.returncode, 1)
        self.assertIn("NVDEC failed", done.stderr)

    def test_a_frozen_picture_is_found_on_the_gpu_and_a_late_camera_joins_there(self):
        moving, still = film("h264-small.ts").read_bytes(), film("h264-still.ts").read_bytes()
        cameras = [
            self.enterContext(Camera(*script))
            for script in (
                [sends(itertools.repeat(moving), 1)],
                [sends(itertools.repeat(still), 1)],
                [refuses, sends(itertools.repeat(film("h264-large.ts").read_bytes()), 2)],
            )
        ]
        _, summary = self.play(*(camera.url for camera in cameras), "--live", "--frames", 110, "--verify")
        self.assertEqual([source["decoder"] for source in summary["sources"]], ["gpu"] * 3)
        self.assertEqual(summary["sources"][2]["frames"], 110)
        frozen = [f"{camera.url.partition('@')[2]} is frozen" in self.done.stderr for camera in cameras]
        self.assertEqual(frozen, [False, True, False])


require_ffmpeg(with_encoders=BACKEND == "cpu")
try:
    film("hevc.mp4")
    film("h264.mp4")
except films.MissingFilmError as error:
    skip(error)
main()
