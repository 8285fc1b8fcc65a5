"""The installed tree, for a C user."""

import re
import unittest

from outside import LIBDIR, MAILBOXES_SAYS, VERSION, OutsideCase, run_installed
from programs import BUILD, ROOT, cmake_setting, on_ranks, run


class InstalledTree(OutsideCase):
    def test_find_package_builds_programs_and_a_plug_in_that_run(self):
        built = self.build_by_cmake("C", f"-DMPI_C_COMPILER={cmake_setting('MPI_C_COMPILER')}")
        self.assertEqual(run_installed(built / "mailboxes"), MAILBOXES_SAYS)
        ring = run_installed(*on_ranks(2), built / "fabric_ring")
        self.assertCountEqual(ring.splitlines(), ["rank 0 got 101 from rank 1", "rank 1 got 100 from rank 0"])
        self.assertEqual(run_installed(*on_ranks(2), built / "own_communicator"), "a fabric of 1\n" * 2)
        plug_in = built / "libanalyser_bright.so"
        run_installed(self.prefix / "bin/mailfab", "run", "--frames", 5, "--analyser", plug_in)
        plug_in = built / "libdetector_lights.so"
        found = run_installed(
            self.prefix / "bin/mailfab", "run", "--frames", 30, "--detector", plug_in, "--detections", "-"
        )
        self.assertIn('"label":"light"', found)

    def test_pkg_config_builds_a_program_that_runs(self):
        self.assertEqual(self.pkg_config("--modversion").strip(), VERSION)
        self.assertEqual(run_installed(self.build_by_pkg_config("cc", "mailboxes.c")), MAILBOXES_SAYS)

    def test_the_command_loads_the_library_beside_it(self):
        command = self.prefix / "bin/mailfab"
        self.assertEqual(run_installed(command, "--version"), f"mailfab {VERSION}\n")
        self.assertIn(f"=> {self.prefix}/", run_installed("ldd", command))

    def test_the_library_is_versioned_and_needs_no_cuda_library(self):
        library = (self.prefix / LIBDIR / "libmailfab.so").resolve()
        self.assertEqual(library.name, f"libmailfab.so.{VERSION}")
        dynamic = run("readelf", "--dynamic", library)
        self.assertIn(f"[libmailfab.so.{VERSION.split('.')[0]}]", dynamic)
        self.assertNotRegex(dynamic, r"\[lib(cuda|nccl|torch)")

    def test_the_library_exports_only_its_own_names(self):
        names = run("nm", "-Dj", "--defined-only", self.prefix / LIBDIR / "libmailfab.so").split()
        self.assertIn("mfab_version", names)
        self.assertEqual([name for name in names if not name.startswith("mfab_")], [])

    def test_nothing_else_is_installed(self):
        expected = (
            rf"bin/mailfab|include/mailfab/.*\.(h|cuh)|{LIBDIR}/(libmailfab(_site)?\.so|cmake/|pkgconfig/).*"
            r"|share/doc/mailfab/site\.yaml|share/man/man1/mailfab\.1|lib/systemd/system/mailfab\.service"
        )
        files = [str(path.relative_to(self.prefix)) for path in self.prefix.rglob("*") if path.is_file()]
        self.assertEqual([name for name in files if not re.fullmatch(expected, name)], [])

    def test_nothing_points_back_at_the_build(self):
        texts = [path.read_text() for path in self.prefix.rglob("*") if path.suffix in (".cmake", ".pc")]
        binaries = [self.prefix / "bin/mailfab", self.prefix / LIBDIR / "libmailfab.so"]
        texts += [run("readelf", "--dynamic", path) for path in binaries]
        for folder in ROOT, BUILD, self.folder / "first":
            self.assertEqual([text for text in texts if f"{folder}/" in text], [])


if __name__ == "__main__":
    unittest.main()
