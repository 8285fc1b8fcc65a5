"""An object that stops stays in focus while the analyser finds it."""

import random

from support import SIDE, Case, centres, main, tiles

WIDTH, HEIGHT, LENGTH = 192, 128, 400
STOP, LEAVE = 30, 360


class Holds(Case):
    def setUp(self):
        super().setUp()
        chance = random.Random(1)
        texture = bytes(chance.randrange(60, 90) for _ in range(WIDTH * HEIGHT))
        self.boxes = [(n, 25 + 2 * min(n, STOP), 85, SIDE, SIDE) for n in range(2, LEAVE)]
        frames = [bytearray(texture) for _ in range(LENGTH)]
        for number, x, y, _, _ in self.boxes:
            for row in range(y, y + SIDE):
                frames[number][row * WIDTH + x : row * WIDTH + x + SIDE] = b"\xf0" * SIDE
        self.video, self.truth = self.folder / "stop.y4m", self.folder / "stop.csv"
        header = f"YUV4MPEG2 W{WIDTH} H{HEIGHT} F25:1 Cmono\n".encode()
        self.video.write_bytes(header + b"".join(b"FRAME\n" + frame for frame in frames))
        self.truth.write_text("frame,x,y,w,h\n" + "".join(",".join(map(str, b)) + "\n" for b in self.boxes))

    def test_it_fades_without_insight(self):
        decisions, _ = self.play(self.video, "--focus", 3)
        self.assertEqual(centres(decisions, self.boxes[-20:]), 0)
        self.assertNotIn("hold", {line["reason"] for line in decisions})

    def test_it_is_held_alike_on_any_number_of_ranks_until_it_leaves(self):
        words = (self.video, "--focus", 3, "--analyser", "truth", "--truth", self.truth)
        decisions, _ = self.play(*words)
        self.assertEqual(centres(decisions, self.boxes[STOP:]), 1)
        held = [line["frame"] for line in decisions if line["reason"] == "hold"]
        self.assertIn(LEAVE - 1, held)
        self.assertLess(max(held), LEAVE + 5)
        self.assertEqual(tiles(self.play(*words, ranks=3)[0]), tiles(decisions))


main()
