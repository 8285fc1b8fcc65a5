"""`mailfab run` with a model that Python hosts. The command turns into this, with the same words."""

import os
import signal
import sys
from typing import NoReturn

from . import _engine
from ._detector import Detector
from ._models.host import Host
from ._models.runner import count_threads


def _make_host(model: bytes, layout: bytes | None, picture: tuple[int, int], labels: bytes | None) -> Host:
    return Host(
        Detector(
            os.fsdecode(model),
            layout=os.fsdecode(layout) if layout else None,
            picture=picture if all(picture) else None,
            labels=os.fsdecode(labels) if labels else None,
        )
    )


def main() -> NoReturn:
    # Python's handler would never run, since this thread stays in the command, which has its own.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.stdout = sys.stderr  # an output may be standard output, and models print
    os.environ.setdefault("OMP_NUM_THREADS", str(count_threads()))
    words = tuple(map(os.fsencode, sys.argv))
    del sys.argv[1:]  # a model's module may parse them
    sys.exit(_engine.command(words, _make_host))
