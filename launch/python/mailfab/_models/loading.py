"""Chooses the loader for a model, and checks what the user said about it."""

import dataclasses
import operator
import os

from .._detector import Detector
from .._device import Device
from .._frameworks import dtype_name
from . import functions, hugging_face, onnx_file
from .labels import read_labels
from .runner import DEFAULT_PICTURE, ModelError, Runner, fill, is_onnx

SAMPLES = "float32", "float16", "uint8"  # in the order of mfab_sample_t
_SIDES = range(64, 2049)  # MFAB_MIN_PICTURE to MFAB_MAX_PICTURE
_MOST_BATCH = 1024  # MFAB_MAX_PASSES


def _checked(detector: Detector) -> Detector:
    picture = detector.picture
    if picture is not None:
        if (
            not isinstance(picture, tuple | list)
            or len(picture) != 2
            or not all(side in _SIDES for side in picture)
        ):
            raise ModelError(
                f"its picture is {picture}; a width and a height lie from {_SIDES[0]} to {_SIDES[-1]}"
            )
        picture = int(picture[0]), int(picture[1])
    if detector.batch is not None and not 0 < operator.index(detector.batch) <= _MOST_BATCH:
        raise ModelError(f"its batch is {detector.batch}; that is from 1 to {_MOST_BATCH} pictures")
    if detector.padding not in (None, *range(256)):
        raise ModelError(f"its padding is {detector.padding}; that is a grey from 0 to 255")
    dtype = None if detector.dtype is None else dtype_name(detector.dtype)
    if dtype not in (None, *SAMPLES):
        raise ModelError(f"its dtype is {dtype}; the choices are {', '.join(SAMPLES)}")
    labels = None if detector.labels is None else read_labels(detector.labels)
    return dataclasses.replace(detector, picture=picture, dtype=dtype, labels=labels)


def _load(detector: Detector, device: Device, passes: int) -> Runner:
    if callable(detector.model):
        return functions.load(detector.model, detector, device)
    name = os.fspath(detector.model)
    if name.startswith("hf:"):
        return hugging_face.load(name.removeprefix("hf:"), detector, device)
    if is_onnx(name):
        return onnx_file.load(name, detector, device, passes)
    raise ModelError("a model is FILE.onnx, hf:NAME, module:function or FILE.so")


def load(detector: Detector, device: Device, passes: int) -> Runner:
    """The runner's facts have a picture and a dtype, and their labels are a list or None."""
    name = detector.model
    if isinstance(name, str) and not name.startswith("hf:") and not is_onnx(name):
        where, _, function = name.rpartition(":")
        if where and all(part.isidentifier() for part in function.split(".")):
            detector = functions.resolve(_checked(detector))
    runner = _load(_checked(detector), device, passes)
    facts = _checked(fill(runner.facts, picture=DEFAULT_PICTURE, dtype="float32"))
    return dataclasses.replace(runner, facts=facts)
