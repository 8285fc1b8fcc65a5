"""What a user says about a model. Loading it is the job of _models."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from types import ModuleType
from typing import Any, TypeAlias

from ._frameworks import DTypeLike

Path: TypeAlias = str | os.PathLike[str]
# "FILE.onnx", "hf:NAME", "module:function", or a function from a batch of pictures to their boxes.
Model: TypeAlias = Path | Callable[[Any], Any]


@dataclass(frozen=True)
class Detector:
    """A model, with whatever cannot be told from it. None leaves a choice to the model and its layout.

    layout: of its outputs, such as "yolox", "yolov8", "detr" or "boxes"; default: told from their shapes.
    picture: its (width, height), if it takes any; default (640, 640).
    labels: the names of its classes, a file with one a line, "coco" or "coco91".
    batch: the number of pictures, if it takes only one number.
    dtype: of its samples: float32, float16 or uint8.
    channels_last: whether a batch is [n, height, width, 3], and not [n, 3, height, width].
    bgr: whether blue comes first.
    scale, mean, std: a float sample is (byte * scale - mean) / std, with the channels in the model's order.
    padding: the grey between regions, from 0 to 255.
    framework: torch, cupy or numpy, for a function's batch; default: torch if it is imported, else numpy.
    """

    model: Model
    _: KW_ONLY
    layout: str | None = None
    picture: tuple[int, int] | None = None
    labels: Path | Sequence[str] | Mapping[int, str] | None = None
    batch: int | None = None
    dtype: DTypeLike = None
    channels_last: bool | None = None
    bgr: bool | None = None
    scale: float | None = None
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    padding: int | None = None
    framework: ModuleType | None = None
