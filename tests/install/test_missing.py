"""What someone reads who builds without a dependency. pip shows the same text."""

import tempfile
import unittest

from outside import SITE_LIBRARIES, SITE_PACKAGES
from programs import ROOT, attempt


class Missing(unittest.TestCase):
    def refusal(self, *options, **env):
        with tempfile.TemporaryDirectory() as folder:
            done = attempt("cmake", "-S", ROOT, "-B", folder, "-DMAILFAB_CUDA=OFF", *options, env=env)
        self.assertNotEqual(done.returncode, 0)
        self.assertEqual(done.stderr.count("CMake Error"), 1, done.stderr)
        return done.stderr

    def test_each_missing_package_is_named_at_once(self):
        said = self.refusal(
            *(f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("MPI", "PkgConfig", "Python3")),
            *(f"-DMAILFAB_{name}=ON" for name in ("PYTHON", *SITE_LIBRARIES)),
            "-DCSV_LIBRARY=OFF",
        )
        self.assertIn("apt-get install libopenmpi-dev", said)
        self.assertIn("apt-get install libhwloc-dev pkg-config", said)
        for package in "python3-dev", *SITE_PACKAGES:
            self.assertIn(package, said)

    def test_a_package_that_is_there_is_not_named(self):
        said = self.refusal(PKG_CONFIG_LIBDIR="/nonexistent", PKG_CONFIG_PATH=None, CMAKE_PREFIX_PATH=None)
        self.assertIn("libhwloc-dev", said)
        self.assertNotIn("libopenmpi-dev", said)


if __name__ == "__main__":
    unittest.main()
