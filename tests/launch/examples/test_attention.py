"""usage: test_attention.py BACKEND MODE RANKS   The example on attention, and its trace."""

import json
import sys
import tempfile
import unittest
from pathlib import Path

from programs import need_gpu, need_modules
from running import EXAMPLES, find_walkers, run_example

BACKEND, MODE, RANKS = sys.argv[1], sys.argv[2], int(sys.argv[3])
FRAMES, FOCUS = 30, 4
# A category of the trace, and part of the name of what must have run.
FUSED = {
    ("cuda", "flash"): ("kernel", "flash_fwd"),
    ("cuda", "efficient"): ("kernel", "fmha_cutlassF"),
    ("cpu", "flash"): ("cpu_op", "flash_attention_for_cpu"),
}[BACKEND, MODE]


def write_clip(path):
    """Patches of noise that move, and that end before the example has had all the frames that it wants."""
    import cv2
    import numpy

    patch = numpy.random.default_rng(0).integers(0, 256, (48, 48, 3), numpy.uint8)
    video = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 10, (600, 400))
    for number in range(FRAMES - 5):
        frame = numpy.full((400, 600, 3), 60, numpy.uint8)
        for top in 20, 180, 340:
            frame[top : top + 48, 20 * number : 20 * number + 48] = patch
        video.write(frame)
    video.release()
    return path


class Attention(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        video = find_walkers() or write_clip(folder / "clip.avi")
        print("playing", video)
        words = video, "--mode", MODE, "--frames", FRAMES, "--focus", FOCUS, "--trace", folder / "trace"
        cls.said = run_example(EXAMPLES / "attention.py", RANKS, BACKEND, *words)
        traces = [json.loads((folder / f"trace.{rank}.json").read_text()) for rank in range(RANKS)]
        cls.traces = [trace["traceEvents"] for trace in traces]
        cls.tile_bytes = 3 * cls.said[0]["attention_tile_width"] ** 2

    def test_each_tile_is_attended_to_once_and_each_rank_has_some(self):
        self.assertEqual(sum(facts["tiles"] for facts in self.said), self.said[0]["analysed"])
        for facts in self.said:
            self.assertGreater(facts["tiles"], FRAMES // 2)

    def test_it_matches_the_math_backend(self):
        for facts in self.said:
            self.assertLess(facts["worst_error"], 2e-3 if BACKEND == "cuda" else 1e-5)  # float16, float32
            self.assertGreater(facts["worst_error"], 0)  # two different kernels ran

    def test_the_telemetry_has_the_mode_and_a_proposed_tile(self):
        for facts in self.said:
            self.assertEqual(facts["attention_mode"], MODE)
            self.assertIn(facts["attention_tile_width"], (64, 96, 128))

    def test_the_trace_shows_the_fused_kernel(self):
        for facts, events in zip(self.said, self.traces, strict=True):
            fused = [
                each["name"] for each in events if each.get("cat") == FUSED[0] and FUSED[1] in each["name"]
            ]
            print(len(fused), "times", *{name[:60] for name in fused})
            self.assertGreaterEqual(len(fused) * FOCUS, facts["tiles"])

    def test_tiles_are_lent(self):
        self.assertEqual([facts["bytes_through_host"] for facts in self.said], [0] * RANKS)
        self.assertGreater(self.said[0]["bytes_zero_copy"], self.said[0]["analysed"] * self.tile_bytes / 4)


class AttentionOnGpu(Attention):
    def test_the_trace_shows_no_tile_going_to_the_host(self):
        for events in self.traces:
            copies = [each for each in events if each.get("cat") == "gpu_memcpy"]
            sizes = [each["args"]["bytes"] for each in copies if "DtoH" in each["name"]]
            print(len(sizes), "copies to the host, of", sum(sizes), "bytes in all")
            self.assertIn(4, sizes)  # the worst error, which shows that the trace has such copies
            self.assertLess(sum(sizes), self.tile_bytes)


if __name__ == "__main__":
    if BACKEND == "cuda":
        need_gpu()
    need_modules("mailfab", "torch", "cv2")
    unittest.main(argv=[sys.argv[0], "AttentionOnGpu" if BACKEND == "cuda" else "Attention"])
