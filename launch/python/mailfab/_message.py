"""Messages: dicts, lists and tuples of tensors and plain values.

A message's envelope is its data, a zero byte, and JSON. The data are its bytes values and the tensors that
travel through the host, in the order in which the JSON names them, each padded to 16 bytes. None, bools,
numbers, strings and lists are JSON's own. Every JSON object has one key, which says what it stands for:

    {"dict": [key, value, ...]}   {"tuple": [...]}   {"complex": [real, imaginary]}   {"bytes": length}
    {"tensor": framework}, the message's next tensor   {"host": [framework, dtype, shape]}, one in the data
"""

import importlib
import json
import sys
from collections.abc import Mapping
from functools import cache, lru_cache
from types import ModuleType
from typing import Any, TypeAlias

from . import _native
from ._common import ON_HOST, require_dense
from ._device import Device
from ._errors import ArgumentError, Error, LimitError, PeerError
from ._frameworks import StreamLike, is_on_host
from ._native import Lease, Tensor

# A dict, list or tuple of tensors, plain values and more such.
Message: TypeAlias = Mapping[Any, Any] | list[Any] | tuple[Any, ...]

_DEEPEST = 64
_ALIGNMENT = 16
_PLAIN = frozenset({type(None), bool, int, float, str})
# By the package that a tensor's type is from. A message can name no other module.
_FRAMEWORKS = {"torch": "torch", "numpy": "numpy", "cupy": "cupy", "jax": "jax.numpy", "jaxlib": "jax.numpy"}
_NOT_DENSE_BYTES = ("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn")

_to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


@lru_cache(maxsize=256)
def _is_container(kind: type) -> bool:
    return issubclass(kind, Mapping | list | tuple)


def is_message(value: object) -> bool:
    kind: type = type(value)
    return _is_container(kind) or (type(value) is Lease and value.is_message)


@lru_cache(maxsize=256)
def _framework_of(kind: type) -> str | None:
    """The module that a tensor of this type comes back in, "" for mailfab's own, or None for no tensor."""
    if not (hasattr(kind, "__dlpack__") or kind.__name__ == "PyCapsule"):
        return None
    packages = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return next((_FRAMEWORKS[package] for package in packages if package in _FRAMEWORKS), "")


class Packed:
    """A message as it is sent. With `through_host`, its tensors in host memory go in the envelope."""

    __slots__ = ("_data", "_device", "_stream", "_through_host", "envelope", "tensors")

    def __init__(self, message: object, device: Device, stream: StreamLike, through_host: bool) -> None:
        self._device = device
        self._stream = stream
        self._through_host = through_host
        self._data: list[bytes] = []
        self.tensors: list[Tensor] = []
        described = self._describe(message, 0)
        try:
            text = _to_json(described)
        except ValueError as error:  # an integer of thousands of digits
            raise LimitError(f"the message cannot be sent: {error}") from None
        self.envelope = b"".join((*self._data, b"\0", text.encode(errors="surrogatepass")))

    def _describe(self, value: Any, depth: int) -> Any:
        kind: type = type(value)
        if _is_container(kind):
            return self._describe_container(value, depth + 1)
        if kind is Lease and value.is_message:
            return self._describe(value.unpack(), depth)
        if (framework := _framework_of(kind)) is not None:
            return self._describe_tensor(value, framework)
        if isinstance(value, bytes | bytearray):
            return {"bytes": self._add_data(bytes(value))}
        if isinstance(value, complex):
            return {"complex": [value.real, value.imag]}
        if isinstance(value, int | float | str):  # JSON writes a subclass, such as an IntEnum, as its base
            return value
        numpy = sys.modules.get("numpy")
        if numpy and isinstance(value, numpy.number | numpy.bool_) and type(value.item()) is not kind:
            return self._describe_plain(value.item(), depth)
        raise TypeError(
            f"a message cannot hold a {kind.__qualname__}; it takes tensors, None, bools, numbers, strings, "
            "bytes, dicts, lists and tuples"
        )

    def _describe_plain(self, value: Any, depth: int) -> Any:
        return value if type(value) in _PLAIN else self._describe(value, depth)

    def _describe_container(self, container: Any, depth: int) -> Any:
        if depth > _DEEPEST:
            raise LimitError(f"the message is nested over {_DEEPEST} deep, or contains itself")
        is_sequence = isinstance(container, (list, tuple))
        described = []
        for key, value in enumerate(container) if is_sequence else container.items():
            try:
                if not is_sequence:
                    described.append(key if type(key) in _PLAIN else self._describe(key, depth))
                described.append(value if type(value) in _PLAIN else self._describe(value, depth))
            except (TypeError, BufferError, Error) as error:
                error.add_note(f"in the message's [{key!r}]")
                raise
        if is_sequence:
            return described if isinstance(container, list) else {"tuple": described}
        return {"dict": described}

    def _describe_tensor(self, value: object, framework: str) -> dict[str, object]:
        tensor = _native.tensor_import(self._device._handle, value, self._stream, ON_HOST)
        if not (self._through_host and is_on_host(tensor)):
            self.tensors.append(tensor)
            return {"tensor": framework}
        if tensor.dtype.startswith("code"):
            raise ArgumentError(f"a tensor in host memory cannot have the unknown dtype {tensor.dtype}")
        if tensor.dtype in _NOT_DENSE_BYTES:
            require_dense(f"a tensor of {tensor.dtype}", tensor)
        self._add_data(_native.host_tensor_bytes(tensor))
        return {"host": [framework, tensor.dtype, tensor.shape]}

    def _add_data(self, data: bytes) -> int:
        self._data += (data, bytes(-len(data) % _ALIGNMENT))
        return len(data)


