"""A camera's picture, and how the library is told of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias, get_args

from ._common import ON_HOST, code_of
from ._device import Device
from ._errors import ArgumentError
from ._frameworks import StreamLike, TensorLike
from ._native import Tensor

Format: TypeAlias = Literal["grey", "nv12", "i420", "i422", "i444", "rgb", "bgr"]
Colour: TypeAlias = Literal["bt601", "bt601-full", "bt709", "bt709-full"]

# By how much the width and the height of chroma are divided.
_CHROMA_STEPS = {"nv12": (2, 2), "i420": (2, 2), "i422": (2, 1), "i444": (1, 1)}


@dataclass(frozen=True)
class Frame:
    """A picture of uint8, on the device or the host. Its rows are dense, and may lie apart.

    `pixels` is [H, W] of grey or luma, or [H, W, 3]; by default that shape means grey or RGB. `chroma` is the
    planes of U and V, or NV12's one plane of pairs; without it only luma is scored, and nothing can be cut.
    `number` defaults to one more than the camera's last, from 0. `interval_s` is the time since its last.
    """

    pixels: TensorLike
    format: Format | None = None
    chroma: Sequence[TensorLike] = ()
    colour: Colour = "bt601"
    number: int | None = None
    interval_s: float = 0.1


class Described(NamedTuple):
    fields: dict[str, float]  # of mfab_frame_t
    kept: object  # what keeps its addresses good, and a Block out of its pool


def pitch_of(what: str, plane: Tensor, shape: tuple[int, ...]) -> int:
    """The bytes from one row to the next, of a plane that must have this shape."""
    if plane.dtype not in ("uint8", "bool") or plane.shape != shape:
        raise ArgumentError(f"{what} is {plane.dtype} {plane.shape}, and must be uint8 {shape}")
    row_bytes = 1
    for side, stride in zip(shape[:0:-1], plane.strides[:0:-1], strict=True):
        row_bytes = row_bytes * side if side == 1 or stride == row_bytes else -1
    if row_bytes < 0 or (shape[0] > 1 and plane.strides[0] < row_bytes):
        raise ArgumentError(f"{what} must have dense rows from the top down; its strides are {plane.strides}")
    return plane.strides[0] if shape[0] > 1 else row_bytes


def _describe_chroma(
    what: str, kind: Format, planes: list[Tensor], width: int, height: int
) -> dict[str, int]:
    expected = 0 if kind not in _CHROMA_STEPS else 1 if kind == "nv12" else 2
    if len(planes) != expected:
        raise ArgumentError(f"{what} has {len(planes)} planes of chroma, and {kind} has {expected}")
    across, down = _CHROMA_STEPS[kind]
    shape: tuple[int, ...] = (-(-height // down), -(-width // across))
    if kind == "nv12":
        shape = (*shape, 2) if len(planes[0].shape) == 3 else (shape[0], 2 * shape[1])
    pitches = {pitch_of(f"the chroma of {what}", plane, shape) for plane in planes}
    if len(pitches) > 1:
        raise ArgumentError(f"the planes of chroma of {what} must have the same strides")
    return {
        "chroma_pitch": pitches.pop(),
        "u": planes[0].address,
        "v": planes[1].address if planes[1:] else 0,
    }


def describe(
    device: Device, what: str, frame: Frame, width: int, height: int, stream: StreamLike
) -> Described:
    pixels, *chroma = planes = [
        device._import(plane, stream, ON_HOST) for plane in (frame.pixels, *frame.chroma)
    ]
    kind = frame.format or ("rgb" if len(pixels.shape) == 3 else "grey")
    fields: dict[str, float] = {
        "format": code_of("the format", kind, get_args(Format)),
        "colour": code_of("the colour", frame.colour, get_args(Colour)),
        "pitch": pitch_of(what, pixels, (height, width, 3) if kind in ("rgb", "bgr") else (height, width)),
        "data": pixels.address,
        "interval_s": frame.interval_s,
    }
    if chroma:
        fields |= _describe_chroma(what, kind, chroma, width, height)
    return Described(fields, (frame, planes))
