"""A device, with its memory and streams."""

import contextlib
import operator
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias, get_args

from . import _native
from ._common import ON_HOST, WRITES, Resource, Wait, code_of, require_dense, shape_of
from ._errors import ArgumentError, BackendError, ClosedError
from ._frameworks import DTypeLike, StreamLike, TensorLike, choose_stream, dtype_name
from ._native import Tensor

Backend: TypeAlias = Literal["auto", "cuda", "cpu"]
BACKENDS: tuple[Backend, ...] = get_args(Backend)


@dataclass(frozen=True)
class DeviceInfo:
    """`ordinal` is -1 on the CPU backend, and `fallback` says why "auto" chose that."""

    backend: Backend
    ordinal: int
    name: str
    uuid: uuid.UUID
    pci_bus_id: str
    multiprocessors: int
    compute_capability: int
    memory_bytes: int
    shared_memory_bytes: int
    timeout: float
    fallback: str


def device_options(backend: Backend, gpu: int | None, timeout: float | None) -> dict[str, object]:
    if gpu is not None and operator.index(gpu) < 0:
        raise ArgumentError(f"there is no GPU {gpu}")
    return {
        "backend": code_of("the backend", backend, BACKENDS),
        "gpu": None if gpu is None else gpu + 1,
        "timeout": timeout,
    }


class Device(Resource):
    """One GPU, or the CPU backend. `timeout` is the deadline of every wait, in seconds."""

    info: DeviceInfo

    def __init__(
        self, backend: Backend = "auto", *, gpu: int | None = None, timeout: float | None = None
    ) -> None:
        self._adopt(_native.device_open(device_options(backend, gpu, timeout)), None)

    def _adopt(self, handle: object, fabric: Resource | None) -> Self:
        self._handle = handle
        self._fabric = fabric
        self._needs_polls = False  # whether its fabric moves only within calls
        fields, identity = _native.device_info(handle)
        fields["backend"] = BACKENDS[fields["backend"]]
        self.info = DeviceInfo(uuid=uuid.UUID(bytes=identity), **fields)
        self._in_use: deque[tuple[object, object]] = deque()
        self._spare_events: list[object] = []
        self._reaping = threading.Lock()
        return self

    def zeros(self, shape: int | Iterable[int], dtype: DTypeLike = "float32") -> Tensor:
        """New memory, which a fabric can lend on either backend. It may wait for the whole GPU."""
        return _native.device_zeros(self._handle, shape_of(shape), dtype_name(dtype))

    def copy(self, to: TensorLike, source: TensorLike, *, stream: StreamLike = None) -> None:
        """Copies between dense tensors of one shape and dtype, in stream order. Either may be on the host."""
        written = self._import(to, stream, ON_HOST | WRITES)
        read = self._import(source, stream, ON_HOST)
        require_dense("the destination", written)
        require_dense("the source", read)
        if (written.dtype, written.shape) != (read.dtype, read.shape):
            raise ArgumentError(f"cannot copy {read.dtype} {read.shape} to {written.dtype} {written.shape}")
        _native.memory_copy(self._handle, written.address, read.address, read.nbytes, self._address(stream))
        self._retain((written, read), stream)

    def finish(self, *, stream: StreamLike = None) -> None:
        """Waits until the stream's work is done."""
        _native.stream_finish(self._handle, self._address(stream))
        self._reap()

    def _address(self, stream: StreamLike) -> int:
        return 0 if self.info.ordinal < 0 else choose_stream(stream, self.info.ordinal)[0]

    def _import(self, tensor: TensorLike, stream: StreamLike, flags: int = 0) -> Tensor:
        return _native.tensor_import(self._handle, tensor, stream, flags)

    def _wait(self, timeout: float | None, what: str, explain: Callable[[], str] | None = None) -> Wait:
        return Wait(self.info.timeout if timeout is None else timeout, what, explain)

    def _try_progress(self) -> None:
        """What a fabric's mailbox does when it is found full or empty."""
        self._reap()
        _native.fabric_try_progress(self._handle)

    def _retain(self, tensors: object, stream: StreamLike) -> None:
        """Keeps the tensors until the work now on the stream is done."""
        if self.info.ordinal < 0:
            return
        self._reap()
        try:
            event = self._spare_events.pop()
        except IndexError:
            event = _native.event_create(self._handle)
        _native.event_record(event, self._address(stream))
        self._in_use.append((event, tensors))

    def _reap(self) -> None:
        if self._in_use and self._reaping.acquire(blocking=False):
            try:
                while self._in_use and _native.event_is_done(self._in_use[0][0]):
                    self._spare_events.append(self._in_use.popleft()[0])
            finally:
                self._reaping.release()

    def _finish_retained(self) -> None:
        with contextlib.suppress(ClosedError, BackendError):  # after which no work runs
            for event, _ in list(self._in_use):
                _native.event_finish(event)
            self._reap()

    def close(self) -> None:
        """Waits for the work that uses tensors given to it, and closes all that was made on it."""
        self._finish_retained()
        super().close()


class Stream:
    """A stream of the GPU's highest priority ("focus") or lowest ("peripheral").

    The stream lasts while it, or a lease that was used on it, is referred to, and until its device closes.
    """

    def __init__(self, device: Device, kind: Literal["peripheral", "focus"] = "focus") -> None:
        self._device = device
        self._handle = _native.stream_create(
            device._handle, code_of("the kind", kind, ("peripheral", "focus"))
        )

    @property
    def address(self) -> int:
        """The stream's cudaStream_t, as torch.cuda.ExternalStream takes it."""
        return _native.stream_address(self._handle)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.address

    def follow(self, stream: StreamLike = None) -> None:
        """Later work on this stream waits for the work now on the other. The host does not."""
        _native.stream_follow(self._device._handle, self.address, self._device._address(stream))
