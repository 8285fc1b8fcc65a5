"""Tile sizes for attention."""

import math
import re

from . import _native
from ._device import Device
from ._errors import ArgumentError
from ._frameworks import DTypeLike, dtype_name

_MIN_TILE, _MAX_TILE, _CELL = _native.vision_defaults()[3]
_TENSOR_CORE_ROWS = 16
_ANY_GPU_SHARED_BYTES = 48 << 10


def propose_tiles(
    device: Device, *, patch: int = 16, head_dim: int = 64, dtype: DTypeLike = "float16"
) -> list[int]:
    """The tile sides that suit attention on this GPU, largest first.

    A tile of side s has (s / patch)² tokens. A side is proposed when one head's Q, K and V fit the shared
    memory of one block, and its tokens fill whole tensor-core rows of 16. The CPU backend proposes for the
    48 KiB that every GPU has.
    """
    bits = re.match(r"(?:b?float|u?int)(\d+)", dtype_name(dtype))
    if not bits or patch < 1 or head_dim < 1:
        raise ArgumentError("patch and head_dim must be positive, and dtype a type of floats or integers")
    room = device.info.shared_memory_bytes or _ANY_GPU_SHARED_BYTES
    most_tokens = room * 8 // (3 * head_dim * int(bits[1]))
    step = math.lcm(patch, _CELL)
    return [
        side
        for side in range(_MAX_TILE // step * step, _MIN_TILE - 1, -step)
        if (side // patch) ** 2 <= most_tokens and (side // patch) ** 2 % _TENSOR_CORE_ROWS == 0
    ]
