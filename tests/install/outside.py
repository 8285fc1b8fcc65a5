"""Builds the examples as a user would: outside the repository, against an installed tree alone."""

import json
import shlex
import shutil
import tempfile
import unittest
from pathlib import Path

from programs import BUILD, ROOT, cmake_setting, on_ranks, run

MAILBOXES_SAYS = "motion in tile 7, read in place\n"
VERSION = cmake_setting("CMAKE_PROJECT_VERSION")
LIBDIR = cmake_setting("CMAKE_INSTALL_LIBDIR")
SITE_LIBRARIES = ("FFMPEG", "JANSSON", "CSV", "YAML", "MICROHTTPD", "ZEROMQ")
SITE_PACKAGES = (
    "libavformat-dev",
    "libavcodec-dev",
    "libavdevice-dev",
    "libswscale-dev",
    "libjansson-dev",
    "libcsv-dev",
    "libyaml-dev",
    "libmicrohttpd-dev",
    "libzmq3-dev",
    "libsodium-dev",
)


def has_library(name, build=BUILD):
    return f"-DMAILFAB_HAS_{name}=1" in (build / "compile_commands.json").read_text()


def write_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def hiding_pkg_config(folder):
    """A pkg-config that knows none of the optional libraries, until the folder has a file `installed`."""
    names = " | ".join(
        f"*{name}*" for name in ("libav", "libsw", "jansson", "yaml", "microhttpd", "zmq", "sodium")
    )
    hide = f'[ -e "{folder}/installed" ] || case "$*" in {names}) exit 1 ;; esac'
    return write_script(folder / "pkg-config", f'{hide}\nexec {shutil.which("pkg-config")} "$@"')


def run_installed(*words, backend="cpu", how=run):
    return how(*words, cwd="/", env={"LD_LIBRARY_PATH": None, "PYTHONPATH": None, "MAILFAB_BACKEND": backend})


def check_detections(case, command, detector):
    """Runs the main job on two ranks, on a bright square that moves. Returns what the command printed."""
    frames, side, top = 30, 24, 60
    with tempfile.TemporaryDirectory() as folder:
        clip, found = Path(folder, "clip.y4m"), Path(folder, "found.jsonl")
        with clip.open("wb") as file:
            file.write(b"YUV4MPEG2 W320 H192 F25:1 Cmono\n")
            for number in range(frames):
                row = (b"\x40" * (20 + 3 * number) + b"\xf0" * side).ljust(320, b"\x40")
                file.write(b"FRAME\n" + (b"\x40" * 320 * top + row * side).ljust(320 * 192, b"\x40"))
        said = run_installed(
            *on_ranks(2), command, "run", clip, "--detector", detector, "--detections", found
        )
        boxes = [json.loads(line) for line in found.read_text().splitlines()]
    right = {
        box["frame"] for box in boxes if abs(box["x"] - 20 - 3 * box["frame"]) < 5 and abs(box["y"] - top) < 5
    }
    case.assertGreaterEqual(len(right), frames * 2 // 3, boxes)
    return said


class OutsideCase(unittest.TestCase):
    """`prefix` was installed elsewhere and then moved, to a name with a space."""

    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.project = cls.folder / "project"
        shutil.copytree(Path(__file__).with_name("project"), cls.project)
        shutil.copytree(ROOT / "launch/examples", cls.project, dirs_exist_ok=True)
        cls.prefix = cls.install().rename(cls.folder / "moved tree")

    @classmethod
    def install(cls):
        run("cmake", "--install", BUILD, "--prefix", cls.folder / "first")
        return cls.folder / "first"

    def build_by_cmake(self, language, *options):
        built = self.folder / language
        options = [f"-DLANGUAGE={language}", f"-DCMAKE_PREFIX_PATH={self.prefix}", *options]
        run("cmake", "-S", self.project, "-B", built, *options)
        self.assertIn(f"mailfab_DIR:PATH={self.prefix}/", (built / "CMakeCache.txt").read_text())
        run("cmake", "--build", built)
        return built

    def pkg_config(self, *words):
        return run(
            "pkg-config", *words, "mailfab", env={"PKG_CONFIG_PATH": self.prefix / LIBDIR / "pkgconfig"}
        )

    def build_by_pkg_config(self, compiler, source, *options):
        program = self.folder / Path(source).stem
        flags = shlex.split(self.pkg_config("--cflags", "--libs"))
        # nvcc splits -Xlinker's words at spaces.
        rpath = program.with_suffix(".lib")
        rpath.symlink_to(self.prefix / LIBDIR)
        run(compiler, *options, self.project / source, "-o", program, *flags, "-Xlinker", f"-rpath={rpath}")
        return program
