"""usage: run.py cpu|cuda RANKS [PYTEST WORDS...]   Runs pytest here on that backend. Status 77 is a skip."""

import importlib.util
import os
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
backend, ranks, *words = sys.argv[1:]

for module in ("pytest", "numpy", "mailfab"):
    if not importlib.util.find_spec(module):
        print(f"skipped: {module} is not installed")
        sys.exit(77)

import mailfab  # noqa: E402

try:
    mailfab.Device(backend).close()
except mailfab.UnavailableError as error:
    os.execv(HERE.parents[1] / "support/no-gpu", ["no-gpu", str(error)])

os.environ |= {"MAILFAB_BACKEND": backend, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
os.environ |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OMP_NUM_THREADS": "1"}
if backend == "cpu":
    os.environ["JAX_PLATFORMS"] = "cpu"
os.chdir(HERE)
command = [sys.executable, "-B", "-m", "pytest", "-q", "-rfE", "-p", "no:cacheprovider", *words]
if ranks != "1":  # after a failure on one rank, the ranks would be in different tests
    command = [str(HERE.parents[1] / "support/ranks"), ranks, *command, "-x"]
os.execv(command[0], command)
