"""usage: test_experts.py BACKEND RANKS   The example on expert routing."""

import sys
import unittest
from pathlib import Path

from programs import need_gpu, need_modules
from running import EXAMPLES, run_example

BACKEND, RANKS = sys.argv[1], int(sys.argv[2])
TOLERANCE = 2**-7  # twice the rounding of bf16; one expert too few gives about 0.3


class Experts(unittest.TestCase):
    def test_it_runs_alone(self):
        (facts,) = run_example(EXAMPLES / "experts.py", 1, BACKEND, "--tokens", 16)
        self.assertLess(facts["worst_error"], TOLERANCE)

    def test_even_skewed_and_tiny_batches_match_the_reference_without_a_copy(self):
        for facts in run_example(Path(__file__).with_name("experts_rank.py"), RANKS, BACKEND):
            self.assertEqual([error < TOLERANCE for error in facts["errors"]], [True] * 3)
            self.assertEqual(facts["copied"], 0)


if __name__ == "__main__":
    if BACKEND == "cuda":
        need_gpu()
    need_modules("mailfab", "torch")
    unittest.main(argv=sys.argv[:1])
