"""The package's modules import each other one way, and so do the extension's headers."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

SOURCES = Path(__file__).resolve().parents[3] / "launch/python"


def read_all(folder, pattern):
    return {path.stem: path.read_text() for path in (SOURCES / folder).glob(pattern)}


def imported_by(text, modules):
    """Every import counts: in a function, under TYPE_CHECKING, or by a module's name in a string."""
    paths = re.findall(r'"(mailfab\.\w+)"', text)
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            paths += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = ".".join(filter(None, ["mailfab" if node.level else None, node.module]))
            paths += [f"{base}.{alias.name}" for alias in node.names]
    parts = [[*path.split("."), ""] for path in paths]
    return {name if name in modules else "__init__" for package, name, *_ in parts if package == "mailfab"}


def find_cycle(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return set(error.args[1])
    return None


def module_cycle(modules, extension=""):
    graph = {name: imported_by(text, modules) for name, text in modules.items()}
    graph["_native"] = graph.get("_native", set()) | set(re.findall(r'"mailfab\.(_\w+)"', extension)) - {
        "_native"
    }
    return find_cycle(graph)


def test_no_module_imports_itself_through_others():
    modules = read_all("mailfab", "*.py") | read_all("mailfab", "*.pyi") | {"_models": ""}
    assert "_native" in imported_by(modules["_device"], modules)
    assert module_cycle(modules, "".join(read_all("native", "*.c").values())) is None


def test_the_models_import_each_other_one_way_and_the_package_leaves_them_to_its_two_clients():
    models = read_all("mailfab/_models", "*.py")
    outside = re.compile(r"^from \.\..*$", re.MULTILINE)
    assert module_cycle({name: outside.sub("", text) for name, text in models.items()}) is None
    modules = read_all("mailfab", "*.py") | {"_models": ""}
    users = {name for name, text in modules.items() if "_models" in imported_by(text, modules)}
    assert users == {"_command", "_site"}


def test_no_header_includes_itself_through_others():
    headers = read_all("native", "*.h")
    graph = {name: re.findall(r'#include "(?:.*/)?(\w+)\.h"', text) for name, text in headers.items()}
    assert "node" in graph["call"]
    assert find_cycle(graph) is None


@pytest.mark.parametrize(
    "back",
    [
        "from ._a import A",
        "from . import _a",
        "import mailfab._a",
        "def late():\n from mailfab._a import A",
        "if TYPE_CHECKING:\n from ._a import A",
        'import_module("mailfab._a")',
    ],
)
def test_each_kind_of_import_closes_a_cycle(back):
    assert module_cycle({"_a": "from ._b import B", "_b": back}) == {"_a", "_b"}


def test_a_cycle_through_the_package_or_the_extension_is_found():
    assert module_cycle({"__init__": "from ._a import A", "_a": "from . import A"}) == {"__init__", "_a"}
    assert module_cycle({"_a": "from . import _native", "_native": ""}, '"mailfab._a"') == {"_a", "_native"}
