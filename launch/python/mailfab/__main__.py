"""Runs the mailfab command that comes with the package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    command = Path(__file__).parent / "bin" / "mailfab"
    # Python ignores these, and a program that it becomes would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.environ.setdefault("MAILFAB_MODEL_PYTHON", sys.executable)
    try:
        os.execv(command, ["mailfab", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"mailfab: cannot run {command}: {error.strerror}")


if __name__ == "__main__":
    main()
