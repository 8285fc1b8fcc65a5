"""The focus mailbox: a queue of tensors, which stay where they are."""

import contextlib
import struct
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, Self, TypeAlias, get_args

from . import _native
from ._awaiting import await_result, other_tasks_exist
from ._batch import Batch
from ._common import Resource, Wait, code_of
from ._device import Device
from ._errors import ArgumentError, ClosedError, DeadlineError, PeerError, StateError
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
    capacity_bytes: int = 0
    waiting_bytes: int = 0
    leased_bytes: int = 0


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
        """Reads one from a popped record."""
        return cls(*struct.unpack_from("=QQQIIfi", record))


class FocusMailbox(Resource):
    """A bounded queue of tensors, which never copies one. Closing it ends its leases.

    `capacity` counts waiting and leased tensors, `capacity_bytes` their bytes, and `producer_cap` those of
    one producer; 0 is no bound. When it is full it refuses, or drops the lowest score, or also demotes that
    to a record in `demote_to`. With the placement "gpu", kernels push and pop too.
    """

    _on_gpu = False
    _producer_cap = 0

    def __init__(
        self,
        device: Device,
        capacity: int = 1024,
        *,
        producer_cap: int = 0,
        overflow: Overflow = "refuse",
        demote_to: PeripheralMailbox | None = None,
        placement: Literal["host", "gpu"] = "host",
        capacity_bytes: int = 0,
    ) -> None:
        if (overflow == "demote") != (demote_to is not None):
            raise ArgumentError('overflow="demote" and demote_to go together')
        if demote_to is not None and demote_to._device is not device:
            raise ArgumentError("demote_to is on the wrong device")
        options = {
            "capacity": capacity,
            "capacity_bytes": capacity_bytes,
            "producer_cap": producer_cap,
            "overflow": code_of("overflow", overflow, OVERFLOWS),
            "placement": code_of("the placement", placement, ("host", "gpu")),
        }
        self._adopt(device, _native.focus_create((demote_to or device)._handle, options))
        self._on_gpu = placement == "gpu"
        self._producer_cap = producer_cap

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
        """As `try_push`, but waits for room. A DeadlineError says what is waiting and what is leased."""
        offer = ((tensor,), tag, label, score, producer, ttl, on_end, stream)
        if not self._push(offer):
            deliver_all(offer, self._push, self._wait_for_room(timeout))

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
        """Pushes all of the tensors, and waits for room. A DeadlineError's `partial` is how many went in."""
        offer = offer_of(tensors, (tag, label, score, producer, ttl), on_end, stream)
        deliver_all(offer, self._push, self._wait_for_room(timeout))

    def try_pop(
        self, *, tag: int | None = None, origin: int | None = None, stream: StreamLike = None
    ) -> Lease | None:
        """The oldest tensor or message, which later work on the stream may read, or None.

        With a `tag`, or a sender's rank as `origin`, it is the oldest of those. The rest keep their order.
        """
        leases = _native.focus_pop(self._handle, 1, stream, tag, origin)
        return leases[0] if leases else None

    def pop(
        self,
        *,
        tag: int | None = None,
        origin: int | None = None,
        stream: StreamLike = None,
        timeout: float | None = None,
    ) -> Lease:
        """As `try_pop`, but waits.

        A pop by `origin` alone gets that rank's next item even when other senders have filled a fabric's
        mailbox, and raises a PeerError once that rank is lost. Any other match cannot come while other items
        fill the mailbox, which is a StateError. That is raised at once, unless another thread, task or lease
        might yet make room: then after the device's timeout without a change.
        """
        if not (leases := _native.focus_pop(self._handle, 1, stream, tag, origin)):
            search = _Search(self, tag, origin, stream, timeout)
            while not (leases := search.pop(1)):
                search.wait.pause()
        return leases[0]

    async def pop_async(
        self,
        *,
        tag: int | None = None,
        origin: int | None = None,
        stream: StreamLike = None,
        timeout: float | None = None,
    ) -> Lease:
        """As `pop`, while asyncio runs other tasks. If it is cancelled, it has taken nothing."""
        if leases := _native.focus_pop(self._handle, 1, stream, tag, origin):
            return leases[0]
        search = _Search(self, tag, origin, stream, timeout, in_task=True)
        descriptor = None
        if not (self._on_gpu or self._device._needs_polls):
            descriptor = _native.focus_watch(self._handle, tag, origin)
        try:
            return (await await_result(lambda: search.pop(1) or None, search.wait, descriptor))[0]
        finally:
            if descriptor is not None:
                with contextlib.suppress(ClosedError):
                    _native.focus_unwatch(self._handle, descriptor)

    def try_pop_bulk(
        self, most: int, *, tag: int | None = None, origin: int | None = None, stream: StreamLike = None
    ) -> Batch:
        """As `try_pop`, for up to `most` items. The batch may be empty."""
        return Batch(self._device, _native.focus_pop(self._handle, most, stream, tag, origin) or ())

    def pop_bulk(
        self,
        most: int,
        *,
        least: int = 1,
        tag: int | None = None,
        origin: int | None = None,
        stream: StreamLike = None,
        timeout: float | None = None,
    ) -> Batch:
        """Waits for at least `least` items. If they do not come, the error's `partial` has those that did."""
        if least > most:
            raise ArgumentError(f"least is {least}, and most only {most}")
        search = _Search(self, tag, origin, stream, timeout, "tensors")  # so that a bad timeout loses nothing
        leases = _native.focus_pop(self._handle, most, stream, tag, origin) or []
        try:
            while len(leases) < least:
                if more := search.pop(most - len(leases)):
                    leases += more
                    search.wait.restart()
                else:
                    search.wait.pause()
        except (DeadlineError, StateError, PeerError) as error:
            error.args = (f"{error}: {len(leases)} of {least} came",)
            error.partial = Batch(self._device, leases)
            raise
        return Batch(self._device, leases)

    def _say_what_it_holds(self) -> str:
        stats = self.stats()
        text = (
            f"it holds {stats.depth} waiting to be popped ({stats.waiting_bytes:,} bytes) and {stats.leased} "
            f"leased and not released ({stats.leased_bytes:,} bytes); its capacity is {stats.capacity}"
        )
        text += f", and {stats.capacity_bytes:,} bytes" if stats.capacity_bytes else ""
        return text + (f", and {self._producer_cap} for each producer" if self._producer_cap else "")

    def _wait_for_room(self, timeout: float | None) -> Wait:
        return self._device._wait(timeout, "room in the focus mailbox", self._say_what_it_holds)

    def tick(self, ticks: int = 1) -> None:
        """Advances the clock that `ttl` counts in. A fabric ticks its own once a round."""
        _native.focus_tick(self._handle, ticks)

    def progress(self) -> None:
        """Lets go of the tensors that have ended, and runs their `on_end`. Does not wait."""
        _native.focus_progress(self._handle)

    def stats(self) -> FocusStats:
        """The counts since the mailbox was made. It waits for no stream."""
        return FocusStats(**_native.focus_stats(self._handle))

    def attach(self) -> bytes:
        """The mfab_ftm_view_t by which a kernel reaches a mailbox that is placed on the GPU."""
        return _native.focus_attach(self._handle)


