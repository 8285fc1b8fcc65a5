"""With --live, a source that stalls, freezes or dies is flagged and retried, and holds no other back."""

import contextlib
import itertools
import os
import subprocess
import threading
import time

from cameras import (
    Camera,
    RtspCamera,
    gives_file,
    header,
    needs_encoders,
    needs_ffmpeg,
    paced,
    plays,
    refuses,
    streams_h264,
)
from support import Case, mailfab, main


class Live(Case):
    def setUp(self):
        super().setUp()
        self.film = self.clip("film.y4m", 96, 64, 40)

    def pipe(self, name, pictures):
        """A named pipe that gives the pictures as they come."""

        def write():
            with contextlib.suppress(OSError), open(self.folder / name, "wb", buffering=0) as pipe:
                pipe.write(header(self.film))
                for picture in pictures:
                    pipe.write(b"FRAME\n" + picture)

        os.mkfifo(self.folder / name)
        threading.Thread(target=write, daemon=True).start()
        return self.folder / name

    def pictures(self, count):
        return itertools.islice(itertools.cycle(self.film.frames), count)

    def live(self, *words, **options):
        decisions, summary = self.play(*words, "--live", "--tile", 32, "--verify", **options)
        for text in (self.done.stdout, self.done.stderr, self.summary.read_text()):
            self.assertNotIn("hunter2", text)
        return decisions, summary["sources"]


class Pipes(Live):
    def assert_from_their_frames(self, dumped):
        for (_, frame, *rect), (_, pixels) in dumped.items():
            self.assertEqual(pixels, b"".join(self.film.cut(frame % len(self.film.frames), *rect)))

    def test_a_source_that_stalls_holds_no_other_back_on_any_rank(self):
        """The stalled source goes on only once the other has given far more than any buffer holds."""
        for ranks in (1, 2):
            others_played = threading.Event()

            def steady(played=others_played):
                yield from paced(self.pictures(150))
                played.set()
                yield from paced(self.pictures(20))

            def stalling(played=others_played):
                yield from paced(self.pictures(10))
                played.wait(60)
                yield from paced(self.pictures(10))

            pipes = self.pipe(f"steady{ranks}", steady()), self.pipe(f"stalling{ranks}", stalling())
            decisions, sources = self.live(*pipes, ranks=ranks)
            self.assertEqual([(s["frames"], s["health"]) for s in sources], [(170, "ended"), (20, "ended")])
            self.assertGreaterEqual(sources[1]["outages"], 1)
            self.assertRegex(self.done.stderr, rf"stalling{ranks} is stalled\n(.*\n)*.*{ranks} is giving new")
            resumed = min(line["round"] for line in decisions if line["source"] == 1 and line["frame"] >= 10)
            meanwhile = {
                line["frame"] for line in decisions if line["source"] == 0 and line["round"] < resumed
            }
            self.assertGreater(len(meanwhile), 80)

    def test_sources_of_different_rates_keep_their_own_frames(self):
        fast, slow = (
            self.pipe("fast", paced(self.pictures(80))),
            self.pipe("slow", paced(self.pictures(8), 5)),
        )
        dumped = self.dump(fast, slow, "--live", "--tile", 32, "--pin", 3, "--revisit", 9, ranks=2)
        last_frames = [max(frame for source, frame, *_ in dumped if source == which) for which in (0, 1)]
        self.assertEqual(last_frames, [79, 7])
        self.assert_from_their_frames(dumped)

    def test_a_run_that_cannot_keep_up_drops_old_frames_and_counts_them(self):
        camera = self.pipe("camera", paced(self.pictures(150)))
        dumped = self.dump(camera, "--live", "--tile", 32, env={"TILE_DUMP_BLOCKS_MS": "150"})
        summary = self.outputs()[1]
        self.assertEqual(summary["frames"], 150)
        self.assertGreater(summary["dropped_frames"], 0)
        self.assertLessEqual(len({tile[1] for tile in dumped}), 150 - summary["dropped_frames"])
        self.assert_from_their_frames(dumped)

    def test_a_run_ends_when_every_source_has_been_silent_for_the_timeout(self):
        over = threading.Event()
        self.addCleanup(over.set)
        silent = self.pipe("silent", itertools.chain(self.pictures(5), iter(over.wait, True)))
        _, sources = self.live(silent, "--timeout", 2)
        self.assertEqual((sources[0]["frames"], sources[0]["health"]), (5, "stalled"))
        self.assertIn("no source has come back", self.done.stderr)

    def test_without_live_a_silent_source_is_blamed_and_not_its_rank(self):
        over = threading.Event()
        self.addCleanup(over.set)
        silent = self.pipe("silent", itertools.chain(self.pictures(5), iter(over.wait, True)))
        outputs = ("--decisions", self.decisions, "--summary", self.summary)
        done = mailfab("run", silent, "--timeout", 4, *outputs, ranks=2)
        self.assertEqual(done.returncode, 1)
        self.assertIn("silent: frame 5: no data came for 3 s", done.stderr)
        self.assertNotIn("waiting for rank", done.stderr)
        self.assertEqual(self.outputs()[1]["frames"], 5)

    def test_a_damaged_source_fails_the_run_only_once_the_others_have_played(self):
        damaged = self.folder / "damaged.y4m"
        damaged.write_bytes(header(self.film) + b"FRAME\n" + self.film.frames[0] + b"noise\n")
        steady = self.pipe("steady", paced(self.pictures(30)))
        done = mailfab(
            "run", steady, damaged, "--live", "--decisions", self.decisions, "--summary", self.summary
        )
        self.assertEqual(done.returncode, 2)
        self.assertIn("FRAME marker is missing", done.stderr.splitlines()[-1])
        facts = [(source["frames"], source["health"]) for source in self.outputs()[1]["sources"]]
        self.assertEqual(facts, [(30, "ended"), (1, "down")])


