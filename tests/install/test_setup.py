"""What launch/setup.sh installs and configures, with an apt-get that only takes notes."""

import os
import shutil
import sys
import tempfile
import unittest
from pathlib import Path

from outside import SITE_LIBRARIES, SITE_PACKAGES, has_library, hiding_pkg_config, write_script
from programs import ROOT, attempt, cmake_setting, skip


class Setup(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.build, self.installed, self.asked = (
            self.folder / name for name in ("build", "installed", "asked")
        )
        self.asked.touch()
        hiding_pkg_config(self.folder)
        hide = f'[ -e {self.installed} ] || case "$*" in *"-I{self.folder}"*) ;; *csv.h*) exit 1 ;; esac'
        self.compiler = write_script(self.folder / "hiding-cc", f'{hide}\nexec {shutil.which("cc")} "$@"')
        write_script(self.folder / "sudo", 'exec "$@"')
        self.apt_then("exit 100")

    def apt_then(self, command):
        write_script(self.folder / "apt-get", f'echo "$*" >>{self.asked}\n{command}')

    def set_up(self, commands="require_toolchain", **env):
        """Returns what the script said, and the packages that it asked apt-get for."""
        env = {
            "PATH": f"{self.folder}:{os.environ['PATH']}",
            "CC": self.compiler,
            "MAILFAB_BUILD_DIR": self.build,
            "MAILFAB_CMAKE_ARGS": None,
        } | env
        done = attempt(
            "bash", "-euo", "pipefail", "-c", f"source launch/setup.sh; {commands}", cwd=ROOT, env=env
        )
        self.assertEqual((done.returncode, done.stdout), (0, ""), done.stderr)
        packages = self.asked.read_text().partition("--no-install-recommends")[2].split()
        self.asked.write_text("")
        return done.stderr, packages

    def test_it_installs_the_libraries_once_and_not_the_ffmpeg_program(self):
        self.apt_then(f"touch {self.installed}")
        said, packages = self.set_up()
        self.assertCountEqual(packages, SITE_PACKAGES)
        self.assertNotIn("without", said)
        self.assertEqual(self.set_up(), ("", []))

    def test_a_library_that_is_turned_off_is_not_installed(self):
        options = "-DMAILFAB_FFMPEG=OFF -DMAILFAB_CSV=OFF"
        others = ["libjansson-dev", "libyaml-dev", "libmicrohttpd-dev", "libzmq3-dev", "libsodium-dev"]
        self.assertEqual(self.set_up(MAILFAB_CMAKE_ARGS=options)[1], others)

    def test_copies_elsewhere_are_honoured(self):
        (self.folder / "pkg-config").unlink()
        described = self.folder / "my copies/lib/pkgconfig"
        described.mkdir(parents=True)
        ffmpeg = "libavformat", "libavcodec", "libavdevice", "libswscale"
        for name in "hwloc", *ffmpeg, "jansson", "yaml-0.1", "libmicrohttpd", "libzmq", "libsodium":
            (described / f"{name}.pc").write_text(f"Name: {name}\nDescription: a copy\nVersion: 61\n")
        (self.folder / "my copies/include").mkdir()
        (self.folder / "my copies/include/csv.h").touch()
        bare = {"PKG_CONFIG_LIBDIR": "/nonexistent", "PKG_CONFIG_PATH": None, "CMAKE_PREFIX_PATH": None}
        prefixes = f"/nonexistent:{self.folder}/my copies"
        self.assertEqual(self.set_up(**bare | {"CMAKE_PREFIX_PATH": prefixes}), ("", []))
        self.assertEqual(self.set_up(**bare | {"PKG_CONFIG_PATH": described})[1], ["libcsv-dev"])

    def fake_python(self):
        """This python3 has only numpy. Its environments have whatever their pip was asked for."""
        has = 'shift 2; for name; do grep -qw "$name" "$notes" || [ "$name" = numpy ] || exit 1; done'
        pip = '[ "$2" != pip ] || { [ -z "$OFFLINE" ] && echo "$*" >>"$notes"; exit; }'
        inner = write_script(self.folder / "inner", f"notes={self.folder}/pip\n{pip}\n{has}")
        make = f'mkdir -p "$4/bin" && for name in python python3 pip; do cp {inner} "$4/bin/$name"; done'
        cases = f'*venv\\ *) {make}; exit ;; *sysconfig* | *ensurepip) exec {sys.executable} "$@" ;;'
        write_script(self.folder / "python3", f'notes=/dev/null\ncase "$*" in {cases} esac\n{has}')

    def test_a_python_that_lacks_modules_gets_an_environment_unless_it_is_offline(self):
        def want(modules, **env):
            said, _ = self.set_up(f"want_modules {modules}; command -v python3 >&2", **env)
            return said.replace(f"{self.build}/", "")

        self.fake_python()
        self.build.mkdir()
        installing, own = "mailfab: installing numpy pytest in tools-venv\n", "tools-venv/bin/python3\n"
        self.assertEqual(want("numpy"), f"{self.folder}/python3\n")
        without = f"mailfab: going on without numpy pytest; see install.log\n{self.folder}/python3\n"
        self.assertEqual(want("numpy pytest", OFFLINE=1), installing + without)
        self.assertEqual(want("numpy pytest"), installing + own)
        self.assertEqual(want("numpy pytest"), own)

    def test_what_a_model_needs_is_installed_once_and_only_if_python_lacks_it(self):
        self.fake_python()
        write_script(self.folder / "nvidia-smi", "exit 9")
        (model := self.folder / "model.onnx").touch()

        def require(name, chosen=None):
            commands = f'require_model {name}; echo "in ${{MAILFAB_MODEL_PYTHON:-python3}}" >&2'
            return self.set_up(commands, MAILFAB_MODEL_PYTHON=chosen)[0].replace(f"{self.build}/", "")

        self.assertEqual(require("mine:find"), "in python3\n")
        self.assertEqual(require("absent.onnx"), "in python3\n")
        self.assertEqual(require(model, "my-python"), "in my-python\n")
        own = "in model-venv/bin/python\n"
        self.assertEqual(require(model), f"mailfab: installing numpy onnxruntime in model-venv\n{own}")
        self.assertEqual(require(model), own)
        self.assertIn("installing numpy torch transformers timm", require("hf:a/b"))

        (self.folder / "pip").unlink()
        write_script(self.folder / "nvidia-smi", "exit 0")
        self.assertIn("installing numpy onnxruntime-gpu[cuda,cudnn] in", require(model))

    def test_offline_it_goes_on_and_takes_the_libraries_up_once_they_come(self):
        options = (
            f"-DMAILFAB_CUDA=OFF -DMAILFAB_PYTHON=OFF -DMPI_C_COMPILER={cmake_setting('MPI_C_COMPILER')}"
        )
        said, _ = self.set_up(f"require_toolchain; build_target help {options}")
        self.assertIn(f"going on without {' '.join(SITE_PACKAGES)}", said)
        self.assertFalse(has_library("FFMPEG", self.build) or has_library("JANSSON", self.build))

        again = "require_toolchain; build_target help"
        self.assertEqual(self.set_up(again)[1], [])
        self.assertNotIn("Configuring done", (self.build / "build.log").read_text())

        self.installed.touch()
        self.set_up(again)
        self.assertTrue(has_library("FFMPEG", self.build) and has_library("JANSSON", self.build))


if __name__ == "__main__":
    if not all(map(has_library, SITE_LIBRARIES)):
        skip("one of the optional libraries is not installed")
    unittest.main()