class _Search:
    """One wait for items. It fails if they cannot come, because items that nobody pops fill the mailbox."""

    __slots__ = ("_barred_at", "_in_task", "_mailbox", "_request", "_what", "wait")

    def __init__(
        self,
        mailbox: FocusMailbox,
        tag: int | None,
        origin: int | None,
        stream: StreamLike,
        timeout: float | None,
        what: str = "a tensor",
        in_task: bool = False,
    ) -> None:
        what += "" if tag is None else f" with tag {tag}"
        what += "" if origin is None else f" from rank {origin}"
        self._what = what
        self._mailbox = mailbox
        self._request = (stream, tag, origin)
        self._in_task = in_task
        self._barred_at: tuple[int, float] | None = None  # how many items had ended, and when
        self.wait = mailbox._device._wait(timeout, what, partial(_say_what_is_in, mailbox))

    def pop(self, most: int) -> list[Lease]:
        leases = _native.focus_pop(self._mailbox._handle, most, *self._request)
        if leases is not None:
            self._barred_at = None
            return leases
        stats = self._mailbox.stats()
        ended = stats.offered - stats.refused - stats.depth - stats.leased
        if self._barred_at is None or self._barred_at[0] != ended:
            self._barred_at = (ended, time.monotonic())
        # Another thread or task may pop the other items, and an `on_end` may release a lease.
        may_clear = (
            stats.leased > 0 or threading.active_count() > 1 or (self._in_task and other_tasks_exist())
        )
        if may_clear and time.monotonic() - self._barred_at[1] < self._mailbox._device.info.timeout:
            return []
        raise StateError(
            f"{self._what} cannot come, since other items fill the focus mailbox: "
            f"{self._mailbox._say_what_it_holds()}. Pop those, or raise the capacity"
        )


def _say_what_is_in(mailbox: FocusMailbox) -> str:
    stats = mailbox.stats()
    if stats.depth + stats.leased == 0:
        return ""
    full = stats.depth > 0 and stats.depth + stats.leased >= stats.capacity
    cause = (
        "other items fill the focus mailbox" if full else "what is in the focus mailbox may hold senders back"
    )
    return f"{cause}; {mailbox._say_what_it_holds()}"
