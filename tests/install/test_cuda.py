"""usage: test_cuda.py NVCC compile|run   The installed tree, for a user's own kernels."""

import sys
import unittest

from outside import OutsideCase, run_installed
from programs import need_gpu, run

NVCC, GOAL = sys.argv[1:]


class OwnKernel(OutsideCase):
    def check(self, program):
        self.assertIn("report_multiples", run("nm", program))
        if GOAL == "run":
            self.assertEqual(run_installed(program, backend="cuda"), "143 records, with a sum of 71071\n")

    def test_by_find_package(self):
        options = f"-DCMAKE_CUDA_COMPILER={NVCC}", "-DCMAKE_CUDA_ARCHITECTURES=75"
        self.check(self.build_by_cmake("CUDA", *options) / "kernel")

    def test_by_pkg_config(self):
        self.check(self.build_by_pkg_config(NVCC, "kernel.cu", "-arch=sm_75"))


if __name__ == "__main__":
    if GOAL == "run":
        need_gpu()
    unittest.main(argv=sys.argv[:1])
