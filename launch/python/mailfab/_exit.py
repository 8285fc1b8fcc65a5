"""Ends the whole job promptly when this rank exits without having closed a fabric in order."""

import atexit
import contextlib
import importlib
import os
import sys

from . import _native
from ._errors import Error

# Closing is collective, so the garbage collector must never do it.
_open: set[object] = set()
_aborted = False
_process = os.getpid()


def watch(fabric: object) -> None:
    global _process
    _process = os.getpid()
    _open.add(fabric)


def forget(fabric: object) -> None:
    _open.discard(fabric)


def note_abort() -> None:
    global _aborted
    _aborted = True


@atexit.register
def _abort_open_fabrics() -> None:
    if os.getpid() != _process or not (_open or _aborted):
        return
    error = getattr(sys, "last_value", None)
    cause = f"{type(error).__name__}: {error!s:.200}" if error else "it exited without closing the fabric"
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_finalized():
        return
    for fabric in _open:
        with contextlib.suppress(Error, ValueError):
            _native.fabric_abort(fabric, cause)
    if mpi:  # mpi4py's MPI_Finalize would wait for the other ranks
        importlib.import_module("mpi4py.run").set_abort_status(1)