class Passwords(Case):
    def test_a_url_in_the_wrong_place_keeps_its_password(self):
        for url in ("rtsp://ann:hunter2@127.0.0.1/door", "http://127.0.0.1/door?pwd=hunter2"):
            options = ("--focus", "--truth", "--analyser", "--weights", "--backend")
            for words in ((), ("info",), *(("run", option) for option in options)):
                with self.subTest(words):
                    self.assert_refused(mailfab(*words, url), 2, url.replace("hunter2", "***"))


@needs_ffmpeg
class Cameras(Live):
    def camera(self, *script, kind=Camera):
        return self.enterContext(kind(*script))

    def test_cameras_that_stall_freeze_or_die_are_flagged_and_called_again(self):
        fates = {"stalls": "is stalled", "freezes": "is frozen", "dies": "it is down, and will be retried"}
        well = plays(self.film, rate=200)
        # The refusal makes each outage long enough to be seen by a rank that is off the CPU for a while.
        cameras = [self.camera(plays(self.film, 30, then=fate), refuses, well) for fate in fates]
        decisions, sources = self.live(*(camera.url for camera in cameras), "--frames", 400, ranks=2)
        for number, (camera, warning) in enumerate(zip(cameras, fates.values(), strict=True)):
            name = camera.url.replace("hunter2", "***")
            about_it = "\n".join(line for line in self.done.stderr.splitlines() if name in line)
            self.assertRegex(about_it, f"{warning}\n(.*\n)*.*is giving new frames again")
            self.assertEqual((sources[number]["frames"], sources[number]["health"]), (400, "ended"))
            self.assertEqual(sources[number]["retries"], camera.connections - 1)
            self.assertGreater(camera.connections, 1)
            self.assertGreater(max(line["frame"] for line in decisions if line["source"] == number), 390)

    def test_a_camera_that_is_down_at_the_start_joins_at_the_size_of_another_source(self):
        late = self.camera(refuses, refuses, plays(self.clip("large.y4m", 192, 128, 40)))
        decisions, sources = self.live(late.url, self.film, "--frames", 30, ranks=2)
        facts = [sources[0][key] for key in ("width", "height", "frames", "retries", "outages")]
        self.assertEqual(facts, [96, 64, 30, 2, 1])
        self.assertEqual({line["source"] for line in decisions}, {0, 1})
        self.assertIn("HTTP 503 Service Unavailable", self.done.stderr)

    def test_a_slow_camera_that_joins_late_is_judged_by_its_own_rate(self):
        def slow(_, peer):
            peer.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + header(self.film, 1))
            for burst in paced((self.film.frames[:20], self.film.frames[20:]), 0.3):
                peer.sendall(b"".join(b"FRAME\n" + picture for picture in burst))

        _, sources = self.live(self.film, self.camera(refuses, refuses, slow).url, "--frames", 30)
        self.assertEqual([sources[1][key] for key in ("frames", "outages", "retries")], [30, 1, 2])

    def test_a_camera_that_never_returns_does_not_keep_the_run_alive(self):
        started = time.monotonic()
        _, sources = self.live(self.film, self.camera(plays(self.film, 20), refuses).url, "--timeout", 4)
        self.assertEqual([(s["frames"], s["health"]) for s in sources], [(40, "ended"), (20, "down")])
        self.assertLess(sources[1]["retries"], time.monotonic() - started + 4)

    def test_when_no_source_answers_the_run_is_refused(self):
        done = mailfab("run", "--live", self.camera(refuses).url, self.camera(refuses).url, ranks=2)
        self.assert_refused(done, 2, "ann:***@127.0.0.1", "HTTP 503 Service Unavailable")

    def test_a_lone_camera_that_does_not_answer_at_once_gets_a_second_try(self):
        _, sources = self.live(self.camera(refuses, plays(self.film)).url, "--frames", 10)
        self.assertEqual([sources[0][key] for key in ("frames", "outages")], [10, 0])

    def test_a_recording_on_a_server_is_played_once(self):
        server = self.camera(gives_file(self.film.path))
        _, sources = self.live(server.url)
        self.assertEqual([sources[0][key] for key in ("frames", "retries", "health")], [40, 0, "ended"])

    @needs_encoders
    def test_a_recording_that_is_cut_short_is_played_once_too(self):
        cut = self.folder / "cut.mkv"
        subprocess.run(["ffmpeg", "-v", "error", "-i", self.film, "-c:v", "ffv1", cut], check=True)
        os.truncate(cut, cut.stat().st_size * 2 // 3)
        _, sources = self.live(self.camera(gives_file(cut)).url, "--frames", 100)
        self.assertEqual([sources[0][key] for key in ("retries", "health")], [0, "ended"])
        self.assertIn(sources[0]["frames"], range(1, 40))
        self.assertIn("cut short", self.done.stderr)

    def test_a_recording_whose_server_breaks_off_is_called_again(self):
        _, sources = self.live(self.camera(gives_file(self.film.path, 0.51), gives_file(self.film.path)).url)
        self.assertEqual([sources[0][key] for key in ("frames", "retries", "health")], [60, 1, "ended"])

    @needs_encoders
    def test_a_stream_whose_length_is_zero_is_no_recording(self):
        flv = self.folder / "live.flv"
        flv.write_bytes(subprocess.check_output(["ffmpeg", "-v", "error", "-i", self.film, "-f", "flv", "-"]))
        _, sources = self.live(self.camera(gives_file(flv)).url, "--frames", 60)
        self.assertEqual([sources[0][key] for key in ("frames", "retries")], [60, 1])

    def test_without_live_a_stream_is_played_to_its_end_and_a_stall_is_an_error(self):
        self.assertEqual(self.play(self.camera(plays(self.film, 25)).url)[1]["frames"], 25)
        done = mailfab("run", self.camera(plays(self.film, 25, then="stalls")).url, "--timeout", 3)
        self.assertEqual(done.returncode, 1)
        self.assertIn("no data came for 3 s", done.stderr)

    @needs_encoders
    def test_rtsp_is_played_and_called_again(self):
        camera = self.camera(streams_h264(self.film, 60), streams_h264(self.film), kind=RtspCamera)
        decisions, sources = self.live(camera.url, "--frames", 100)
        self.assertEqual([sources[0][key] for key in ("width", "frames", "retries")], [96, 100, 1])
        self.assertGreater(len({line["frame"] for line in decisions}), 50)


main()
