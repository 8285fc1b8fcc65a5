"""usage: test_headers.py [NVCC]   Each public header compiles alone, twice over, without a warning."""

import sys
import tempfile
import unittest
from pathlib import Path

import headers
from programs import cmake_setting, run

STRICT = ("-fsyntax-only", "-Wall", "-Wextra", "-Wpedantic", "-Wundef", "-Wconversion", "-Wshadow", "-Werror")


def twice(name):
    return f"#include <{name}>\n" * 2 + "int main(void) { return 0; }\n"


class HostHeaders(unittest.TestCase):
    def compile_each(self, compiler, *options):
        self.assertIn("mailfab/mailfab.h", headers.public(".h"))
        for name in headers.public(".h"):
            with self.subTest(name):
                vendor = headers.MPI_FLAGS if name == "mailfab/mpi.h" else []
                run(compiler, *STRICT, *vendor, *headers.FLAGS, *options, "-", input=twice(name))

    def test_as_c11(self):
        self.compile_each(cmake_setting("CMAKE_C_COMPILER"), "-xc", "-std=c11", "-Wstrict-prototypes")

    def test_as_cxx11(self):
        self.compile_each("c++", "-xc++", "-std=c++11")

    def test_cxx_sees_the_names_of_c(self):
        for folder in headers.FOLDERS:
            for path in folder.glob("mailfab/*.h"):
                if "\nMFAB_API " in (text := path.read_text()):
                    self.assertRegex(text, r"(?s)\nMFAB_BEGIN_DECLS\n.*\nMFAB_API .*\nMFAB_END_DECLS\n", path)


class KernelHeaders(unittest.TestCase):
    def test_as_cuda(self):
        self.assertIn("mailfab/device.cuh", headers.public(".cuh"))
        for name in headers.public(".cuh"):
            with self.subTest(name), tempfile.TemporaryDirectory() as folder:
                Path(folder, "alone.cu").write_text(twice(name))
                options = "-std=c++17", "-arch=sm_75", "-Werror=all-warnings", "-ptx"
                run(sys.argv[1], *options, *headers.FLAGS, "alone.cu", cwd=folder)


if __name__ == "__main__":
    unittest.main(argv=[sys.argv[0], "KernelHeaders" if sys.argv[1:] else "HostHeaders"])
