"""The summary and the metrics, beside figures worked out from the decisions."""

import os
import threading
from collections import Counter

from support import BACKEND, main, tiles
from watching import AWKWARD_SHOWN, FLASH, PATIENCE_S, Metrics, WatchCase


class Figures(WatchCase):
    def assert_mailboxes(self, summary, metrics):
        for name, pushed in (
            ("peripheral", summary["peripheral"]["pushed"]),
            ("focus", summary["focus"]["analysed"]),
        ):
            whole, parts = (
                summary["mailboxes"][name],
                [rank["mailboxes"][name] for rank in summary["per_rank"]],
            )
            self.assertEqual((whole["pushed"], whole["popped"], whole["depth"]), (pushed, pushed, 0))
            self.assertEqual(
                metrics.values_of("mailbox_pushed_total", mailbox=name), [part["pushed"] for part in parts]
            )
            self.assertAlmostEqual(whole["per_second"] * metrics.one("run_seconds") / pushed, 1, delta=0.01)
            self.assertTrue(
                0 < whole["latency_us"]["p50"] <= whole["latency_us"]["p95"] <= whole["latency_us"]["p99"]
            )
            for percentile in 50, 95, 99:
                latency = whole["latency_us"][f"p{percentile}"]
                self.assertEqual(latency, max(part["latency_us"][f"p{percentile}"] for part in parts))
                told = metrics.values_of("mailbox_latency_seconds", mailbox=name, percentile=percentile)
                self.assertAlmostEqual(max(told) * 1e6, latency, delta=0.01)

    def test_they_cover_the_whole_job_and_change_no_decision(self):
        clips = [self.clip(f"{i}.y4m", 160 + 33 * i, 96, 30 - 7 * i, seed=i) for i in range(3)]
        words = (*clips, "--tile", 32, "--focus", 6, "--truth", self.truth(clips[0]))
        expected, plain = self.play(*words, backend="cpu")
        decisions, summary = self.play(*words, *self.everything, ranks=2)
        metrics = Metrics(self.metrics)
        self.assertEqual(tiles(decisions), tiles(expected))
        for key in "focus", "sources", "recall":
            self.assertEqual(summary[key], plain[key])
        self.assertEqual(summary["peripheral"]["carried"], summary["peripheral"]["pushed"])
        self.assert_mailboxes(summary, metrics)
        chosen = Counter(line["source"] for line in decisions)
        for i, source in enumerate(summary["sources"]):
            self.assertEqual((source["chosen"], source["health"]), (chosen[i], "ended"))
            self.assertAlmostEqual(source["share"], chosen[i] / len(decisions), places=3)
            self.assertAlmostEqual(metrics.one("source_share", source=i), source["share"], places=3)
            self.assertAlmostEqual(metrics.one("source_trust", source=i), source["trust"], places=3)
            self.assertEqual(metrics.values_of("source_health", source=i), [0, 0, 0, 0, 1, 0])
        self.assertEqual(metrics.values_of("source_frames_total"), [30, 23, 16])
        by_rank = Counter(line["rank"] for line in decisions)
        self.assertEqual(metrics.values_of("rank_analysed_total"), [by_rank[0], by_rank[1]])
        self.assertEqual(metrics.one("tiles_churn_total"), summary["focus"]["churn"])
        self.assertEqual(
            sum(metrics.values_of("tile_bytes_total")), sum(line["w"] * line["h"] for line in decisions)
        )
        self.assertEqual((summary["gpu_share"], metrics.one("gpu_share")), (BACKEND == "cuda",) * 2)
        self.assertEqual((metrics.one("running"), summary["per_rank"][1]["attention"]), (0, None))
        self.assertAlmostEqual(metrics.one("insight_gain"), summary["recall"]["gain"], delta=0.01)
        self.assertEqual([name for name in os.listdir(self.folder) if name.startswith(".")], [])

    def test_recall_stands_beside_that_of_random_tiles_or_crops(self):
        clip = self.clip("a.y4m", 256, 128, 30, squares=2)
        for words, chance in (("--tile", 32), 4 / 32), (("--crop", "32x64"), 4 / 16):
            decisions, summary = self.play(clip, "--focus", 4, "--truth", self.truth(clip), *words)
            whole = sum(
                any(
                    frame == at and a <= x and b <= y and x + w <= a + c and y + h <= b + d
                    for _, at, a, b, c, d in tiles(decisions)
                )
                for frame, x, y, w, h in clip.boxes
            )
            recall = summary["recall"]
            self.assertEqual((recall["random_centres"], recall["whole"]), (chance, round(whole / 60, 4)))
            self.assertGreater(recall["gain"], 2)
            self.assertAlmostEqual(recall["gain"], recall["centres"] / chance, delta=0.01)
            self.assertIn("times the insight", self.done.stdout)

    def test_shed_tiles_are_counted_by_cause(self):
        for ttl, expected in (1, "expired"), (1000, "demoted"):
            words = ("--live", "--frames", 150, "--ttl", ttl, "--focus", 4, "--work", 50_000)
            decisions, summary = self.play(*words, "--metrics", self.metrics)
            focus, metrics = summary["focus"], Metrics(self.metrics)
            self.assertGreater(focus[expected], 0)
            self.assertEqual(focus["demoted_no_slot"], sum(line["rank"] < 0 for line in decisions))
            self.assertEqual(focus["demoted"], focus["demoted_no_slot"] + focus["demoted_no_room"])
            for cause in "expired", "demoted_no_slot", "demoted_no_room", "lost":
                self.assertEqual(metrics.one("tiles_shed_total", cause=cause), focus[cause])

    def test_metrics_are_replaced_while_every_source_is_stalled(self):
        for live in (), ("--live",):
            with self.subTest(live):
                go_on = threading.Event()
                clips = [self.clip(f"{len(live)}{i}.y4m", 96, 64, 12, seed=i) for i in range(2)]
                sources = [self.held_source(clip, 5, go_on) for clip in clips]
                job = self.start(*sources, *live, *self.everything, ranks=2)
                before = self.await_metrics(lambda now: now.values_of("source_frames_total") == [5, 5])
                with self.metrics.open() as old:
                    text, then = old.read(), before.one("run_seconds")
                    after = self.await_metrics(
                        lambda now, then=then: now.one("run_seconds") > then + 1.2
                        and now.one("rank_silent_seconds", rank=1) < 1
                    )
                    old.seek(0)
                    self.assertEqual(old.read(), text)
                self.assertEqual((after.one("running"), after.values_of("source_frames_total")), (1, [5, 5]))
                if live:
                    self.await_metrics(lambda now: now.values_of("source_health", state="stalled") == [1, 1])
                go_on.set()
                self.assertEqual(job.wait(PATIENCE_S), 0)
                outages = [source["outages"] for source in self.outputs()[1]["sources"]]
                self.assertEqual(
                    (outages, Metrics(self.metrics).values_of("source_outages_total")), ([len(live)] * 2,) * 2
                )

    def test_names_and_the_attention_mode_stay_text(self):
        words = ("--analyser", FLASH, "--tile", 32, "--metrics", self.metrics)
        _, summary = self.play(self.clip("a.y4m", 64, 64, 3), self.awkward_clip(), *words, ranks=2)
        name, metrics = f"{self.folder}/{AWKWARD_SHOWN}", Metrics(self.metrics)
        attention = {"mode": '<b>"flash"\\\n', "tile_width": 32, "tile_height": 32}
        self.assertEqual(
            (summary["sources"][1]["name"], metrics.one("source_info", source=1, name=name)), (name, 1)
        )
        self.assertEqual([rank["attention"] for rank in summary["per_rank"]], [attention] * 2)
        self.assertEqual(metrics.values_of("rank_attention_info", **attention), [1, 1])


main()
