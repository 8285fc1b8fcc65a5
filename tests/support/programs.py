"""For tests that run other programs: where things are, how to run one, and how to skip."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("MAILFAB_BUILD_DIR", ROOT / "build")).resolve()
SUPPORT = ROOT / "tests/support"


def attempt(*words, env=None, **options):
    """Runs a program to its end. In `env`, None takes a variable away."""
    merged = {name: str(value) for name, value in {**os.environ, **(env or {})}.items() if value is not None}
    return subprocess.run(
        [str(word) for word in words], env=merged, capture_output=True, text=True, timeout=280, **options
    )


def run(*words, **options):
    """The output of a program that must succeed."""
    done = attempt(*words, **options)
    if done.returncode:
        raise AssertionError(f"{shlex.join(done.args)} gave {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def on_ranks(count):
    """The words to put before a command."""
    return [SUPPORT / "ranks", count] if count > 1 else []


def cmake_setting(name):
    """A value from the build's cache, or an empty text."""
    for line in (BUILD / "CMakeCache.txt").read_text().splitlines():
        if line.startswith(f"{name}:"):
            return line.partition("=")[2]
    return ""


def skip(reason):
    print(f"skipped: {reason}")
    sys.exit(77)


def need_programs(*names):
    for name in names:
        if not shutil.which(name):
            skip(f"{name} is not installed")


def need_modules(*names):
    for name in names:
        if not importlib.util.find_spec(name):
            skip(f"{sys.executable} has no module {name}")


def need_gpu():
    done = attempt(BUILD / "bin/mailfab", "info", env={"MAILFAB_BACKEND": "cuda"})
    if done.returncode:
        assert "the cuda backend cannot be had" in done.stderr, done.stderr
        os.execv(SUPPORT / "no-gpu", ["no-gpu", done.stderr.strip().removeprefix("mailfab: ")])
