"""The main job gives the same tiles, and the same pixels, however it is spread."""

import random
import re
from itertools import pairwise

from support import BACKEND, ROOT, Case, centres, mailfab, main, tiles

SPREADS = {
    "cpu": [(1, "auto"), (2, "shm"), (4, "auto"), (2, "mpi"), (4, "mpi")],
    "cuda": [(1, "auto"), (2, "p2p"), (4, "auto"), (2, "nccl"), (4, "nccl"), (2, "mpi")],
}
AUTO = {"cpu": "shm", "cuda": "p2p"}


def edge_energy(rows):
    across = sum(abs(a - b) for row in rows for a, b in pairwise(row))
    pairs = pairwise(rows)
    return across + sum(abs(a - b) for upper, lower in pairs for a, b in zip(upper, lower, strict=True))


class Run(Case):
    def test_every_spread_chooses_the_tiles_of_one_cpu_rank(self):
        clips = [
            self.clip("a.y4m", 192, 128, 30),
            self.clip("b.y4m", 131, 75, 18, seed=2),
            self.clip("c.y4m", 160, 96, 24, seed=3),
        ]
        words = ("--tile", 32, "--focus", 9, "--verify", *clips)
        expected, _ = self.play(*words, backend="cpu")
        energy = sum(edge_energy(clips[line["source"]].rows(line)) for line in expected)
        self.assertEqual({line["source"] for line in expected}, {0, 1, 2})
        for line in expected:
            clip = clips[line["source"]]
            self.assertTrue(0 <= line["x"] < line["x"] + line["w"] <= clip.width)
            self.assertTrue(0 <= line["y"] < line["y"] + line["h"] <= clip.height)

        for ranks, transport in SPREADS[BACKEND]:
            with self.subTest(ranks=ranks, transport=transport):
                decisions, summary = self.play(*words, "--transport", transport, ranks=ranks)
                self.assertEqual(tiles(decisions), tiles(expected))
                self.assertEqual([line["score"] for line in decisions], [line["score"] for line in expected])
                self.assertEqual(summary["analyser"]["edge_energy"], energy)
                self.check_summary(
                    summary, decisions, ranks, AUTO[BACKEND] if transport == "auto" else transport
                )

    def check_summary(self, summary, decisions, ranks, kind):
        facts = [summary[key] for key in ("ranks", "backend", "frames", "lost_ranks")]
        self.assertEqual(facts, [ranks, BACKEND, 72, []])
        self.assertEqual([link["kind"] for link in summary["links"]], [kind] * ranks * (ranks - 1))
        self.assertEqual((summary["focus"]["analysed"], summary["focus"]["wrong"]), (len(decisions), 0))
        for rank in summary["per_rank"]:
            self.assertGreater(rank["analysed"], 0)
            self.assertEqual(rank["analysed"], sum(line["rank"] == rank["rank"] for line in decisions))
        pushed = 30 * 4 + 18 * 3 + 24 * 3  # a record holds seven tiles
        self.assertEqual(summary["peripheral"]["pushed"], pushed)
        self.assertEqual(summary["peripheral"]["dropped"], 0)
        away = sum(line["w"] * line["h"] for line in decisions if line["rank"] != line["source"] % ranks)
        paths = {"zero_copy": sum(line["w"] * line["h"] for line in decisions) - away}
        path = {"nccl": "device_copy", "mpi": "through_host"}.get(kind, "zero_copy")
        paths[path] = paths.get(path, 0) + away
        self.assertEqual(summary["tile_bytes"], {"device_copy": 0, "through_host": 0} | paths)
        self.assertGreater(summary["peripheral"]["carried"], pushed * (ranks - 1) - 1)

    def test_moving_objects_are_found_within_the_budget(self):
        clip = self.clip("a.y4m", 384, 256, 60)
        decisions, _ = self.play(clip, "--focus", 8, "--tile", 32)
        self.assertGreater(centres(decisions, clip.boxes), 0.8)
        self.assertEqual(max(sum(line["round"] == number for line in decisions) for number in range(60)), 8)

    def test_a_still_scene_uses_almost_none_of_the_budget(self):
        chance = random.Random(5)
        ground = [chance.randrange(60, 160) for _ in range(192 * 128)]
        noisy = (
            bytes(
                level + noise % 9 for level, noise in zip(ground, chance.randbytes(len(ground)), strict=True)
            )
            for _ in range(60)
        )
        clip = b"YUV4MPEG2 W192 H128 Cmono\n" + b"".join(b"FRAME\n" + frame for frame in noisy)
        for shape in (("--tile", 32), ("--crop", "32x48")):
            self.assertLess(len(self.play("-", "--focus", 8, *shape, input=clip)[0]), 0.01 * 8 * 60)

    def test_alone_it_plays_the_scene_and_never_starts_mpi(self):
        broken_mpi = {"OMPI_MCA_pml": "absent"}
        decisions, summary = self.play("--frames", 20, env=broken_mpi)
        self.assertEqual((summary["frames"], summary["links"]), (20, []))
        self.assertEqual(" ".join(decisions[0]), "round source frame x y w h score rank reason")
        self.assertIn("Played 20 frames", self.done.stdout)
        self.assertLess(len(self.done.stdout.splitlines()), 8)

    def test_without_a_gpu_it_says_so_in_one_line(self):
        _, summary = self.play("--frames", 3, backend="auto", env={"CUDA_VISIBLE_DEVICES": ""}, ranks=2)
        self.assertEqual(summary["backend"], "cpu")
        self.assertRegex(self.done.stderr, r"\Amailfab: running on the CPU backend, since [^\n]+\n\Z")

    def test_standard_input_reads_like_a_file(self):
        clip = self.clip("a.y4m", 128, 96, 12)
        self.assertEqual(self.play("-", input=clip.path.read_bytes())[0], self.play(clip)[0])

    def test_a_name_stays_text_in_the_summary(self):
        name = '-é "q" \\ \x01:'
        self.clip(name, 64, 64, 2)
        _, summary = self.play("--", name, cwd=self.folder)
        self.assertEqual(summary["sources"][0]["name"], name.replace("\x01", "?"))

    def test_the_manual_has_each_setting_and_no_unknown_option(self):
        manual = (ROOT / "docs" / "command.md").read_text()
        info = mailfab("info", "--backend", BACKEND, ranks=2).stdout
        self.assertRegex(info, f"0 <-> 1  {AUTO[BACKEND]}: the same")
        settings = re.findall(r"^  (MAILFAB_\w+) .{13} +(.+)$", info, re.MULTILINE)
        self.assertGreater(len(settings), 5)
        for name, meaning in settings:
            self.assertRegex(manual, rf"\| `{name}` \|.*\| {re.escape(meaning)} \|")
        offered = set(re.findall(r"^  (--[\w-]+)", mailfab("--help").stdout, re.MULTILINE))
        self.assertEqual(set(re.findall(r"`(--[\w-]+)", manual)) - offered, set())


main()
