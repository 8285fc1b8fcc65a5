"""Pools of device memory."""

from collections.abc import Iterable

from . import _native
from ._common import Resource, shape_of
from ._device import Device
from ._frameworks import DTypeLike, StreamLike, dtype_name
from ._native import Block


class Pool(Resource):
    """Equal blocks of device memory. On a fabric's device, peers read them without a copy."""

    block_bytes: int

    def __init__(self, device: Device, block_bytes: int, blocks: int) -> None:
        self._handle = _native.pool_create(device._handle, block_bytes, blocks)
        self._device = device
        self.block_bytes = block_bytes

    @property
    def available(self) -> int:
        """The blocks that nothing holds."""
        return _native.pool_available(self._handle)

    def try_acquire(
        self, shape: int | Iterable[int], dtype: DTypeLike = "float32", *, stream: StreamLike = None
    ) -> Block | None:
        """A dense tensor at the start of a block, with whatever the block held. None if all are held."""
        request = (self._handle, self.block_bytes, shape_of(shape), dtype_name(dtype), stream)
        if (block := _native.pool_acquire(*request)) is not None:
            return block
        self._device._try_progress()
        return _native.pool_acquire(*request)

    def acquire(
        self,
        shape: int | Iterable[int],
        dtype: DTypeLike = "float32",
        *,
        stream: StreamLike = None,
        timeout: float | None = None,
    ) -> Block:
        """As `try_acquire`, but waits for a free block."""
        sides = shape_of(shape)
        wait = self._device._wait(timeout, "a free block of the pool")
        return wait.until(lambda: self.try_acquire(sides, dtype, stream=stream))
