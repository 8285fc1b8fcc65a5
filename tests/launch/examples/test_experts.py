"""usage: test_experts.py BACKEND   The example's FP8 layer: at full size on a GPU, and small on the CPU."""

import sys
import unittest
from pathlib import Path

from programs import need_gpu, need_modules
from running import EXAMPLES, run_example, torchrun

BACKEND = sys.argv[1]
RANKS, SIZES = (8, (128, 7168, 2048)) if BACKEND == "cuda" else (3, (9, 256, 128))
TOLERANCE = 2**-6  # a few roundings to bf16; one expert too few gives about 0.3


class Experts(unittest.TestCase):
    @unittest.skipIf(BACKEND == "cuda", "the other test runs its kernels")
    def test_it_runs_alone(self):
        words = ("--tokens", 4, "--width", 128, "--inner", 128, "--steps", 1)
        (facts,) = run_example(EXAMPLES / "experts.py", 1, BACKEND, *words)
        self.assertTrue(0.1 < facts["rms"] < 10 and facts["absent"] == [])

    def test_even_and_skewed_batches_match_the_reference(self):
        said = torchrun(BACKEND, RANKS, Path(__file__).with_name("experts_rank.py"), *SIZES)
        print(*said, sep="\n")
        self.assertEqual(
            [error < TOLERANCE for facts in said for error in facts["errors"]], [True] * 2 * RANKS
        )


if __name__ == "__main__":
    if BACKEND == "cuda":
        need_gpu()
    need_modules("mailfab", "torch")
    unittest.main(argv=sys.argv[:1])
