"""usage: test_training.py BACKEND   Training jobs under torchrun, with the fabric's traffic between steps."""

import runpy
import sys
import unittest
from pathlib import Path

from programs import need_gpu, need_modules
from running import EXAMPLES, bytecode, torchrun

BACKEND = sys.argv[1]


def reference_losses(steps):
    """The example's batches in one process, by plain gradient descent."""
    import torch

    make_batch = runpy.run_path(str(EXAMPLES / "feed.py"))["make_batch"]
    torch.manual_seed(0)
    model = torch.nn.Linear(3 * 32 * 32, 4)
    for step in range(steps):
        batch = make_batch(step, "cpu")
        loss = torch.nn.functional.cross_entropy(model(batch["images"].flatten(1)), batch["labels"])
        for weights, slope in zip(
            model.parameters(), torch.autograd.grad(loss, [*model.parameters()]), strict=True
        ):
            weights.data -= 1e-3 * slope
        yield loss.item()


class Training(unittest.TestCase):
    def test_three_producers_give_the_losses_of_one_process(self):
        (facts,) = torchrun(BACKEND, 4, EXAMPLES / "feed.py", "--steps", 40)
        self.assertEqual((facts["producers"], len(facts["losses"])), (3, 40))
        for loss, expected in zip(facts["losses"], reference_losses(40), strict=True):
            self.assertAlmostEqual(loss, expected, places=4)
        self.assertLess(facts["losses"][-1], facts["losses"][0] / 5)

    def test_a_data_parallel_job_has_the_same_losses_beside_a_fabric(self):
        ranks = torchrun(BACKEND, 2, Path(__file__).with_name("data_parallel.py"))
        self.assertEqual(sorted(facts["rank"] for facts in ranks), [0, 1])
        for facts in ranks:
            self.assertEqual(facts["beside"], facts["alone"])
            self.assertEqual(len(facts["alone"]), 12)
            self.assertLess(facts["alone"][-1], facts["alone"][0])
            self.assertGreaterEqual(facts["sent"], 3 * 12)


if __name__ == "__main__":
    if BACKEND == "cuda":
        need_gpu()
    need_modules("mailfab", "torch")
    with bytecode:
        unittest.main(argv=sys.argv[:1])
