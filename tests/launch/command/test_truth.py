"""A truth file reads the same however it was saved, or gets a message with its line."""

from support import Case, centres, mailfab, main, tiles, whole

HEADER = ["frame", "x", "y", "w", "h"]


def table(rows, delimiter=",", end="\n"):
    return "".join(delimiter.join(map(str, row)) + end for row in rows)


class Truth(Case):
    def setUp(self):
        super().setUp()
        self.video = self.clip("a.y4m", 192, 128, 20, squares=5)
        self.boxes = [(frame, x + 0.25, y - 0.5, w, h) for frame, x, y, w, h in self.video.boxes]
        self.truth = self.folder / "truth.csv"
        self.words = (self.video, "--tile", 32, "--focus", 4)

    def recall(self, content, *words):
        self.truth.write_bytes(content if isinstance(content, bytes) else content.encode())
        self.chosen, summary = self.play(*self.words, "--truth", self.truth, *words)
        return summary["recall"]

    def test_recall_is_that_of_the_decisions_and_changes_none(self):
        recall = self.recall(table([HEADER, *self.boxes, (500, 1, 1, 5, 5)]))
        expected = centres(self.chosen, self.boxes)
        self.assertTrue(0.2 < expected < 0.95)
        self.assertAlmostEqual(recall.pop("gain"), expected * 24 / 4, places=2)
        shares = {"centres": expected, "whole": whole(self.chosen, self.boxes), "random_centres": 4 / 24}
        self.assertEqual(recall, {"boxes": 100} | {key: round(share, 4) for key, share in shares.items()})
        self.assertEqual(tiles(self.chosen), tiles(self.play(*self.words)[0]))

    def test_every_way_of_saving_it(self):
        rows = [HEADER, *self.boxes]
        clean = table(rows)
        quoted = table([[f'" {cell} "' for cell in row] for row in rows])

        def noted(note):
            return table([[*HEADER, "note"], *[[*box, note] for box in self.boxes]])

        forms = {
            "BOM before a quote, and a quote at the end": "\ufeff" + quoted.rstrip(),
            "big-endian UTF-16": ("\ufeff" + noted("\U0001f6b6 人")).encode("utf-16-be"),
            "UTF-16 with half an emoji, cut in a unit": noted("\ud83d").encode("utf-16", "surrogatepass")
            + b"\n",
            "joined UTF-16": table(rows[:40]).encode("utf-16") + table([HEADER, *rows[40:]]).encode("utf-16"),
            "Latin-1 with no-break spaces": noted("piéton").replace(",", "\xa0,").encode("latin-1"),
            "a quote inside a note": noted('6" tall'),
            "text after a quote": noted('"big" man'),
            "comments": table(rows, end='\n# a 5" remark, or two\n'),
            "a long note": noted("x" * 70_000),
            "BOM and CRLF": "\ufeff" + table(rows, end="\r\n"),
            "CR": table(rows, end="\r"),
            "no last newline": clean.rstrip(),
            "semicolons and decimal commas": table(rows, ";").replace(".", ","),
            "quoted decimal commas": table([[f'"{cell}"'.replace(".", ",") for cell in row] for row in rows]),
            "UTF-16 with tabs": table(rows, "\t").encode("utf-16"),
            "other order and case": table([row[::-1] for row in rows]).upper(),
            "spaces": table(rows, " , "),
            "blank rows": table(rows, end="\n\n,,,,\n"),
            "titles": "sep=,\nBoxes, by frame\n\n" + clean,
            "other columns": table(
                [[*HEADER, "note", "source"], *[[*box, '"a, ""b""\nc"', 0] for box in self.boxes]]
            ),
            "joined files": table(rows[:40]) + table([HEADER, *rows[40:]]),
            "unsorted": table([HEADER, *self.boxes[::-1]]),
            "MOT": table([(f + 1, 7, x + 1, y + 1, w, h, 1, 1, 1) for f, x, y, w, h in self.boxes])
            + "3,8,5,5,9,9,0,1,1\n",
        }
        expected = self.recall(clean)
        for name, content in forms.items():
            with self.subTest(name):
                self.assertEqual(self.recall(content), expected)

    def test_boxes_belong_to_their_source(self):
        rows = [[*HEADER, "source"], *[[*box, 1] for box in self.boxes]]
        self.assertEqual(self.recall(table(rows))["boxes"], 0)
        self.assertEqual(self.recall(table(rows), self.video)["boxes"], 100)

    def test_what_is_wrong_or_ambiguous_names_its_line(self):
        for content, *causes in [
            ("1,2,3,4,5\n", "line 1", "no header"),
            ("frame,x,y,w,h,X\n", "line 1", "two columns"),
            ("frame,x,y,w,h\n0,1,2,3,4\n1,abc,2,3,4\n", "line 3", "'abc'"),
            ("frame,x,y,w,h\n0,nan,2,3,4\n", "line 2", "'nan'"),
            ("frame,x,y,w,h\n#DIV/0!,1,2,3,4\n", "line 2", "'#DIV/0!'"),
            ("frame,x,y,w,h\n#N/A,1,2,3,4\n", "line 2", "'#N/A'"),
            ("frame,x,y,w,h\n0.5,1,2,3,4\n", "line 2", "whole"),
            ("frame,x,y,w,h\n0,1,2,-3,4\n", "line 2", "'-3'"),
            ("frame,x,y,w,h\n0,1,2,3\n", "line 2", "h is"),
            ("frame,x,y,w,h\n0,1,5,2,3,4\n", "line 2", "6 fields"),
            ('frame,x,y,w,h\n0,1,2,3,"4\n', "line 2", "quote"),
            ('frame,x,y,w,h\n# a,"remark\n0,1,2,3,4\n', "line 2", "quote"),
            ('frame,x,y,w,h\n0,1"2,2,3,4\n', "line 2", "x is"),
            ('frame,x,y,w,h,note\r\n\r\n0,1,2,3,4,"a\r\nb"\r\n1,abc,2,3,4\r\n', "line 5", "'abc'"),
            (f"frame,x,y,w,h\n0,0.{'0' * 70}1e80,2,3,4\n", "line 2", "x is"),
            ("frame;x;y;w;h\n0;1,234;2;3;4\n", "line 2", "thousands"),
            ("frame;x;y;w;h\n0;1,5;2;3;4\n0;1.5;2;3;4\n", "line 2", "line 3"),
        ]:
            with self.subTest(content):
                self.truth.write_text(content)
                self.assert_refused(
                    mailfab("run", self.video, "--truth", self.truth), 2, "truth.csv", *causes
                )


main()
