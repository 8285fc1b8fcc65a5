"""The detector that the engine calls, by engine/host.c, from a thread of its own."""

import sysconfig
import traceback
from pathlib import Path
from typing import TYPE_CHECKING

from .._detector import Detector
from .._device import Device
from .._errors import ArgumentError, Error, UnavailableError
from .runner import is_onnx, need

if TYPE_CHECKING:
    from .session import Session

_ERR_ARGUMENT, _ERR_UNAVAILABLE, _ERR_STATE = -1, -3, -4
_MOST_CHARACTERS = 600  # so that the place of an error fits the engine's message too


def _packages_for(detector: Detector) -> tuple[str, ...]:
    """All that pip has to install, so that one message is enough."""
    name = str(detector.model)
    if name.startswith("hf:"):
        return "numpy torch transformers timm", "hf"
    return ("numpy onnxruntime", "onnx") if is_onnx(name) else ("numpy",)


def _place_of(error: BaseException) -> str:
    """The innermost line of the user's own code, if it has any."""
    libraries = str(Path(__file__).parents[1]), *map(sysconfig.get_path, ("stdlib", "purelib")), "<"
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        frame
        for frame in frames
        if not frame.filename.startswith(libraries) and "-packages/" not in frame.filename
    ]
    return f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""


class Host:
    error: BaseException | None = None  # the last that the model raised
    _session: "Session"

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._device: Device | None = None
        self._is_open = False

    def open(self, owner: int, ordinal: int, timeout: float, passes: int) -> tuple[object, ...]:
        """Loads the model, and describes it. `owner` is the address of the engine's mfab_device_t."""
        need("numpy", *_packages_for(self._detector))
        from .session import Session

        self._device = (
            Device("cpu", timeout=timeout) if ordinal < 0 else Device("cuda", gpu=ordinal, timeout=timeout)
        )
        self._session = Session(self._detector, self._device, owner, passes)
        description = self._session.describe()
        self._is_open = True
        return description

    def detect(self, address: int, count: int) -> bytes:
        return self._session.detect(address, count)

    def close(self) -> None:
        vars(self).pop("_session", None)
        if self._device:
            self._device.close()

    def explain(self, error: BaseException) -> tuple[int, bytes]:
        """The status and the text for an exception of another method."""
        self.error = error
        cause = " ".join(str(error).split())[:_MOST_CHARACTERS].replace("\0", " ")
        if not isinstance(error, Error):
            cause = f"it raised {type(error).__name__}: {cause}".removesuffix(": ") + _place_of(error)
        status = _ERR_STATE
        if isinstance(error, UnavailableError):
            status = _ERR_UNAVAILABLE
        elif isinstance(error, ArgumentError) and not self._is_open:
            status = _ERR_ARGUMENT
        return status, cause.encode(errors="replace")
