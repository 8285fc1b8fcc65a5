"""usage: test_first_release.py BACKEND CLASS [NVCC]   What was written for 0.1.0 works with this build."""

import json
import os
import sys
import tempfile
import unittest
from pathlib import Path

import first_release
import headers
from programs import BUILD, cmake_setting, need_gpu, need_modules, on_ranks, run

BACKEND, CLASS, *NVCC = sys.argv[1:]
LIBRARIES = [str(BUILD / "lib"), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
ENV = {"MAILFAB_BACKEND": BACKEND, "LD_LIBRARY_PATH": os.pathsep.join(LIBRARIES)}


class Release(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        first_release.unpack(cls.folder)

    def builds(self, example, compiler, *options):
        """As it was built then, and as it builds now."""
        released = [f"-I{path.parent}" for path in self.folder.glob("*/**/include/mailfab")]
        self.assertEqual(len(released), 7)
        for name, includes in ("then", released), ("now", headers.FLAGS):
            made = self.folder / f"{Path(example).stem}.{name}.so"
            source = self.folder / "launch/examples" / example
            run(compiler, *options, *includes, source, f"-L{BUILD}/lib", "-lmailfab", "-o", made)
            yield made


class Programs(Release):
    def c_builds(self, example, *options):
        return self.builds(example, cmake_setting("CMAKE_C_COMPILER"), "-Wall", "-Werror", *options)

    def test_the_mailboxes(self):
        for program in self.c_builds("mailboxes.c"):
            self.assertEqual(run(program, env=ENV), "motion in tile 7, read in place\n")

    def test_a_ring_of_ranks(self):
        for program in self.c_builds("fabric_ring.c"):
            said = sorted(run(*on_ranks(2), program, env=ENV).splitlines())
            self.assertEqual(said, ["rank 0 got 101 from rank 1", "rank 1 got 100 from rank 0"])

    def test_the_plug_in(self):
        first_release.write_inputs(self.folder)
        for plug_in in self.c_builds("analyser_bright.c", "-shared", "-fPIC"):
            words = "run", "clip.y4m", "--analyser", plug_in, "--summary", "s.json"
            run(first_release.MAILFAB, *words, env=ENV, cwd=self.folder)
            tiles = json.loads((self.folder / "s.json").read_text())["focus"]
            self.assertEqual(tiles["analysed"], tiles["chosen"])
            self.assertGreater(tiles["analysed"], 0)


class Kernel(Release):
    def test_a_kernel_pushes_records(self):
        for program in self.builds("kernel.cu", *NVCC, "-std=c++17", "-arch=sm_75"):
            self.assertEqual(run(program, env=ENV), "143 records, with a sum of 71071\n")


class Command(unittest.TestCase):
    def test_no_option_setting_row_or_key_is_gone(self):
        promised = set(Path(__file__).with_name("first-release.txt").read_text().splitlines())
        self.assertIn("summary.focus.chosen number", promised)
        with tempfile.TemporaryDirectory() as folder:
            self.assertEqual(promised - first_release.offered(Path(folder)), set())


class Python(Release):
    """That release's own tests check its examples' results."""

    def passes(self, test, *words):
        paths = f"{self.folder}/tests/support:{BUILD}/python"
        run(sys.executable, "-B", self.folder / "tests/examples" / test, *words, env={"PYTHONPATH": paths})

    def test_attention(self):
        self.passes("test_attention.py", BACKEND, "flash", 1)

    def test_experts(self):
        self.passes("test_experts.py", BACKEND, 2)


if __name__ == "__main__":
    if BACKEND == "cuda":
        need_gpu()
    if CLASS == "Python":
        need_modules("mailfab", "torch", "cv2")
    unittest.main(argv=[sys.argv[0], CLASS])
