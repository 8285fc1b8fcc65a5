"""Files as people bring them: damaged, joined late, in sequences, with painted masks, and many."""

import os
import resource
import struct
import subprocess
import zlib

from cameras import require_ffmpeg
from support import Case, command, mailfab, main, tiles

require_ffmpeg()
H264 = ("-c:v", "libx264", "-pix_fmt", "yuv420p", "-g", 10, "-bf", 0, "-sc_threshold", 0)
HEVC = ("-c:v", "libx265", "-pix_fmt", "yuv420p", "-x265-params")
HEVC += ("log-level=none:keyint=10:scenecut=0:bframes=0:open-gop=0:repeat-headers=1",)
GREY, RGB, PALETTE, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6


def ffmpeg(*words):
    words = [str(word) if isinstance(word, int) else word for word in words]
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", "-y", *words], check=True)


def png(width, height, kind, rows, **chunks):
    parts = {"IHDR": struct.pack(">2I5B", width, height, 8, kind, 0, 0, 0), **chunks}
    parts |= {"IDAT": zlib.compress(b"".join(b"\0" + row for row in rows)), "IEND": b""}
    named = (name.encode() + body for name, body in parts.items())
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part)) for part in named
    )


class Files(Case):
    def setUp(self):
        super().setUp()
        self.film = self.clip("film.y4m", 128, 64, 40, squares=5)

    def encoded(self, name, *words):
        ffmpeg("-i", self.film, *words, self.folder / name)
        return self.folder / name

    def counts(self, *words):
        source = self.play(*words, "--tile", 32)[1]["sources"][0]
        return [source[key] for key in ("frames", "lost_frames", "damaged_frames")]

    def warnings(self):
        return [line for line in self.done.stderr.splitlines() if line]


