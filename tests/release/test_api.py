"""usage: test_api.py C|Python   The API is what the record says, and the record would show a break."""

import sys
import types
import unittest

import c_api
import python_api
import record
from programs import need_modules


class Recorded:
    def test_nothing_is_broken_and_all_is_recorded(self):
        old, new = record.read(self.language), record.READERS[self.language].facts()
        broken = record.breaks(self.language, old, new)
        self.assertFalse(bool(broken), "these break the API:\n" + "\n".join(broken))
        added = [f"{name}: {fact}" for name, fact in new.items() if old.get(name) != fact]
        self.assertFalse(bool(added), "record these with tests/release/update:\n" + "\n".join(added))

    def test_a_break_is_told_from_an_addition(self):
        before = self.facts_of(self.sample)
        for edits, is_break in (self.breaking, True), (self.adding, False):
            for old, new in edits:
                with self.subTest(old=old, new=new):
                    after = self.facts_of(self.sample.replace(old, new))
                    self.assertNotEqual(after, before)
                    self.assertEqual(bool(record.breaks(self.language, before, after)), is_break)


class C(Recorded, unittest.TestCase):
    language = "c"
    facts_of = staticmethod(c_api.facts)
    sample = """
        #define MFAB_MOST 8
        enum { MFAB_A, MFAB_B };
        typedef struct { long size; int a; int b; } mfab_options_t;
        typedef struct { int x; char name[4]; void (*call)(int); long reserved; } mfab_item_t;
        int (*address_of_mfab_push)(const mfab_item_t *, int);
    """
    breaking = (
        ("MOST 8", "MOST 9"),
        ("MFAB_A, MFAB_B", "MFAB_B, MFAB_A"),
        ("int a; int b;", "int b; int a;"),
        ("int a;", "float a;"),
        ("name[4]", "name[3]"),
        ("(*call)(int)", "(*call)(long)"),
        ("long reserved;", "long reserved; int more;"),
        ("*, int)", "*, int, int)"),
        ("mfab_push", "mfab_put"),
    )
    adding = (("MFAB_B", "MFAB_B, MFAB_C"), ("int b;", "int b; int c;"), ("long reserved;", "long used;"))

    def test_the_library_exports_just_what_the_headers_declare(self):
        self.assertEqual(
            c_api.exported(), c_api.declared() - {"mfab_analyser", "mfab_detector"}
        )  # a plug-in's


class Python(Recorded, unittest.TestCase):
    language = "python"
    sample = (
        "__all__ = ['Box']\nclass Box(ValueError):\n depth: int\n def pop(self, n, wait=1, *, on=None): ..."
    )
    breaking = (
        ("['Box']", "[]"),
        ("(ValueError)", "(Exception)"),
        ("depth", "height"),
        ("n, wait", "count, wait"),
        ("n, wait", "n, first=0, wait"),
        ("wait=1", "wait=2"),
        ("wait=1, *", "*, wait=1"),
        ("on=None", "on=None, needed"),
    )
    adding = (("wait=1", "wait=1, more=0"), ("on=None", "off=0, on=None"), (" depth", " size: int\n depth"))

    @staticmethod
    def facts_of(text):
        module = types.ModuleType("sample")
        exec(text, vars(module))
        return dict(python_api.describe(module))


if __name__ == "__main__":
    if "Python" in sys.argv:
        need_modules("mailfab")
    unittest.main()
