"""The example on detection, on a few frames of real people."""

import csv
import math
import re
import sys
import tempfile
import unittest
from pathlib import Path

from programs import need_modules, need_programs, run, skip
from running import EXAMPLES, find_walkers

MODEL = "facebook/detr-resnet-50"


def need_model():
    from huggingface_hub import hf_hub_download

    try:
        for name in "config.json", "model.safetensors":
            hf_hub_download(MODEL, name)
    except OSError as error:
        skip(f"{MODEL} cannot be fetched: {str(error).splitlines()[0]}")


class Detector(unittest.TestCase):
    def test_it_follows_the_three_people_of_the_first_frames(self):
        clip = Path(self.enterContext(tempfile.TemporaryDirectory()), "clip.y4m")
        run("ffmpeg", "-i", find_walkers(), "-frames:v", 4, clip)
        said = run(sys.executable, "-B", EXAMPLES / "detector.py", clip, env={"MAILFAB_BACKEND": "cpu"})
        found = re.findall(r"clip.y4m, frame (\d): person (\d+) at (\d+), (\d+)", said)
        self.assertEqual(len(found), len(said.splitlines()))
        with open(find_walkers().with_name("walkers.csv")) as file:
            truth = [row for row in csv.DictReader(file) if row["frame"] == "3"]
        self.assertEqual(len(truth), 3)
        for row in truth:
            place = float(row["x"]), float(row["y"])
            ids = [id for frame, id, *at in found if frame == "3" and math.dist(map(int, at), place) < 20]
            self.assertEqual(len(ids), 1, said)
            self.assertIn(("2", ids[0]), [each[:2] for each in found])


if __name__ == "__main__":
    need_modules("mailfab", "torch", "transformers", "timm")
    need_programs("ffmpeg")
    if not find_walkers():
        skip("MAILFAB_FOOTAGE names no folder with the footage")
    need_model()
    unittest.main()