class Damage(Files):
    def test_frames_that_a_transport_stream_lacks_are_counted(self):
        for codec in H264, HEVC:
            path = self.encoded("gap.ts", *codec)
            data = path.read_bytes()
            starts = [at for at in range(0, len(data), 188) if data[at + 1 : at + 3] == b"\x41\0"]
            self.assertEqual((self.counts(path), self.warnings()), ([40, 0, 0], []))
            path.write_bytes(data[: starts[13]] + data[starts[18] :])
            frames, lost, _ = self.counts(path)
            self.assertIn((frames, lost), [(35, 5), (33, 7)])  # a newer HEVC decoder waits for the keyframe
            self.assertRegex(self.done.stderr, rf"\A[^\n]*gap.ts: .* {lost} lost[^\n]*\n\Z")
            self.assertGreater(sum(self.counts(path, "--frames", 30)[1:]), 0)
            self.assertIn("gap.ts: damaged", self.done.stderr)

    def test_a_spoilt_picture_is_counted_and_nothing_of_libav_shows_raw(self):
        path = self.encoded("spoilt.h264", *H264)
        units = path.read_bytes().split(b"\0\0\1")
        second_key = [at for at, unit in enumerate(units) if at and unit[0] & 31 == 5][1]
        units[second_key] = units[second_key][: len(units[second_key]) // 2]
        path.write_bytes(b"\0\0\1".join(units))
        self.assertEqual(self.counts(path), [40, 0, 1])
        self.assertRegex(self.done.stderr, r"\Amailfab: warning: .*spoilt.h264: .* 1 damaged[^\n]*\n\Z")

    def test_pictures_before_the_first_keyframe_are_not_scored(self):
        pictures = {"h264": lambda unit: unit[0] & 31 in (1, 5), "hevc": lambda unit: unit[0] >> 1 & 63 < 32}
        for (name, is_picture), codec in zip(pictures.items(), (H264, HEVC), strict=True):
            path = self.encoded(f"late.{name}", *codec)
            units = path.read_bytes().split(b"\0\0\1")
            places = [at for at, unit in enumerate(units) if at and is_picture(unit)]
            chosen = []
            for missed in 3, 10:
                path.write_bytes(b"\0\0\1".join(u for at, u in enumerate(units) if at not in places[:missed]))
                self.assertEqual((self.counts(path), self.warnings()), ([30, 0, 0], []))
                chosen.append(tiles(self.outputs()[0]))
            self.assertEqual(chosen[0], chosen[1])


class Sequences(Files):
    def test_a_pattern_and_a_folder_play_as_the_film_of_their_pictures(self):
        (self.folder / "shots").mkdir()
        pattern = self.encoded("shots/%d.png", "-start_number", 95)
        (self.folder / "shots" / "notes.txt").write_text("no picture")
        expected = tiles(self.play(self.encoded("film.mkv", "-c:v", "png"), "--tile", 32)[0])
        for name in pattern, pattern.parent, f"file://{pattern}":
            self.assertEqual(tiles(self.play(name, "--tile", 32)[0]), expected)
        self.assertGreater(len(expected), 100)

    def test_pictures_may_differ_and_a_bad_one_is_a_lost_frame(self):
        (shots := self.folder / "shots").mkdir()
        for name, size in ("1.jpg", "128x64"), ("2.png", "50x31"), ("4.bmp", "256x256"):
            self.encoded(f"shots/{name}", "-frames:v", 1, "-s", size)
        (shots / "3.jpg").write_bytes(b"")
        self.assertEqual(self.counts(shots), [3, 1, 0])
        self.assertIn("3.jpg", self.done.stderr)
        self.assert_refused(mailfab("run", shots / "%04d.jpg"), 2, "none that fits")


class Masks(Files):
    def test_only_what_is_painted_dark_is_excluded_whatever_the_name(self):
        layers = {
            "a%20door.png": png(2, 2, GREY, [b"\0\xff"] * 2),
            "%d*.png": png(2, 2, RGBA, [b"\0\0\0\xff\0\0\0\0"] * 2),
            "grey.png": png(2, 2, GREY_ALPHA, [b"\0\xe0\0\x20"] * 2),
            "palette.png": png(2, 2, PALETTE, [b"\0\1"] * 2, PLTE=bytes(6), tRNS=b"\xff\0"),
            "keyed.png": png(2, 2, RGB, [b"\0\0\0\1\1\1"] * 2, tRNS=b"\0\1" * 3),
        }
        for name, picture in layers.items():
            (self.folder / name).write_bytes(picture)
            decisions, _ = self.play(self.film, self.film, "--tile", 32, "--mask", self.folder / name)
            self.assertEqual({line["x"] for line in decisions}, {64, 96}, name)


class Limits(Files):
    def peak_megabytes(self, *words, status=0):
        with subprocess.Popen(command("run", "--backend", "cpu", *words), stdout=subprocess.DEVNULL) as job:
            _, ending, used = os.wait4(job.pid, 0)
        self.assertEqual(os.waitstatus_to_exitcode(ending), status)
        return used.ru_maxrss >> 10

    def test_a_declared_size_takes_no_memory(self):
        (wide := self.folder / "wide.png").write_bytes(png(20000, 10000, RGBA, [bytes(80000)]))
        (hollow := self.folder / "hollow.y4m").write_bytes(b"YUV4MPEG2 W16384 H16384\nFRAME\n")
        usual = self.peak_megabytes(self.film)
        self.assertLess(self.peak_megabytes(wide, status=2), usual + 100)
        self.assertLess(self.peak_megabytes(self.film, "--mask", wide, status=2), usual + 100)
        self.assertLess(self.peak_megabytes(hollow), usual + 300)  # the background that would be learnt

    def test_frames_that_cannot_fit_are_refused(self):
        (huge := self.folder / "huge.y4m").write_bytes(b"YUV4MPEG2 W16384 H16384 C444\nFRAME\n")
        os.truncate(huge, 1 << 30)
        self.assert_refused(mailfab("run", "--backend", "cpu", *[huge] * 3000), 2, "GB, and the host has")

    def test_the_soft_limit_on_open_files_is_raised_and_the_hard_one_is_named(self):
        def limited(hard):
            return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, hard))}

        sources = [self.encoded("film.mp4", *H264), self.film] * 50
        self.assertEqual(self.play(*sources, "--frames", 2, **limited(1024))[1]["frames"], 200)
        self.assert_refused(mailfab("run", "--backend", "cpu", *sources, **limited(128)), 2, "ulimit -Hn")

    def test_many_files_each_get_the_whole_deadline(self):
        sources = [self.encoded("film.ts", *H264)] * 400
        self.assertEqual(self.play(*sources, "--frames", 2, "--timeout", 5)[1]["frames"], 800)


main()