@cache
def _module_named(framework: str) -> ModuleType | None:
    """None if the tensor is to stay a mailfab.Tensor, as where this rank lacks the framework."""
    if framework == "":
        return None
    if framework not in _FRAMEWORKS.values():
        raise ValueError("a tensor is from no known framework")
    try:
        return importlib.import_module(framework)
    except ImportError:
        return None


class _Unpacker:
    """Gives json each object's value, innermost first and from left to right."""

    __slots__ = ("_data_bytes", "_envelope", "_framework", "_lease", "_offset", "_tensors")

    def __init__(self, lease: Lease, framework: ModuleType | None) -> None:
        self._lease = lease
        self._framework = framework
        self._envelope, self._tensors = _native.message_read(lease)
        self._tensors.reverse()
        self._data_bytes = self._envelope.rfind(0)
        self._offset = 0

    def read(self) -> Any:
        text = self._envelope[self._data_bytes + 1 :].decode(errors="surrogatepass")
        message, end = json.JSONDecoder(object_hook=self._value_of).raw_decode(text)
        if end != len(text) or self._tensors or self._offset != self._data_bytes:
            raise ValueError("its description and its contents differ")
        return message

    def _value_of(self, described: dict[str, Any]) -> object:
        ((kind, value),) = described.items()
        if kind == "tensor" and type(value) is str:
            return self._view(self._tensors.pop(), value)
        if kind == "dict" and type(value) is list:
            return dict(zip(value[::2], value[1::2], strict=True))
        if kind == "tuple" and type(value) is list:
            return tuple(value)
        if kind == "bytes" and type(value) is int:
            start = self._take_data(value)
            return bytes(memoryview(self._envelope)[start : start + value])
        if kind == "complex" and type(value) is list and list(map(type, value)) == [float, float]:
            return complex(*value)
        if kind == "host" and type(value) is list and list(map(type, value)) == [str, str, list]:
            framework, dtype, shape = value
            tensor = _native.host_tensor_at(self._lease, self._envelope, self._offset, tuple(shape), dtype)
            self._take_data(tensor.nbytes)
            return self._view(tensor, framework)
        raise ValueError("it has a value of no known kind")

    def _take_data(self, length: int) -> int:
        start = self._offset
        if not 0 <= length <= self._data_bytes - start:
            raise ValueError("a value lies outside it")
        self._offset += length + -length % _ALIGNMENT
        return start

    def _view(self, tensor: Tensor, sent_from: str) -> object:
        framework = self._framework or _module_named(sent_from)
        if getattr(framework, "__name__", "") == "cupy" and is_on_host(tensor):
            framework = _module_named("numpy")
        try:
            return tensor if framework is None else tensor.to(framework)
        except Exception as error:
            raise _ViewError from error


class _ViewError(Exception):
    """Carries a framework's refusal past the checks, since it does not mean that the message is malformed."""


def unpack(lease: Lease, framework: ModuleType | None) -> Any:
    """With no framework, each tensor is viewed in the one that it was sent from."""
    unpacker = _Unpacker(lease, framework)
    try:
        return unpacker.read()
    except _ViewError as error:
        raise error.__cause__ or error from None
    except (ValueError, TypeError, IndexError, RecursionError) as error:
        raise PeerError(
            f"rank {lease.origin} sent a message that is malformed, or not from Python: {error}"
        ) from None
