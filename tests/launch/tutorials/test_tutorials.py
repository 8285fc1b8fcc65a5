"""usage: test_tutorials.py BACKEND PAGE   Follows a tutorial, in an empty folder.

A block with a title is a file to save, one of sh is run, and one of text has lines that the last must have
printed. In those, ... stands for anything.
"""

import os
import re
import socket
import sys
import tempfile
from pathlib import Path

from programs import BUILD, ROOT, SUPPORT, need_gpu, need_modules, need_programs, run, skip

BACKEND, PAGE = sys.argv[1:]
BLOCK = re.compile(r'(?ms)^```(\w+)(?: title="(.*?)")?\n(.*?)^```$')
GIVEN = {"walkers.avi": "MAILFAB_FOOTAGE", "yolox_nano.onnx": "MAILFAB_MODELS"}
NEEDED_MODULES = {"import torch": "torch", ".onnx": "onnxruntime"}
COMMANDS = {
    "python": f'exec {sys.executable} -B "$@"',
    "torchrun": f'exec {sys.executable} -B -m torch.distributed.run "$@"',
    "mpirun": f'ranks=$2 program=$(command -v "$3"); shift 3; exec {SUPPORT}/ranks "$ranks" "$program" "$@"',
}


def with_a_free_port(text):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return text.replace(":8420", f":{probe.getsockname()[1]}")


def provide(folder, page):
    """What the page tells its reader to have. Returns the environment that finds it."""
    for name, variable in GIVEN.items():
        if name in page:
            if not (given := Path(os.environ.get(variable) or "/nonexistent", name)).exists():
                skip(f"{variable} names no folder with {name}")
            (folder / name).symlink_to(given.resolve())
    (folder / "bin").mkdir()
    for name, command in COMMANDS.items():
        (folder / "bin" / name).write_text(f"#!/bin/sh\n{command}\n")
        (folder / "bin" / name).chmod(0o755)
    includes = [
        path.parent for layer in ("local", "transport", "fabric") for path in ROOT.glob(f"{layer}/include/*")
    ]
    return {
        "PATH": f"{folder}/bin:{BUILD}/bin:{os.environ['PATH']}",
        "CPATH": ":".join(map(str, includes)),
        "LIBRARY_PATH": BUILD / "lib",
        "LD_LIBRARY_PATH": f"{BUILD}/lib:{os.environ.get('LD_LIBRARY_PATH', '')}",
        "no_proxy": "127.0.0.1",
        "MAILFAB_BACKEND": BACKEND,
        "MAILFAB_MODEL_PYTHON": sys.executable,
    }


def follow(page, folder):
    """Returns the number of lines that were checked."""
    env, said, checked = provide(folder, page), None, 0
    for language, title, text in BLOCK.findall(page):
        if language == "sh":
            can_run = BACKEND == "cuda" or title != "with a GPU"
            said = run("bash", "-e", "-c", text, cwd=folder, env=env) if can_run else None
        elif title:
            (folder / title).write_text(text)
        elif said is not None:
            assert language == "text", f"nothing runs this:\n{text}"
            for line in text.splitlines():
                pattern = ".*".join(map(re.escape, line.split("...")))
                assert re.search(f"(?m)^{pattern}$", said), f"{line!r} is not in:\n{said}"
                checked += 1
    return checked


def main():
    page = with_a_free_port((ROOT / "docs/tutorials" / PAGE).read_text())
    if BACKEND == "cuda":
        need_gpu()
    need_modules("mailfab", *(module for sign, module in NEEDED_MODULES.items() if sign in page))
    need_programs(*["curl"] * ("curl " in page))
    with tempfile.TemporaryDirectory() as folder:
        assert follow(page, Path(folder)) >= 2


if __name__ == "__main__":
    main()
