"""The peripheral mailbox: a ring of small records, which every subscription sees."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from . import _native
from ._awaiting import await_result
from ._common import ON_HOST, STRUCTS, WRITES, Resource, require_dense
from ._device import Device
from ._errors import ArgumentError
from ._frameworks import StreamLike, TensorLike
from ._native import Tensor


@dataclass(frozen=True)
class PeripheralStats:
    """`depth` is what the slowest reliable subscription has yet to pop. A retry is `refused` again."""

    capacity: int
    record_bytes: int
    memory_bytes: int
    subscriptions: int
    pushed: int
    refused: int
    depth: int


@dataclass(frozen=True)
class SubscriptionStats:
    """popped + missed + depth = the records pushed since it joined."""

    popped: int
    missed: int
    depth: int


def import_records(device: Device, records: TensorLike, stream: StreamLike, flags: int = 0) -> Tensor:
    tensor = device._import(records, stream, ON_HOST | STRUCTS | flags)
    require_dense("a buffer of records", tensor)
    return tensor


def count_records(records: Tensor, record_bytes: int) -> int:
    count, rest = divmod(records.nbytes, record_bytes)
    if rest:
        raise ArgumentError(f"the buffer's {records.nbytes} bytes are not whole records of {record_bytes}")
    return count


def _import_count(device: Device, count: TensorLike, stream: StreamLike) -> Tensor:
    tensor = device._import(count, stream, ON_HOST | WRITES)
    if tensor.dtype not in ("int64", "uint64") or tensor.nbytes != 8:
        raise ArgumentError(f"the count must be one int64, not {tensor.dtype} {tensor.shape}")
    return tensor


class PeripheralMailbox(Resource):
    """A bounded ring of records of 128 or 256 bytes. A shorter payload is padded with zeros.

    In bulk, payloads are the rows of a dense tensor, or an array of structs, or a flat buffer of whole
    records. They may be on the device or the host. A call that returns a count waits for its stream.
    """

    record_bytes: int
    _watch: Callable[[], int] | None = None  # of a fabric's inbox: gives its descriptor

    def __init__(self, device: Device, capacity: int = 65536, *, record_bytes: int = 128) -> None:
        self._adopt(device, _native.peripheral_create(device._handle, capacity, record_bytes), record_bytes)

    def _adopt(self, device: Device, handle: object, record_bytes: int) -> Self:
        self._handle = handle
        self._device = device
        self.record_bytes = record_bytes or 128
        return self

    def _rows(self, payloads: TensorLike, stream: StreamLike) -> tuple[Tensor, int, int]:
        tensor = import_records(self._device, payloads, stream)
        count = tensor.shape[0] if len(tensor.shape) > 1 else count_records(tensor, self.record_bytes)
        return tensor, tensor.nbytes // max(count, 1), count

    def _push(self, address: int, size: int, count: int, stream: StreamLike) -> int:
        pushed = _native.peripheral_push(self._handle, address, size, count, 0, self._device._address(stream))
        if pushed < count:
            self._device._try_progress()
        return pushed

    def try_push(self, payload: TensorLike, *, stream: StreamLike = None) -> bool:
        """Pushes one payload: bytes, or a dense tensor. False if the mailbox is full."""
        tensor = import_records(self._device, payload, stream)
        return self._push(tensor.address, tensor.nbytes, 1, stream) == 1

    def push(self, payload: TensorLike, *, stream: StreamLike = None, timeout: float | None = None) -> None:
        """As `try_push`, but waits for room."""
        tensor = import_records(self._device, payload, stream)
        wait = self._device._wait(timeout, "room in the peripheral mailbox")
        while not self._push(tensor.address, tensor.nbytes, 1, stream):
            wait.pause()

    def try_push_bulk(self, payloads: TensorLike, *, stream: StreamLike = None) -> int:
        """Takes the first payloads that fit, and returns how many."""
        tensor, size, count = self._rows(payloads, stream)
        return count and self._push(tensor.address, size, count, stream)

    def push_bulk(
        self, payloads: TensorLike, *, stream: StreamLike = None, timeout: float | None = None
    ) -> None:
        """Pushes all of the payloads, and waits for room. A DeadlineError's `partial` is how many went in."""
        tensor, size, count = self._rows(payloads, stream)
        wait = self._device._wait(timeout, "room in the peripheral mailbox")
        wait.until_all(
            count, lambda done: self._push(tensor.address + done * size, size, count - done, stream)
        )

    def enqueue_push(self, payloads: TensorLike, count: TensorLike, *, stream: StreamLike = None) -> None:
        """As try_push_bulk, but it writes `count`, one int64, in stream order.

        With both on the GPU it does not wait, and can be captured in a graph. Keep both until it has run.
        """
        tensor, size, rows = self._rows(payloads, stream)
        result = _import_count(self._device, count, stream)
        _native.peripheral_push(
            self._handle, tensor.address, size, rows, result.address, self._device._address(stream)
        )

    def stats(self, *, stream: StreamLike = None) -> PeripheralStats:
        """Waits for the stream. The counts are exact when no push or pop runs elsewhere."""
        return PeripheralStats(**_native.peripheral_stats(self._handle, self._device._address(stream)))

    def attach(self) -> bytes:
        """The mfab_pbm_view_t by which a kernel pushes."""
        return _native.peripheral_attach(self._handle)


