"""The exceptions. Each one's text gives the cause, and where there is one the remedy."""

from typing import Any

from . import _native


class Error(Exception):
    """The base of mailfab's exceptions.

    From a bulk call that was cut short, `partial` is the count that went in, or the Batch that came out.
    """

    partial: Any = None


class ArgumentError(Error, ValueError):
    """Bad input. Nothing was changed."""


class LimitError(ArgumentError):
    """Past a stated limit. Nothing was changed."""


class UnavailableError(Error):
    """A backend, transport or library cannot be had."""


class StateError(Error):
    """The call is not allowed now, as on a lease that was released."""


class ClosedError(StateError):
    """The object, or the one that it was made on, is closed."""


class OutOfMemoryError(Error, MemoryError):
    """Of host or GPU memory."""


class DeadlineError(Error, TimeoutError):
    """A wait ran out."""


class PeerError(Error):
    """A rank failed, disagreed or stopped the fabric."""


class EvictedError(PeerError):
    """This rank is out of its job. Close the fabric, and open it again to join afresh."""


class BackendError(Error):
    """A call on CUDA, NCCL, MPI or the system failed."""


_BY_STATUS: dict[int, type[Error]] = {
    -1: ArgumentError,
    -2: LimitError,
    -3: UnavailableError,
    -4: StateError,
    -5: OutOfMemoryError,
    -6: DeadlineError,
    -7: PeerError,
    -12: StateError,  # the fabric was stopped by an earlier Ctrl-C
    -13: EvictedError,
}


def error_for(status: int, cause: str) -> Error:
    if kind := _BY_STATUS.get(status):
        return kind(cause)
    return BackendError(f"{_native.status_name(status)}: {cause}")


def text_of(cause: BaseException | str) -> str:
    """As the library can take it, to tell the other ranks."""
    text = cause if isinstance(cause, str) else f"{type(cause).__name__}: {cause}".removesuffix(": ")
    return text.replace("\0", " ").encode(errors="replace").decode()
