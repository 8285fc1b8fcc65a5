"""The example on detection, on a few frames of real people."""

import unittest

from programs import need_modules, skip
from running import EXAMPLES, find_walkers, run_example

MODEL = "facebook/detr-resnet-50"


def need_model():
    from huggingface_hub import hf_hub_download

    try:
        for name in "config.json", "model.safetensors":
            hf_hub_download(MODEL, name)
    except OSError as error:
        skip(f"{MODEL} cannot be fetched: {str(error).splitlines()[0]}")


class Detector(unittest.TestCase):
    def test_chosen_crops_hold_more_people_than_random_ones_and_insight_reaches_trust(self):
        videos = find_walkers(), find_walkers().with_name("tree.mp4")
        (facts,) = run_example(EXAMPLES / "detector.py", 1, "cpu", *videos, "--frames", 16, "--focus", 3)
        chosen, baseline = facts["chosen"], facts["random"]
        self.assertEqual(chosen["crops"], baseline["crops"])
        self.assertGreater(chosen["hits"], max(2 * baseline["hits"], 5))
        self.assertLess(min(facts["trust"]), 1)  # where it would stay without insight


if __name__ == "__main__":
    need_modules("mailfab", "torch", "cv2", "transformers", "timm")
    if not find_walkers():
        skip("MAILFAB_FOOTAGE names no folder with the footage")
    need_model()
    unittest.main()
