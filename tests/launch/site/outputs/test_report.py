"""The report's content, without a browser."""

import math
import re
from collections import Counter

from support import main
from watching import FLASH, Page, WatchCase


class Report(WatchCase):
    def assert_heat(self, page, decisions, summary):
        maps = []
        for source, (cell, rows) in zip(summary["sources"], page.heat_maps(summary["sources"]), strict=True):
            areas = Counter()
            for line in (line for line in decisions if line["source"] == source["source"]):
                columns = Counter(x // cell for x in range(line["x"], line["x"] + line["w"]))
                for y, down in Counter(y // cell for y in range(line["y"], line["y"] + line["h"])).items():
                    areas.update({(x, y): across * down for x, across in columns.items()})
            for y, row in enumerate(rows):
                for x, level in enumerate(row):
                    inside = min(cell, source["width"] - x * cell) * min(cell, source["height"] - y * cell)
                    maps.append((level, areas[x, y] / inside / source["frames"]))
        peak = max(share for _, share in maps)
        self.assertAlmostEqual(float(re.search(r'id="peak">([\d.]+)%', page.text)[1]), peak * 100, delta=0.6)
        self.assertLessEqual(max(abs(level - 32 * math.sqrt(share / peak)) for level, share in maps), 1)
        self.assertTrue(all((level > 0) == (share > 0) for level, share in maps))

    def test_maps_figures_and_the_matrix_are_those_of_the_run(self):
        clips = [
            self.clip("a.y4m", 333, 150, 20),
            self.awkward_clip(),
            self.clip("c.y4m", 70, 131, 9, seed=3),
        ]
        for words in ("--tile", 32), ("--crop", "36x44"):
            extras = ("--truth", self.truth(clips[0]), "--analyser", FLASH, "--report", self.report)
            decisions, summary = self.play(*clips, *words, "--focus", 6, *extras, ranks=2)
            page = Page(self.report)
            self.assert_figures_match(page.figures, summary)
            self.assert_heat(page, decisions, summary)
            self.assertEqual([int(image["width"]) for image in page.images("picture")], [333, 96, 70])
            sent = Counter((line["source"] % 2, line["rank"]) for line in decisions)
            cells = re.findall(r"<b>([\d,]+)</b><span>(\w+)</span>", page.text)
            kinds = ["self", *(link["kind"] for link in summary["links"]), "self"]
            self.assertEqual(cells, [(f"{sent[divmod(i, 2)]:,}", kind) for i, kind in enumerate(kinds)])
            self.assertEqual({tag for tag, _ in page.tags} & {"img", "script"}, set())

    def test_the_load_chart_holds_each_ranks_tiles(self):
        _, summary = self.play("--frames", 100, "--work", 200, "--report", self.report, ranks=2)
        chart = Page(self.report).text.partition('id="load"')[2].partition("</svg>")[0]
        areas = []
        for outline in re.findall(r'class="band"[^>]* d="M44 186([^"]*)"', chart):
            steps = [(0, 44.0)] + [
                (float(y), float(x)) for y, x in re.findall(r"V([\d.]+)H([\d.]+)", outline)
            ]
            areas.append(sum(y * (steps[i][1] - x) for i, (y, x) in enumerate(steps[1:])))
        for area, rank in zip(areas, summary["per_rank"], strict=True):
            self.assertAlmostEqual(area / sum(areas), rank["share"], delta=0.02)

    def test_a_run_that_chose_nothing_has_a_page(self):
        _, summary = self.play(self.clip("a.y4m", 21, 21, 1), "--report", self.report)
        page = Page(self.report)
        self.assert_figures_match(page.figures, summary)
        self.assertNotRegex(re.sub(r'base64,[^"]*', "", page.text), r"\b(nan|inf)\b")

    def test_the_page_stays_small_with_many_sources(self):
        for count, size, shown in (64, (400, 300), 64), (300, (160, 120), 256):
            _, summary = self.play(*[self.clip("a.y4m", *size, 3)] * count, "--report", self.report, ranks=2)
            page = Page(self.report)
            self.assert_figures_match(page.figures, summary)
            self.assertEqual(
                (len(page.images("picture")), "first 256 sources" in page.text), (shown, count > shown)
            )
            self.assertLess(len(page.text), 3_000_000)


main()
