"""The focus mailbox: a queue of tensors, which stay where they are."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self, TypeAlias, get_args

from . import _native
from ._batch import Batch
from ._common import Resource, code_of
from ._device import Device
from ._errors import ArgumentError, DeadlineError
from ._frameworks import StreamLike, TensorLike
from ._native import Lease
from ._offer import Floats, Ints, Offer, OnEnd, deliver_all, offer_of
from ._peripheral import PeripheralMailbox

Overflow: TypeAlias = Literal["refuse", "drop", "demote"]
OVERFLOWS: tuple[Overflow, ...] = get_args(Overflow)


@dataclass(frozen=True)
class FocusStats:
    """offered = refused + depth + leased + released + expired + dropped + demoted. Latency is push to pop."""

    capacity: int
    offered: int
    refused: int
    depth: int
    leased: int
    released: int
    expired: int
    dropped: int
    demoted: int
    latency_p50_us: float
    latency_p95_us: float
    latency_p99_us: float


class Demoted(NamedTuple):
    """What a peripheral mailbox is told of a tensor that was demoted to it."""

    tag: int
    round: int
    label: int
    tile: int
    producer: int
    score: float
    origin: int

    @classmethod
    def of(cls, record: Any) -> Self:
        return cls(*struct.unpack_from("=QQQIIfi", record))


class FocusMailbox(Resource):
    """A bounded queue of tensors, which never copies one. Closing it ends its leases.

    `capacity` counts waiting and leased tensors, and `producer_cap` those of one producer. When it is full it
    refuses, or drops the lowest score, or also demotes that to a record in `demote_to`. With the placement
    "gpu", kernels push and pop too.
    """

    def __init__(
        self,
        device: Device,
        capacity: int = 1024,
        *,
        producer_cap: int = 0,
        overflow: Overflow = "refuse",
        demote_to: PeripheralMailbox | None = None,
        placement: Literal["host", "gpu"] = "host",
    ) -> None:
        if (overflow == "demote") != (demote_to is not None):
            raise ArgumentError('overflow="demote" and demote_to go together')
        if demote_to is not None and demote_to._device is not device:
            raise ArgumentError("demote_to is on the wrong device")
        options = {
            "capacity": capacity,
            "producer_cap": producer_cap,
            "overflow": code_of("overflow", overflow, OVERFLOWS),
            "placement": code_of("the placement", placement, ("host", "gpu")),
        }
        self._adopt(device, _native.focus_create((demote_to or device)._handle, options))

    def _adopt(self, device: Device, handle: object) -> Self:
        self._handle = handle
        self._device = device
        return self

    def _push(self, offer: Offer) -> int:
        pushed = _native.focus_push(self._handle, offer)
        if pushed < len(offer[0]):
            self._device._try_progress()
        return pushed

    def try_push(
        self,
        tensor: TensorLike,
        *,
        tag: int = 0,
        label: int = 0,
        score: float = 0.0,
        producer: int = 0,
        ttl: int = 0,
        on_end: OnEnd | None = None,
        stream: StreamLike = None,
    ) -> bool:
        """False if the tensor is refused. Otherwise the mailbox keeps it; leave it unchanged until it ends.

        It is ready after the work now on the stream. It expires after `ttl` ticks of waiting, unless that is
        0. `on_end(tag, outcome, insight)` runs once, within a later call, when no queued work needs it.
        """
        return self._push(((tensor,), tag, label, score, producer, ttl, on_end, stream)) == 1

    def push(
        self,
        tensor: TensorLike,
        *,
        tag: int = 0,
        label: int = 0,
        score: float = 0.0,
        producer: int = 0,
        ttl: int = 0,
        on_end: OnEnd | None = None,
        stream: StreamLike = None,
        timeout: float | None = None,
    ) -> None:
        offer = ((tensor,), tag, label, score, producer, ttl, on_end, stream)
        if not self._push(offer):
            deliver_all(offer, self._push, self._device._wait(timeout, "room in the focus mailbox"))

    def try_push_bulk(
        self,
        tensors: Iterable[TensorLike],
        *,
        tag: Ints = 0,
        label: Ints = 0,
        score: Floats = 0.0,
        producer: Ints = 0,
        ttl: Ints = 0,
        on_end: OnEnd | None = None,
        stream: StreamLike = None,
    ) -> int:
        """Takes the first tensors that fit, and returns how many. Each field is one value, or one each."""
        return self._push(offer_of(tensors, (tag, label, score, producer, ttl), on_end, stream))

    def push_bulk(
        self,
        tensors: Iterable[TensorLike],
        *,
        tag: Ints = 0,
        label: Ints = 0,
        score: Floats = 0.0,
        producer: Ints = 0,
        ttl: Ints = 0,
        on_end: OnEnd | None = None,
        stream: StreamLike = None,
        timeout: float | None = None,
    ) -> None:
        offer = offer_of(tensors, (tag, label, score, producer, ttl), on_end, stream)
        deliver_all(offer, self._push, self._device._wait(timeout, "room in the focus mailbox"))

    def try_pop(self, *, stream: StreamLike = None) -> Lease | None:
        """The oldest tensor, which later work on the stream may read, or None."""
        leases = _native.focus_pop(self._handle, 1, stream)
        return leases[0] if leases else None

    def pop(self, *, stream: StreamLike = None, timeout: float | None = None) -> Lease:
        if not (leases := _native.focus_pop(self._handle, 1, stream)):
            wait = self._device._wait(timeout, "a tensor")
            while not (leases := _native.focus_pop(self._handle, 1, stream)):
                wait.pause()
        return leases[0]

    def try_pop_bulk(self, most: int, *, stream: StreamLike = None) -> Batch:
        return Batch(self._device, _native.focus_pop(self._handle, most, stream))

    def pop_bulk(
        self, most: int, *, least: int = 1, stream: StreamLike = None, timeout: float | None = None
    ) -> Batch:
        """Waits for at least `least` tensors."""
        if least > most:
            raise ArgumentError(f"least is {least}, and most only {most}")
        wait = self._device._wait(timeout, "tensors")  # first, so that a bad timeout loses nothing
        leases = _native.focus_pop(self._handle, most, stream)
        try:
            while len(leases) < least:
                if more := _native.focus_pop(self._handle, most - len(leases), stream):
                    leases += more
                    wait.restart()
                else:
                    wait.pause()
        except DeadlineError as error:
            error.args = (f"{error}: {len(leases)} of {least} came",)
            error.partial = Batch(self._device, leases)
            raise
        return Batch(self._device, leases)

    def tick(self, ticks: int = 1) -> None:
        """Advances the clock that `ttl` counts in. A fabric ticks its own once a round."""
        _native.focus_tick(self._handle, ticks)

    def progress(self) -> None:
        """Lets go of the tensors that have ended, and runs their `on_end`. Does not wait."""
        _native.focus_progress(self._handle)

    def stats(self) -> FocusStats:
        return FocusStats(**_native.focus_stats(self._handle))

    def attach(self) -> bytes:
        """The mfab_ftm_view_t by which a kernel reaches a mailbox that is placed on the GPU."""
        return _native.focus_attach(self._handle)
