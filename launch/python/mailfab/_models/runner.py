"""What every kind of model gives the host, and what their loaders share."""

import dataclasses
import importlib
import os
import shlex
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .._detector import Detector
from .._device import Device
from .._errors import ArgumentError, UnavailableError
from .._native import Tensor

DEFAULT_PICTURE = 640, 640
_MOST_THREADS = 16  # more only slow a detector down


class ModelError(ArgumentError):
    """A model cannot be loaded or understood."""


@dataclasses.dataclass(frozen=True)
class Runner:
    run: Callable[[Tensor], Any]
    facts: Detector  # the user's, with what the model says of itself
    runtime: str
    warms: bool = True  # whether to try it at the start, even if its layout is known


def fill(detector: Detector, **defaults: Any) -> Detector:
    missing = {name: value for name, value in defaults.items() if getattr(detector, name) is None}
    return dataclasses.replace(detector, **missing)


def batch_shape(facts: Detector, count: int) -> tuple[int, ...]:
    width, height = facts.picture or DEFAULT_PICTURE
    return (count, height, width, 3) if facts.channels_last else (count, 3, height, width)


def is_onnx(name: str) -> bool:
    return name.lower().endswith((".onnx", ".ort"))


def need(module: str, packages: str, extra: str | None = None) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        remedy = f"{shlex.quote(sys.executable)} -m pip install {packages}"
        remedy += f" (or mailfab[{extra}])" if extra else ""
        raise UnavailableError(f"this model needs {module} ({error}); run {remedy}") from error


def count_threads() -> int:
    """This rank's share of the host's cores."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked) > 0:
        return int(asked)
    counts = map(os.environ.get, ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE"))
    here = next(filter(None, counts), "")
    ranks = max(int(here), 1) if here.isdecimal() else 1
    # The launcher's cores are those of all its ranks, where this rank's may be a part of them.
    own = len(os.sched_getaffinity(0))
    shared = len(os.sched_getaffinity(os.getppid())) // ranks if ranks > 1 else own
    return max(1, min(own, shared, _MOST_THREADS))


def on_host(device: Device, batch: Tensor) -> Any:
    """The batch in NumPy: a view on the CPU backend, and a copy from a GPU."""
    numpy = sys.modules["numpy"]
    if device.info.ordinal < 0:
        return batch.to(numpy)
    copy = numpy.empty(batch.shape, batch.dtype)
    device.copy(copy, batch, stream=0)
    device.finish(stream=0)
    return copy
