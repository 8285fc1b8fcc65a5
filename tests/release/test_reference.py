"""usage: test_reference.py CLASS   The generated references describe every public name.

The man page is that of this command.
"""

import importlib
import inspect
import re
import sys
import tempfile
import types
import unittest
from pathlib import Path
from xml.etree import ElementTree

from programs import BUILD, ROOT, need_modules, need_programs, run

# Fields, enumerators and constants are left out: most say all by their names. So are the methods of structs,
# which are the groups of threads, and which only the library calls.
DESCRIBED_KINDS = {"file", "class", "struct", "enum", "typedef", "function"}


def read_entries():
    """The name and the description of each public entry in the C reference."""
    with tempfile.TemporaryDirectory() as folder:
        run("doxygen", "docs/reference/Doxyfile", cwd=ROOT, env={"MAILFAB_REFERENCE": folder})
        pages = [ElementTree.parse(page) for page in Path(folder).glob("xml/*.xml")]
    return [
        (
            entry.findtext("name") or entry.findtext("compoundname"),
            "".join(text for part in entry if part.tag.endswith("description") for text in part.itertext()),
        )
        for page in pages
        for entry in page.findall("compounddef") + page.findall("compounddef[@kind!='struct']//memberdef")
        if entry.get("kind") in DESCRIBED_KINDS and entry.get("prot") != "private"
    ]


def public_objects(package):
    """Each class and function of the package, with the methods and properties that it gives those classes."""
    for name in package.__all__:
        value = getattr(package, name)
        if inspect.isclass(value) or inspect.isfunction(value):
            yield name, value
        ours = [
            base for base in getattr(value, "__mro__", ()) if base.__module__.startswith(package.__name__)
        ]
        for key in {key for base in ours for key in vars(base) if not key.startswith("_")}:
            member = getattr(value, key)
            if callable(member) or isinstance(member, property | types.GetSetDescriptorType):
                yield f"{name}.{key}", member


class C(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.entries = read_entries()

    def test_each_exported_call_has_an_entry(self):
        calls = run("nm", "-Dj", "--defined-only", *BUILD.glob("lib/libmailfab*.so")).split()
        calls = {name for name in calls if name.startswith("mfab_")}
        self.assertIn("mfab_site_open", calls)
        self.assertEqual(calls - {name for name, _ in self.entries}, set())

    def test_each_call_and_type_has_a_comment_of_its_own(self):
        self.assertIn("mfab::producer", dict(self.entries))
        self.assertEqual({name for name, text in self.entries if not text.strip()} - {"index.md"}, set())

    def test_the_man_page_has_the_commands_options(self):
        page = (ROOT / "launch/command/mailfab.1").read_text().replace("\\-", "-")
        offered = re.findall(r"(?m)^  (--[\w-]+)", run(BUILD / "bin/mailfab", "--help"))
        self.assertIn("--focus", offered)
        self.assertEqual(re.findall(r"(?m)^\.TP\n\\fB(--[\w-]+)", page), offered, "run docs/reference/make")


class Python(unittest.TestCase):
    def test_each_class_and_call_has_a_docstring_of_its_own(self):
        found = list(public_objects(importlib.import_module("mailfab")))
        self.assertIn("Fabric.send", dict(found))
        # A dataclass or a named tuple that has none is given its signature.
        bare = [name for name, value in found if not value.__doc__ or value.__doc__.startswith(f"{name}(")]
        self.assertEqual(bare, [])


if __name__ == "__main__":
    if "Python" in sys.argv:
        need_modules("mailfab")
    else:
        need_programs("doxygen")
    unittest.main()
