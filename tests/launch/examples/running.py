"""Runs an example as a user would, and reads the line that each rank prints."""

import json
import os
import sys
import tempfile
from pathlib import Path

from programs import ROOT, on_ranks, run

EXAMPLES = ROOT / "launch/examples"
LOOPBACK = ("--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1")
# Eight processes import PyTorch. Where it was installed without bytecode, only the first need compile it.
bytecode = tempfile.TemporaryDirectory()


def run_example(path, ranks, backend, *words):
    env = {"MAILFAB_BACKEND": backend, "OMP_NUM_THREADS": 1 if ranks > 1 else None}
    lines = run(*on_ranks(ranks), sys.executable, "-B", path, *words, env=env).splitlines()
    said = sorted(
        (json.loads(line) for line in lines if line.startswith("{")), key=lambda facts: facts["rank"]
    )
    print(*said, sep="\n")
    assert [facts["rank"] for facts in said] == list(range(ranks)), lines
    return said


def torchrun(backend, ranks, path, *words):
    launcher = (sys.executable, "-m", "torch.distributed.run", *LOOPBACK, "--nproc-per-node", ranks)
    env = {
        "MAILFAB_BACKEND": backend,
        "MAILFAB_TIMEOUT": 240,
        "OMP_NUM_THREADS": 1,
        "PYTHONPYCACHEPREFIX": bytecode.name,
        "PYTHONDONTWRITEBYTECODE": None,
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }
    return [
        json.loads(line)
        for line in run(*launcher, path, *words, env=env).splitlines()
        if line.startswith("{")
    ]


def find_walkers():
    folder = os.environ.get("MAILFAB_FOOTAGE")
    return path if folder and (path := Path(folder, "walkers.avi")).exists() else None
