"""The Debian package, unpacked in a folder."""

import re
import unittest
from pathlib import Path

from outside import LIBDIR, MAILBOXES_SAYS, VERSION, OutsideCase, check_detections, has_library, run_installed
from programs import BUILD, attempt, cmake_setting, need_programs, run, skip


def owner(file):
    """The package that a file came from, or None. dpkg may know /usr/lib by its other name, /lib."""
    found = attempt("dpkg", "--search", "*" + str(Path(file).resolve()).removeprefix("/usr"))
    return found.stdout.partition(":")[0] or None


class Deb(OutsideCase):
    @classmethod
    def install(cls):
        # With make as its generator, cpack would first build everything, while other tests run.
        config = "--config", BUILD / "CPackConfig.cmake", "-D", "CPACK_CMAKE_GENERATOR=Ninja"
        run("cpack", *config, "-B", cls.folder / "deb")
        (cls.package,) = (cls.folder / "deb").glob(f"mailfab_{VERSION}_*.deb")
        run("dpkg-deb", "--raw-extract", cls.package, cls.folder / "root")
        return cls.folder / "root/usr"

    def field(self, name):
        return re.findall(r"(?:^|, )([^\s,]+)", run("dpkg-deb", "--field", self.package, name))

    def test_it_depends_on_every_library_that_it_links(self):
        owners = set()
        for file in self.prefix / "bin/mailfab", *(self.prefix / LIBDIR).glob("libmailfab*.so"):
            needed = re.findall(r"\(NEEDED\).*\[(.*)\]", run("readelf", "--dynamic", file))
            places = re.findall(r"(\S+) => (.*) \(", run_installed("ldd", file))
            owners |= {owner(place) for name, place in places if name in needed and "mailfab" not in name}
        self.assertGreaterEqual(len(owners), 3)  # libc, MPI and hwloc
        for library, package in (
            ("FFMPEG", "libavformat"),
            ("JANSSON", "libjansson"),
            ("CSV", "libcsv"),
            ("YAML", "libyaml"),
            ("MICROHTTPD", "libmicrohttpd"),
        ):
            self.assertEqual(any(name.startswith(package) for name in owners), has_library(library), package)
        opened = ["libzmq5"] if has_library("ZEROMQ") else []
        self.assertCountEqual(self.field("Depends"), {*owners, *opened, "openmpi-bin"})
        self.assertEqual(self.field("Recommends"), [])

    def test_it_tells_the_loader(self):
        hooks = [
            self.folder / "root/DEBIAN" / name for name in ("postinst", "triggers")
        ]  # by CPack's version
        self.assertIn("ldconfig", "".join(hook.read_text() for hook in hooks if hook.exists()))

    def test_its_files_are_roots_and_anyone_may_read_them(self):
        for line in run("dpkg-deb", "--contents", self.package).splitlines():
            self.assertRegex(line, r"^(l\S+|[-d]rw.r-.r-.) root/root .* \./(usr/.*)?$")

    def test_its_service_is_unprivileged_and_its_sample_is_sound(self):
        unit = (self.prefix / "lib/systemd/system/mailfab.service").read_text()
        self.assertIn("\nDynamicUser=yes\n", unit)
        self.assertIn("\nExecStart=mailfab serve /etc/mailfab/site.yaml\n", unit)
        sample = (self.prefix / "share/doc/mailfab/site.yaml").read_text()
        if has_library("YAML") and has_library("MICROHTTPD"):
            (self.folder / "site.yaml").write_text(re.sub(r"(?m)^  # (?!  mask)", "  ", sample))
            words = self.prefix / "bin/mailfab", "serve", "--check", self.folder / "site.yaml"
            self.assertIn("sources: 2", run_installed("env", "GATE_PASSWORD=a", *words))

    def test_its_command_and_its_headers_work(self):
        self.assertEqual(run_installed(self.prefix / "bin/mailfab", "--version"), f"mailfab {VERSION}\n")
        self.assertEqual(run_installed(self.build_by_pkg_config("cc", "mailboxes.c")), MAILBOXES_SAYS)

    def test_its_command_detects_with_a_plug_in_that_its_headers_build(self):
        plug_in = self.build_by_pkg_config("cc", "detector_lights.c", "-shared", "-fPIC")
        check_detections(self, self.prefix / "bin/mailfab", plug_in.rename(plug_in.with_suffix(".so")))


if __name__ == "__main__":
    need_programs("dpkg-shlibdeps", "file")
    for name in "MPI_mpi_LIBRARY", "pkgcfg_lib_FFMPEG_avformat", "pkgcfg_lib_JANSSON_jansson", "CSV_LIBRARY":
        if Path(library := cmake_setting(name)).is_file() and not owner(library):
            skip(f"this build's {library} is not from a Debian package")
    unittest.main()