class Subscription(Resource):
    """A reader of the records pushed from now on. The threads that pop from one share its records.

    A lossy one never holds the producers back, and counts what it missed.
    """

    def __init__(self, mailbox: PeripheralMailbox, *, lossy: bool = False, stream: StreamLike = None) -> None:
        self._device = mailbox._device
        self._record_bytes = mailbox.record_bytes
        self._watch = mailbox._watch
        self._handle = _native.subscription_create(mailbox._handle, lossy, self._device._address(stream))

    def _room(self, out: TensorLike, stream: StreamLike) -> tuple[Tensor, int]:
        tensor = import_records(self._device, out, stream, WRITES)
        return tensor, count_records(tensor, self._record_bytes)

    def _pop(self, out: Tensor, most: int, stream: StreamLike) -> int:
        request = (self._handle, out.address, most, 0, self._device._address(stream))
        if (popped := _native.subscription_pop(*request)) or self._device._fabric is None:
            return popped
        self._device._try_progress()
        return _native.subscription_pop(*request)

    def try_pop(self, *, stream: StreamLike = None) -> bytes | None:
        """The next whole record, or None."""
        record = bytearray(self._record_bytes)
        return bytes(record) if self.try_pop_bulk(record, stream=stream) else None

    def pop(self, *, stream: StreamLike = None, timeout: float | None = None) -> bytes:
        """Waits for the next whole record."""
        record = bytearray(self._record_bytes)
        self.pop_bulk(record, stream=stream, timeout=timeout)
        return bytes(record)

    async def pop_async(self, *, stream: StreamLike = None, timeout: float | None = None) -> bytes:
        """As `pop`, while asyncio runs other tasks. If it is cancelled, it has taken nothing."""
        wait = self._device._wait(timeout, "a record")
        if (record := self.try_pop(stream=stream)) is not None:
            return record
        descriptor = self._watch() if self._watch and not self._device._needs_polls else None
        return await await_result(lambda: self.try_pop(stream=stream), wait, descriptor)

    def try_pop_bulk(self, out: TensorLike, *, stream: StreamLike = None) -> int:
        """Fills `out` from its start with whole records, and returns how many."""
        return self._pop(*self._room(out, stream), stream)

    def pop_bulk(self, out: TensorLike, *, stream: StreamLike = None, timeout: float | None = None) -> int:
        """Waits for at least one record."""
        tensor, most = self._room(out, stream)
        return self._device._wait(timeout, "a record").until(lambda: self._pop(tensor, most, stream) or None)

    def enqueue_pop(self, out: TensorLike, count: TensorLike, *, stream: StreamLike = None) -> None:
        """As try_pop_bulk, but it writes `count` in stream order, as PeripheralMailbox.enqueue_push does."""
        tensor, most = self._room(out, stream)
        result = _import_count(self._device, count, stream)
        _native.subscription_pop(
            self._handle, tensor.address, most, result.address, self._device._address(stream)
        )

    def stats(self, *, stream: StreamLike = None) -> SubscriptionStats:
        """Waits for the stream. The counts are exact when no push or pop runs elsewhere."""
        return SubscriptionStats(**_native.subscription_stats(self._handle, self._device._address(stream)))

    def attach(self) -> bytes:
        """The mfab_pbm_view_t by which a kernel pops."""
        return _native.subscription_attach(self._handle)


class Writer(Resource):
    """Gathers single records on the host, so that they share a launch. Closing discards pending ones."""

    def __init__(self, mailbox: PeripheralMailbox, capacity: int = 4096) -> None:
        self._device = mailbox._device
        self._handle = _native.writer_create(mailbox._handle, capacity)

    @property
    def pending(self) -> int:
        """The records that have not reached the mailbox yet."""
        return _native.writer_pending(self._handle)

    def try_push(self, payload: Any) -> bool:
        """Takes any bytes-like payload. False when `capacity` records are pending."""
        return _native.writer_push(self._handle, payload)

    def flush(self, *, stream: StreamLike = None) -> None:
        """Does not wait. What a full mailbox refuses stays for the next flush."""
        _native.writer_flush(self._handle, self._device._address(stream))
