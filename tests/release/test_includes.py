"""Includes go one way, between layers and between subfolders, and the clients use only what a user may."""

import graphlib
import posixpath
import re
import unittest

from headers import LAYERS
from programs import ROOT

# Each may include itself and those before it.
CORE = ("local", "transport", "consensus", "fabric")
CLIENTS = ("fabric/vision", "launch")
ORDER = CORE + CLIENTS
# A client may compile one source for both backends with this header's macros.
SHARED_DETAIL = "mailfab/detail/atomics.h"
STANDARD = {"stdbool.h", "stddef.h", "stdint.h"}


def part_of(path):
    return max((part for part in ORDER if path.startswith(f"{part}/")), key=len, default=None)


def installed_name(path):
    _, found, name = path.partition("/include/mailfab/")
    return f"mailfab/{name}" if found else None


def objection(path, name, target):
    """Why `path` may not include `name`, which is the file `target`, or None when it is not ours."""
    if target is None:
        if name.startswith((".", "mailfab/", "tests/", *(f"{layer}/" for layer in LAYERS))):
            return "that is no file of the product"
        plain_c = installed_name(path) and path.endswith(".h") and "/detail/" not in path
        if plain_c and name not in STANDARD and installed_name(path) != f"mailfab/{name}":
            return "a public C header needs no other library's"
        return None
    if ORDER.index(part_of(target)) > ORDER.index(part_of(path)):
        return "includes go from fabric to consensus to transport to local"
    if installed_name(path) and name != installed_name(target):
        return "an installed header can reach only installed ones"
    is_public = installed_name(target) and ("/detail/" not in target or name == SHARED_DETAIL)
    if part_of(path) in CLIENTS and part_of(target) != part_of(path) and not is_public:
        return "a client uses only public headers"
    return None


def includes(texts):
    """Each include, as the file that has it, the name that it gives, and our file of that name or None."""
    installed = {installed_name(path): path for path in texts}
    for path, text in texts.items():
        for mark, name in re.findall(r'^\s*#\s*include\s*([<"])([^>"]+)', text, re.MULTILINE):
            beside = posixpath.join(posixpath.dirname(path), name) if mark == '"' else name
            places = (posixpath.normpath(beside), posixpath.normpath(name), installed.get(name))
            yield path, name, next((place for place in places if place in texts), None)


def folder_of(path):
    """An include/ folder is one with its subfolders, since public headers are built on those in detail/."""
    above, found, _ = path.partition("/include/mailfab/")
    return f"{above}/include" if found else posixpath.dirname(path)


def cycle_among(texts):
    needs = {}
    for path, _, target in includes(texts):
        if target and folder_of(target) != folder_of(path):
            needs.setdefault(folder_of(path), set()).add(folder_of(target))
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def faults(texts):
    for path, name, target in includes(texts):
        if why := objection(path, name, target):
            yield f"{path} includes {name}, but {why}"


def sources():
    paths = [path for layer in LAYERS for path in (ROOT / layer).rglob("*")]
    code = [path for path in paths if path.suffix in (".c", ".h", ".cu", ".cuh")]
    return {str(path.relative_to(ROOT)): path.read_text() for path in code}


class Includes(unittest.TestCase):
    maxDiff = None

    def test_the_product_keeps_the_rules(self):
        self.assertEqual("\n".join(faults(sources())), "")

    def test_no_folders_include_each_other(self):
        self.assertIsNone(cycle_among(sources()))

    def test_a_cycle_between_subfolders_is_found(self):
        for path, name in (
            ("local/device/new.c", "local/ring/pbm_state.h"),
            ("transport/group/new.c", "transport/tensors/sender.h"),
            ("consensus/decide/new.c", "consensus/vote/voter.h"),
            ("launch/site/sources/new.c", "launch/site/outputs/paths.h"),
        ):
            with self.subTest(path=path):
                cycle = cycle_among({**sources(), path: f'#include "{name}"\n'})
                self.assertIn(folder_of(path), cycle or ())

    def test_each_kind_of_breach_is_found(self):
        texts = sources()
        before = set(faults(texts))
        for path, name, why in (
            ("local/new.c", '"transport/links/mesh.h"', "includes go"),
            ("local/new.c", '"../transport/links/mesh.h"', "includes go"),
            ("transport/new.c", "<mailfab/decision.h>", "includes go"),
            ("fabric/rounds/new.c", "<mailfab/vision.h>", "includes go"),
            ("launch/new.c", '"local/device/backend.h"', "only public"),
            ("launch/new.c", "<mailfab/detail/ring.h>", "only public"),
            ("fabric/vision/new.c", '"fabric/fabric_state.h"', "only public"),
            ("launch/python/new.c", '"consensus/vote/ballot.h"', "only public"),
            ("local/new.c", '"tests/support/harness.h"', "no file of the product"),
            ("local/include/mailfab/new.h", '"local/device/backend.h"', "only installed"),
            ("local/include/mailfab/new.h", "<cuda_runtime.h>", "no other library"),
        ):
            with self.subTest(path=path, name=name):
                (found,) = set(faults({**texts, path: f"#include {name}\n"})) - before
                self.assertIn(why, found)


if __name__ == "__main__":
    unittest.main()
