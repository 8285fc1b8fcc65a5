"""A loaded model, from the engine's batches to its boxes."""

import contextlib
from typing import Any

import numpy

from .. import _native
from .._detector import Detector
from .._device import Device
from .._native import Tensor
from . import loading
from .boxes import Array
from .labels import usual_labels
from .layouts import Layout, layout_named, tell_layout
from .outputs import Outputs, read_outputs
from .runner import DEFAULT_PICTURE, ModelError, batch_shape, fill


def _three(name: str, given: Any) -> Array:
    values = numpy.asarray(given, numpy.float64)
    if (
        values.shape not in ((), (3,))
        or not numpy.isfinite(values).all()
        or (name != "mean" and not values.all())
    ):
        raise ModelError(f"its {name} cannot be {given}")
    return numpy.broadcast_to(values, 3)


class Session:
    """`owner` is the address of the mfab_device_t that has the batches, on the same GPU as `device`."""

    _layout: Layout

    def __init__(self, detector: Detector, device: Device, owner: int, passes: int) -> None:
        if detector.layout is not None:  # before the time that a model takes to load
            layout_named(detector.layout)
        self._device, self._owner, self._passes = device, owner, passes
        self._runner = loading.load(detector, device, passes)
        self._facts = facts = self._runner.facts
        self._size = facts.picture or DEFAULT_PICTURE
        self._labels = facts.labels if isinstance(facts.labels, list) else []
        self._picture_bytes = 3 * self._size[0] * self._size[1] * numpy.dtype(facts.dtype).itemsize
        self._spare: Tensor | None = None
        if facts.layout is not None:
            self._layout = layout_named(facts.layout)
        may_be_coco = not self._labels and facts.layout not in ("boxes", "tensorflow")
        if self._runner.warms or facts.layout is None or may_be_coco:
            self._try_model()

    def _run(self, batch: Tensor) -> Outputs:
        return read_outputs(self._runner.run(batch), batch.shape[0])

    def _blank(self, count: int) -> Tensor:
        return self._device.zeros(batch_shape(self._facts, count), self._facts.dtype)

    def _try_model(self) -> None:
        """Runs the model on a blank batch, which warms it, and shows its layout and its classes."""
        count = self._facts.batch or 1
        outputs = self._run(self._blank(count))
        if self._facts.layout is None:
            channels_last = bool(self._facts.channels_last)
            self._layout = tell_layout(outputs, count, self._size, len(self._labels), channels_last)
        with numpy.errstate(all="ignore"):
            found = self._layout.candidates(outputs, count, self._size)
        classes = found.scores.shape[2] if found.classes is None else None
        if classes and self._labels and len(self._labels) != classes:
            raise ModelError(f"it has {classes} classes, and there are {len(self._labels)} labels")
        self._labels = self._labels or usual_labels(classes)
        with contextlib.suppress(ModelError):  # a GPU loads the reader's kernels; blank boxes may be nonsense
            self._layout.read(outputs, count, self._size)

    def describe(self) -> tuple[object, ...]:
        """The parts of an mfab_model_t."""
        layout = self._layout
        facts = fill(
            self._facts,
            bgr=layout.bgr,
            scale=layout.scale,
            mean=layout.mean,
            std=layout.std,
            padding=layout.padding,
        )
        scale, mean, std = (_three(name, getattr(facts, name)) for name in ("scale", "mean", "std"))
        gain, offset = ((1,) * 3, (0,) * 3) if facts.dtype == "uint8" else (scale / std, -mean / std)
        parts = {
            "width": self._size[0],
            "height": self._size[1],
            "sample": loading.SAMPLES.index(facts.dtype),
            "bgr": facts.bgr,
            "channels_last": facts.channels_last,
            "runtime": f"{self._runner.runtime}, layout {layout.name}".encode(),
        }
        labels = tuple(
            (name or str(number)).encode(errors="replace") for number, name in enumerate(self._labels)
        )
        return parts, facts.padding, tuple(gain), tuple(offset), labels

    def _view(self, owner: int, address: int, count: int) -> Tensor:
        shape = batch_shape(self._facts, count)
        return _native.tensor_at(self._device._handle, owner, address, shape, self._facts.dtype)

    def _batch_from(self, address: int, first: int, count: int, size: int) -> Tensor:
        """`size` pictures, of which the first `count` matter. A copy only if the engine's are too few."""
        address += first * self._picture_bytes
        if first + size <= self._passes:
            return self._view(self._owner, address, size)
        self._spare = self._spare or self._blank(size)
        _native.memory_copy(
            self._device._handle, self._spare.address, address, count * self._picture_bytes, 0
        )
        self._device.finish(stream=0)
        return self._spare

    def detect(self, address: int, count: int) -> bytes:
        """The mfab_box_t of the `count` pictures at `address`."""
        size, found = self._facts.batch or count, []
        for first in range(0, count, size):
            wanted = min(size, count - first)
            outputs = self._run(self._batch_from(address, first, wanted, size))
            boxes = self._layout.read(outputs, size, self._size)
            boxes = boxes[boxes["picture"] < wanted]
            boxes["picture"] += first
            found.append(boxes.tobytes())
        return b"".join(found)
