"""The package covers the C API, its stub is true, and it links only what it should."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import mailfab
import pytest
from kit import ROOT
from mailfab import _native

pytestmark = pytest.mark.cpu

# The C functions that the extension does not call, and what stands in for each.
STAND_INS = {
    "mfab_ftm_try_push": "its bulk form",
    "mfab_ftm_try_pop": "its bulk form",
    "mfab_ftm_try_pop_bulk": "mfab_ftm_try_pop_matching",
    "mfab_ftm_release": "its bulk form",
    "mfab_pbm_try_push": "its bulk form",
    "mfab_pbm_try_pop": "its bulk form",
    "mfab_round_decide": "Rounds.decide, whose Ctrl-C leaves the fabric running",
    "mfab_fabric_wait_focus": "FocusMailbox.pop, whose timeout leaves the fabric running",
    "mfab_device_call": "the frameworks, which choose the GPU for their own launches",
    "mfab_fabric_open_tiles": "Fabric.send; only C and CUDA programs lend from kernels",
    "mfab_fabric_attach_tiles": "Fabric.send",
    "mfab_tiles_try_lend": "Fabric.try_send",
    "mfab_tiles_try_pop": "FocusMailbox.try_pop",
    "mfab_tiles_release": "Lease.release",
    "mfab_tiles_try_reclaim": "on_end",
    "mfab_fabric_read_telemetry": "Monitor, whose thread calls it",
    "mfab_memory_fill": "Device.zeros, and the frameworks",
    "mfab_options_read": "keyword arguments",
    "mfab_rounds_set_interval": "Site, which knows its cameras' rates",
    "mfab_vision_resize": "Site, which scales a detector's regions",
    "mfab_vision_tile_count": "Vision.cameras",
    "mfab_vision_tile_rect": "Vision.locate",
}


def read_extension(*command):
    return subprocess.run([*command, _native.__file__], capture_output=True, text=True, check=True).stdout


def test_every_c_function_is_called_or_has_a_stand_in():
    headers = [
        path
        for layer in ("local", "transport", "consensus", "fabric")
        for path in (ROOT / layer).rglob("include/mailfab/*.h")
    ]
    declared = {
        name for path in headers for name in re.findall(r"MFAB_API[^;(]*\b(mfab_\w+)\(", path.read_text())
    }
    called = set(re.findall(r"mfab_\w+", read_extension("nm", "-D", "--undefined-only")))
    assert declared - called == set(STAND_INS)


def test_it_links_no_framework_and_no_python():
    assert _native.__file__.endswith(".abi3.so")
    needed = re.findall(r"NEEDED.*\[lib([a-z0-9_]+)", read_extension("readelf", "-d"))
    assert "mailfab" in needed and not [name for name in needed if re.match("torch|c10|cud|python", name)]
    assert re.findall(r" T (\w+)", read_extension("nm", "-D", "--defined-only")) == ["PyInit__native"]


def test_importing_it_imports_no_framework():
    code = "import sys, mailfab; print({'numpy', 'torch', 'cupy', 'jax', 'mpi4py'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-B", "-c", code], text=True) == "set()\n"


def test_the_stub_names_what_the_extension_has():
    def names(body):
        return {node.name for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)}

    def public(given):
        return {name for name in given if not name.startswith("__")}

    stub = ast.parse(Path(_native.__file__).with_name("_native.pyi").read_text()).body
    assert names(stub) == public(vars(_native))
    for node in stub:
        if isinstance(node, ast.ClassDef):
            assert public(names(node.body)) == public(vars(getattr(_native, node.name)))


def test_tensors_come_only_from_the_library():
    for kind in (mailfab.Tensor, mailfab.Lease, mailfab.Block, type("Derived", (mailfab.Tensor,), {})):
        with pytest.raises(TypeError):
            kind()


def test_it_tells_its_version_and_settings(monkeypatch):
    monkeypatch.setenv("MAILFAB_TIMEOUT", "7")
    assert f'"{mailfab.__version__}"' in (ROOT / "local/include/mailfab/status.h").read_text()
    assert mailfab.settings()["MAILFAB_TIMEOUT"].value == "7"
    assert "cpu" in mailfab.settings()["MAILFAB_BACKEND"].choices
    assert mailfab.Device().info.timeout == 7 and "CUDA" in mailfab.build_info()


def test_the_module_runs_the_command():
    done = subprocess.run([sys.executable, "-B", "-m", "mailfab", "nonsense"], capture_output=True, text=True)
    assert done.returncode == 2 and "nonsense" in done.stderr
