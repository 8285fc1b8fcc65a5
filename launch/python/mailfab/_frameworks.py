"""All that is particular to PyTorch, CuPy and NumPy. None of them is imported here."""

import operator
import sys
from types import ModuleType
from typing import Any, TypeAlias

from . import _native
from ._errors import ArgumentError

# Anything with __dlpack__, a DLPack capsule, or a buffer.
TensorLike: TypeAlias = Any
# None for the current stream, a framework's or mailfab's stream, or the address of a cudaStream_t.
StreamLike: TypeAlias = Any
# A name such as "bfloat16", or a framework's dtype.
DTypeLike: TypeAlias = Any

_LEGACY_DEFAULT_STREAM = 1
_DLPACK_VERSION = (1, 3)
_DLPACK_CPU = 1


def _torch_stream(ordinal: int) -> int:
    torch = sys.modules.get("torch")
    try:
        if torch is None or not torch.cuda.is_initialized():
            return 0
    except AttributeError:  # another thread is still importing PyTorch
        return 0
    _native.follow_pytorch(torch.Tensor)
    # The public call takes ten times as long as the one that compilers use.
    if raw_stream := getattr(torch._C, "_cuda_getCurrentRawStream", None):
        return int(raw_stream(ordinal))
    return int(torch.cuda.current_stream(ordinal).cuda_stream)


def _cupy_stream(ordinal: int) -> Any:
    cuda = getattr(sys.modules.get("cupy"), "cuda", None)
    return cuda and cuda.get_current_stream(ordinal)


def choose_stream(stream: StreamLike, ordinal: int) -> tuple[int, object]:
    """The stream's address, 0 for the default one, and an object that keeps the stream alive, if any does.

    The current stream is PyTorch's unless that is the default stream, and then CuPy's.
    """
    if stream is None:
        if address := _torch_stream(ordinal):
            return address, None
        if (stream := _cupy_stream(ordinal)) is None:
            return 0, None
    if hasattr(stream, "ptr"):
        address = stream.ptr
    elif hasattr(stream, "cuda_stream"):
        address = stream.cuda_stream
    elif hasattr(stream, "__cuda_stream__"):
        address = stream.__cuda_stream__()[1]
    elif hasattr(stream, "__index__") and operator.index(stream) >= 0:
        address = operator.index(stream)
        current = _cupy_stream(ordinal)
        stream = current if current is not None and current.ptr == address else None
    else:
        raise ArgumentError(f"{stream!r} is not a CUDA stream")
    return (0 if address == _LEGACY_DEFAULT_STREAM else address), stream


def ask_for_capsule(tensor: Any, stream: int | None) -> object:
    try:
        return tensor.__dlpack__(stream=stream, max_version=_DLPACK_VERSION)
    except TypeError:  # the framework is older than DLPack 1.0
        return tensor.__dlpack__(stream=stream)


class _ReadOnlyArray:
    """For a NumPy before 2.1, whose DLPack cannot say that a tensor is read-only."""

    def __init__(self, numpy: ModuleType, tensor: _native.Tensor) -> None:
        dtype = numpy.dtype(tensor.dtype)
        self.keeps_memory = tensor.__dlpack__(max_version=_DLPACK_VERSION)
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.address, True),
            "typestr": dtype.str,
            "shape": tensor.shape,
            "strides": tuple(stride * dtype.itemsize for stride in tensor.strides),
        }


def is_on_host(tensor: _native.Tensor) -> bool:
    return tensor.__dlpack_device__()[0] == _DLPACK_CPU


def view_in(framework: ModuleType, tensor: _native.Tensor) -> Any:
    if not hasattr(framework, "from_dlpack"):
        raise TypeError(f"{framework!r} has no from_dlpack; pass torch, cupy, jax.numpy or numpy")
    if framework is sys.modules.get("torch") and min(tensor.strides, default=0) < 0:
        raise BufferError("PyTorch cannot view a tensor with negative strides")
    try:
        return framework.from_dlpack(tensor)
    except BufferError as error:
        if not (framework is sys.modules.get("numpy") and is_on_host(tensor) and "read-only" in str(error)):
            raise
        return framework.asarray(_ReadOnlyArray(framework, tensor))


def dtype_name(dtype: DTypeLike) -> str:
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


def allocate(
    framework: ModuleType, shape: tuple[int, ...], dtype: str, ordinal: int
) -> tuple[Any, StreamLike]:
    """A tensor from the framework's own allocator, and its stream; None if that cannot be written."""
    name = getattr(framework, "__name__", "")
    if name == "torch" and hasattr(framework, dtype):
        device = "cpu" if ordinal < 0 else f"cuda:{ordinal}"
        tensor = framework.empty(shape, dtype=getattr(framework, dtype), device=device)
        return tensor, None if ordinal < 0 else _torch_stream(ordinal)
    if name == "cupy" and ordinal >= 0 and hasattr(framework, dtype):
        with framework.cuda.Device(ordinal):
            return framework.empty(shape, dtype), _cupy_stream(ordinal)
    if name == "numpy" and ordinal < 0 and hasattr(framework, dtype):
        return framework.empty(shape, dtype), None
    return None, None
