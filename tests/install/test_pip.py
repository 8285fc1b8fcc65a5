"""The three ways to install with pip, each into a new environment, without CUDA or a network."""

import importlib.util
import os
import re
import shutil
import sys
import tempfile
import unittest
import zipfile
from pathlib import Path

from outside import (
    SITE_LIBRARIES,
    SITE_PACKAGES,
    VERSION,
    check_detections,
    has_library,
    hiding_pkg_config,
    run_installed,
)
from programs import ROOT, attempt, cmake_setting, need_modules, need_programs, on_ranks, run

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

    def setUp(self):
        self.cmake_args = [f"-DMAILFAB_{name}=OFF" for name in SITE_LIBRARIES if not has_library(name)]

    def build_with(self, *words, how=run):
        """This Python's build tools stand in for those that pip would download."""
        mpicc = cmake_setting("MPI_C_COMPILER")
        options = [
            "-DMAILFAB_CUDA=OFF",
            "-DCMAKE_C_FLAGS_RELEASE=-O0",
            f"-DMPI_C_COMPILER={mpicc}",
            *self.cmake_args,
        ]
        tools = [folder for folder in sys.path if folder.endswith("-packages")]
        env = {"CMAKE_ARGS": " ".join(options), "PYTHONPATH": os.pathsep.join(tools), "PIP_FIND_LINKS": None}
        return how(sys.executable, "-m", *words, cwd=self.checkout, env=env)

    def install(self, what, how=run):
        """Returns the new environment's folder, and pip's result."""
        home = Path(tempfile.mkdtemp(dir=self.folder))
        run(sys.executable, "-m", "venv", "--without-pip", home)
        options = "--no-index", "--no-cache-dir", "--no-build-isolation", "--check-build-dependencies"
        pip = "pip", "--python", home / "bin/python"
        return home, self.build_with(*pip, "install", "--ignore-installed", *options, what, how=how)

    def check_install(self, what):
        home, _ = self.install(what)
        python, command = home / "bin/python", home / "bin/mailfab"

        versions, library = run_installed(*on_ranks(2), python, "-I", "-c", USER).splitlines()
        self.assertEqual(versions, f"{VERSION} {VERSION} 2")
        self.assertTrue(Path(library).is_relative_to(home), library)
        self.assertIn("no CUDA", run_installed(command, "info"))
        self.assertIn("on 2 ranks", run_installed(*on_ranks(2), command, "run", "--frames", 5, "--verify"))
        self.check_models(home)
        return command

    def check_models(self, home):
        """This Python's packages stand in for the extra."""
        words = home / "bin/mailfab", "run", "--frames", 3, "--detector"
        done = run_installed(*words, "model.onnx", how=attempt)
        self.assertEqual(done.returncode, 1)
        self.assertIn(f"{home}/bin/python -m pip install numpy onnxruntime (or mailfab[onnx])", done.stderr)
        (packages,) = home.glob("lib/*/site-packages")
        (metadata,) = packages.glob("mailfab-*/METADATA")
        self.assertIn("Provides-Extra: onnx\n", metadata.read_text())
        (packages / "numpy.pth").write_text(str(Path(importlib.util.find_spec("numpy").origin).parents[1]))
        shutil.copy(ROOT / "tests/launch/python/squares.py", packages)
        said = check_detections(self, home / "bin/mailfab", "squares:find")
        self.assertIn("a Python function on numpy", said)

    def test_from_a_checkout(self):
        self.check_install(".")

    def test_without_the_site_libraries(self):
        self.cmake_args = [f"-DPKG_CONFIG_EXECUTABLE={hiding_pkg_config(self.folder)}", "-DCSV_LIBRARY=OFF"]
        _, refusal = self.install(".", attempt)
        self.assertNotEqual(refusal.returncode, 0)
        for package in SITE_PACKAGES:
            self.assertIn(package, refusal.stderr)

        self.cmake_args += re.findall(r'CMAKE_ARGS="(.*)" pip install', refusal.stderr)
        command = self.check_install(".")
        clip, video, truth = (self.folder / name for name in ("clip.y4m", "video.mp4", "boxes.csv"))
        frames = (b"FRAME\n" + bytes(2048 * n) + b"\xf0" * 256 + bytes(16128 - 2048 * n) for n in range(7))
        clip.write_bytes(b"YUV4MPEG2 W128 H128 F25:1 Cmono\n" + b"".join(frames))
        video.write_bytes(b"\0\0\0\x20ftypisom" + bytes(4096))
        truth.write_text("frame,x,y,w,h\n0,1,2,3,4\n")
        self.assertIn("no ZeroMQ", run_installed(command, "info"))
        self.assertIn("7 frames", run_installed(command, "run", clip, "--verify"))
        for library, *words in (
            ("FFmpeg", video),
            ("Jansson", clip, "--summary", self.folder / "summary.json"),
            ("libcsv", clip, "--truth", truth),
            ("LibYAML", "--config", truth),
            ("libmicrohttpd", clip, "--listen", "127.0.0.1:0"),
        ):
            with self.subTest(library):
                self.assertIn(f"no {library}", run_installed(command, "info"))
                done = run_installed(command, "run", *words, how=attempt)
                self.assertNotEqual(done.returncode, 0)
                self.assertIn(library, done.stderr)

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
    need_modules("mailfab", "numpy", "pip", "build", "scikit_build_core")
    unittest.main()
