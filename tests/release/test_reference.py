"""The generated reference has every call, and the man page is that of this command."""

import re
import tempfile
import unittest
from pathlib import Path

from programs import BUILD, ROOT, need_programs, run


class Reference(unittest.TestCase):
    def test_each_exported_call_has_an_entry(self):
        with tempfile.TemporaryDirectory() as folder:
            run("doxygen", "docs/reference/Doxyfile", cwd=ROOT, env={"MAILFAB_REFERENCE": folder})
            pages = "".join(page.read_text() for page in Path(folder).glob("c/*_8h.html"))
        calls = run("nm", "-Dj", "--defined-only", *BUILD.glob("lib/libmailfab*.so")).split()
        calls = {name for name in calls if name.startswith("mfab_")}
        self.assertIn("mfab_site_open", calls)
        self.assertEqual(calls - set(re.findall(r"</span>(\w+)\(\)</h2>", pages)), set())

    def test_the_man_page_has_the_commands_options(self):
        page = (ROOT / "launch/command/mailfab.1").read_text().replace("\\-", "-")
        offered = re.findall(r"(?m)^  (--[\w-]+)", run(BUILD / "bin/mailfab", "--help"))
        self.assertIn("--focus", offered)
        self.assertEqual(re.findall(r"(?m)^\.TP\n\\fB(--[\w-]+)", page), offered, "run docs/reference/make")


if __name__ == "__main__":
    need_programs("doxygen")
    unittest.main()
