"""Leases that were popped together."""

from collections.abc import Iterable, Iterator, Sequence
from types import ModuleType, TracebackType
from typing import Any, Self, overload

from . import _native
from ._common import WRITES, one_or_each, shape_of
from ._decision import Place
from ._device import Device
from ._frameworks import StreamLike, TensorLike, allocate
from ._native import Lease


class Batch(Sequence[Lease]):
    """Leases of one mailbox. Leaving its `with` block releases those that are still out."""

    __slots__ = ("_device", "_leases")

    def __init__(self, device: Device, leases: Iterable[Lease]) -> None:
        self._device = device
        self._leases = tuple(leases)

    def __len__(self) -> int:
        return len(self._leases)

    def __iter__(self) -> Iterator[Lease]:
        return iter(self._leases)

    @overload
    def __getitem__(self, index: int) -> Lease: ...
    @overload
    def __getitem__(self, index: slice) -> "Batch": ...
    def __getitem__(self, index: int | slice) -> "Lease | Batch":
        return Batch(self._device, self._leases[index]) if isinstance(index, slice) else self._leases[index]

    @property
    def places(self) -> list[Place]:
        """The source, frame and rectangle of each tile that a Vision cut."""
        return [Place.of(lease) for lease in self._leases]

    def to(self, framework: ModuleType, /) -> list[Any]:
        """A view of each lease in torch, cupy, jax.numpy or numpy."""
        return [lease.to(framework) for lease in self._leases]

    def stack(self, framework: ModuleType, /, shape: Iterable[int] | None = None) -> Any:
        """Copies the leases into one new tensor [n, *shape], such as [n, C, H, W], on the current stream.

        Smaller ones are padded with zeros at their far ends. `shape` defaults to the smallest that fits all.
        With no lease, the result is an empty tensor of uint8.
        """
        if shape is None:
            shape = map(max, zip(*{lease.shape for lease in self._leases}, strict=False))
        sides = (len(self), *shape_of(shape))
        dtype = self._leases[0].dtype if self._leases else "uint8"
        out, stream = allocate(framework, sides, dtype, self._device.info.ordinal)
        if out is not None:
            self._stack(out, stream)
            return out
        own = self._device.zeros(sides, dtype)
        self._stack(own, None)
        return own.to(framework)

    def stack_into(self, out: TensorLike, *, stream: StreamLike = None) -> None:
        """As `stack`, into the first slots of a dense tensor of the caller's."""
        self._device._retain(self._stack(out, stream), stream)

    def _stack(self, out: TensorLike, stream: StreamLike) -> _native.Tensor:
        tensor = self._device._import(out, stream, WRITES)
        _native.batch_stack(self._device._handle, self._leases, tensor, stream)
        return tensor

    def release(
        self, insight: float | Iterable[float | None] | None = None, *, stream: StreamLike = None
    ) -> bool:
        """Ends every lease as Lease.release does, with one insight or one each."""
        return _native.release_leases(self._leases, one_or_each("insight", insight, len(self)), stream)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        _native.release_leases(tuple([lease for lease in self._leases if not lease.released]), None, None)
