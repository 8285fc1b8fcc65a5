"""Closing, waiting and reading arguments, as every class does them."""

import operator
import time
from collections.abc import Callable, Iterable, Sequence
from types import TracebackType
from typing import Any, Self, TypeVar

from . import _native
from ._errors import ArgumentError, DeadlineError

_T = TypeVar("_T")

# For _native.tensor_import.
ON_HOST, WRITES, STRUCTS = 1, 2, 4

# Yielding lets ranks that share a core run; a long wait should not burn the core at all.
_SPIN_S, _YIELD_S, _LONGEST_SLEEP_S = 50e-6, 5e-3, 20e-3
_SLEEP_SHARE = 32  # of the time waited so far


class Resource:
    """Closing a resource closes everything that was made on it, and ends other threads' waits on them."""

    _handle: object

    @property
    def closed(self) -> bool:
        """Whether it, or what it was made on, has been closed."""
        return _native.is_closed(self._handle)

    def close(self) -> None:
        """Closes the resource, if it is open."""
        _native.close_handle(self._handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()


def is_failure(error: BaseException | None) -> bool:
    """Whether a `with` block that ends with `error` has left the other ranks waiting."""
    if isinstance(error, SystemExit):
        return error.code not in (None, 0)
    return error is not None and not isinstance(error, GeneratorExit)


class Wait:
    """The pauses between the polls of one wait. Each lets go of the GIL. `explain` adds to its timeout."""

    __slots__ = ("_explain", "_start", "_timeout", "_what")

    def __init__(self, timeout: float, what: str, explain: Callable[[], str] | None = None) -> None:
        if not timeout >= 0:
            raise ArgumentError(f"the timeout is {timeout}; it is in seconds, from 0 to math.inf")
        self._timeout = timeout
        self._what = what
        self._explain = explain
        self._start = time.monotonic()

    def restart(self) -> None:
        self._start = time.monotonic()

    def time_left(self, partial: object = None) -> float:
        """Raises once there is none."""
        left = self._timeout - (time.monotonic() - self._start)
        if left > 0:
            return left
        cause = self._explain() if self._explain else ""
        error = DeadlineError(
            f"timed out after {self._timeout:g} s waiting for {self._what}" + (cause and f": {cause}")
        )
        error.partial = partial
        raise error

    def next_sleep(self) -> float:
        return min((time.monotonic() - self._start) / _SLEEP_SHARE, _LONGEST_SLEEP_S)

    def pause(self, partial: object = None) -> None:
        self.time_left(partial)
        waited = time.monotonic() - self._start
        if waited > _YIELD_S:
            time.sleep(self.next_sleep())
        else:
            _native.yield_core(waited > _SPIN_S)

    def until(self, attempt: Callable[[], _T | None]) -> _T:
        while (result := attempt()) is None:
            self.pause()
        return result

    def until_all(self, count: int, move_from: Callable[[int], int]) -> None:
        """Calls `move_from(done)`, which returns how many more it moved. Each move starts the clock again."""
        done = 0
        while done < count:
            if moved := move_from(done):
                done += moved
                self.restart()
            else:
                self.pause(done)


def code_of(what: str, name: str, names: Sequence[str]) -> int:
    """The number of a C enumeration's value, from its name."""
    if name not in names:
        raise ArgumentError(f"{what} is {name!r}; the choices are {', '.join(names)}")
    return names.index(name)


def shape_of(shape: int | Iterable[int]) -> tuple[int, ...]:
    return tuple(shape) if isinstance(shape, Iterable) else (operator.index(shape),)


def one_or_each(what: str, value: Any, count: int) -> Any:
    """One value for all, or a tuple of one each."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if not isinstance(value, Iterable):
        return value
    values = tuple(value)
    if len(values) != count:
        raise ArgumentError(f"{what} has {len(values)} values for {count} tensors")
    return values


def is_dense(shape: Sequence[int], strides: Sequence[int]) -> bool:
    expected = 1
    for side, stride in zip(reversed(shape), reversed(strides), strict=True):
        if side > 1 and stride != expected:
            return 0 in shape
        expected *= side
    return True


def require_dense(what: str, tensor: _native.Tensor) -> None:
    if not is_dense(tensor.shape, tensor.strides):
        raise ArgumentError(
            f"{what} must be dense: its shape is {tensor.shape}, with strides {tensor.strides}"
        )
