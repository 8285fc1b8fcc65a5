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
# The child of a fork must neither close its parent's fabrics nor abort them.
_inherited: set[object] = set()


def _disown() -> None:
    global _aborted
    _inherited.update(_open)
    _open.clear()
    _aborted = False


os.register_at_fork(after_in_child=_disown)


def is_inherited(fabric: object) -> bool:
    return fabric in _inherited


def watch(fabric: object) -> None:
    _open.add(fabric)


def forget(fabric: object) -> None:
    _open.discard(fabric)


def note_abort() -> None:
    global _aborted
    _aborted = True


@atexit.register
def _abort_open_fabrics() -> None:
    if not (_open or _aborted):
        return
    error = getattr(sys, "last_value", None)
    cause = f"{type(error).__name__}: {error!s:.200}" if error else "it exited without closing the fabric"
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_finalized():
        return
    for fabric in _open:
        with contextlib.suppress(Error, ValueError):
            _native.fabric_abort(fabric, cause, False)
    if mpi:  # mpi4py's MPI_Finalize would wait for the other ranks
        importlib.import_module("mpi4py.run").set_abort_status(1)
