"""Models that are Python functions, or modules of PyTorch."""

import dataclasses
import importlib
import os
import sys
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from .._detector import Detector
from .._device import Device
from .._native import Tensor
from .runner import ModelError, Runner, fill, on_host


def resolve(detector: Detector) -> Detector:
    """Imports "module:function" or "FILE.py:function". If that is a Detector, the user's choices prevail."""
    where, _, name = str(detector.model).rpartition(":")
    folder = os.getcwd()
    if where.endswith(".py"):
        file = Path(where).absolute()
        if not file.is_file():
            raise ModelError(f"there is no file {where}")
        folder, where = str(file.parent), file.stem
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        module = importlib.import_module(where)
    except ModuleNotFoundError as error:
        if not f"{where}.".startswith(f"{error.name}."):
            raise ModelError(f"{where} imports {error.name}, which {sys.executable} lacks") from error
        raise ModelError(f"there is no module {where}, in {folder} or on Python's path") from None
    try:
        found = reduce(getattr, name.split("."), module)
    except AttributeError:
        raise ModelError(f"{module.__file__ or where} has no {name}") from None
    if isinstance(found, Detector):
        return dataclasses.replace(fill(detector, **vars(found)), model=found.model)
    if not callable(found):
        raise ModelError(f"{name} is a {type(found).__name__}, and not a function or a mailfab.Detector")
    return dataclasses.replace(detector, model=found)


def _load_torch(torch: ModuleType, function: Any, detector: Detector, device: Device) -> Runner:
    ordinal = device.info.ordinal
    place = f"cuda:{ordinal}" if ordinal >= 0 and torch.cuda.is_available() else "cpu"
    if isinstance(function, torch.nn.Module):
        function.to(place).eval()
        if all(weight.dtype == torch.float16 for weight in list(function.parameters()) or [torch.empty(0)]):
            detector = fill(detector, dtype="float16")

    def run(batch: Tensor) -> Any:
        pictures = torch.from_numpy(on_host(device, batch)) if place == "cpu" else batch.to(torch)
        with torch.no_grad():
            return function(pictures)

    runtime = f"PyTorch {torch.__version__} on the {'CPU' if place == 'cpu' else 'GPU'}"
    return Runner(run, detector, runtime, warms=place != "cpu")


def load(function: Callable[[Any], Any], detector: Detector, device: Device) -> Runner:
    torch, numpy = sys.modules.get("torch"), sys.modules["numpy"]
    framework = detector.framework or torch or numpy
    if framework is torch:
        return _load_torch(framework, function, detector, device)
    view: Callable[[Tensor], Any] = (
        partial(on_host, device) if framework is numpy else lambda batch: batch.to(framework)
    )
    runtime = f"a Python function on {framework.__name__}"
    return Runner(lambda batch: function(view(batch)), detector, runtime, warms=False)
