"""The three ways to install with pip, each into a new environment, without CUDA or a network."""

import os
import shutil
import sys
import tempfile
import unittest
import zipfile
from pathlib import Path

from outside import VERSION, run_installed
from programs import ROOT, cmake_setting, need_modules, need_programs, on_ranks, run

USER = """
import importlib.metadata, mailfab
with mailfab.Fabric() as fabric:
    if fabric.rank == 0:
        print(importlib.metadata.version("mailfab"), mailfab.__version__, fabric.ranks)
        print(*{line.split(None, 5)[5] for line in open("/proc/self/maps") if "libmailfab" in line}, end="")
"""


class Pip(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.checkout = cls.folder / "checkout"
        for name in "local", "transport", "consensus", "fabric", "launch":
            shutil.copytree(ROOT / name, cls.checkout / name)
        for name in "CMakeLists.txt", "README.md", "pyproject.toml", ".gitignore":
            shutil.copy(ROOT / name, cls.checkout)
        git = "git", "-C", cls.checkout, "-c", "user.name=test", "-c", "user.email=test@localhost"
        for words in ("init",), ("add", "."), ("commit", "--no-gpg-sign", "--no-verify", "-m", "all"):
            run(*git, *words)

    def build_with(self, *words):
        """This Python's build tools stand in for those that pip would download."""
        mpicc = cmake_setting("MPI_C_COMPILER")
        options = f"-DMAILFAB_CUDA=OFF -DCMAKE_C_FLAGS_RELEASE=-O0 -DMPI_C_COMPILER={mpicc}"
        tools = [folder for folder in sys.path if folder.endswith("-packages")]
        env = {"CMAKE_ARGS": options, "PYTHONPATH": os.pathsep.join(tools), "PIP_FIND_LINKS": None}
        run(sys.executable, "-m", *words, cwd=self.checkout, env=env)

    def check_install(self, what):
        home = Path(tempfile.mkdtemp(dir=self.folder))
        run(sys.executable, "-m", "venv", "--without-pip", home)
        python, command = home / "bin/python", home / "bin/mailfab"
        options = "--no-index", "--no-cache-dir", "--no-build-isolation", "--check-build-dependencies"
        self.build_with("pip", "--python", python, "install", "--ignore-installed", *options, what)

        versions, library = run_installed(*on_ranks(2), python, "-I", "-c", USER).splitlines()
        self.assertEqual(versions, f"{VERSION} {VERSION} 2")
        self.assertTrue(Path(library).is_relative_to(home), library)
        self.assertIn("no CUDA", run_installed(command, "info"))
        self.assertIn("on 2 ranks", run_installed(*on_ranks(2), command, "run", "--frames", 5, "--verify"))

    def test_from_a_checkout(self):
        self.check_install(".")

    def test_from_git(self):
        self.check_install(f"git+file://{self.checkout}")

    def test_from_a_wheel_that_was_built_from_the_source_archive(self):
        self.build_with(
            "build", "--no-isolation", "--skip-dependency-check", "--outdir", self.folder / "dist"
        )
        (wheel,) = (self.folder / "dist").glob(f"mailfab-{VERSION}-cp311-abi3-linux_*.whl")
        with zipfile.ZipFile(wheel) as archive:
            names = archive.namelist()
        self.assertEqual({name.split("/")[0] for name in names}, {"mailfab", f"mailfab-{VERSION}.dist-info"})
        self.assertIn("mailfab/py.typed", names)
        libraries = [name for name in names if ".so" in name and not name.endswith(".abi3.so")]
        expected = [
            f"mailfab/lib/lib{name}.so.{VERSION.split('.')[0]}" for name in ("mailfab", "mailfab_site")
        ]
        self.assertEqual(sorted(libraries), expected)
        self.check_install(wheel)


if __name__ == "__main__":
    need_programs("git")
    need_modules("mailfab", "pip", "build", "scikit_build_core")
    unittest.main()
