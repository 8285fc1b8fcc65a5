"""What the tests share: data on either backend, and DLPack's structs by ctypes."""

import ctypes
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy

BACKEND = os.environ.get("MAILFAB_BACKEND", "cpu")
ON_GPU = BACKEND == "cuda"
ROOT = Path(__file__).resolve().parents[3]


def upload(device, array):
    array = numpy.array(array, order="C")
    tensor = device.zeros(array.shape, array.dtype)
    device.copy(tensor, array)
    return tensor


def download(device, tensor):
    """Of a dense tensor."""
    array = numpy.empty(tuple(tensor.shape), str(tensor.dtype).removeprefix("torch."))
    device.copy(array, tensor)
    device.finish()
    return array


def native(framework, array):
    if framework.__name__ == "torch":
        return framework.tensor(array, device=BACKEND)
    return framework.array(array)


def to_numpy(tensor):
    return numpy.asarray(tensor.cpu() if hasattr(tensor, "cpu") else getattr(tensor, "get", lambda: tensor)())


def address_of(tensor):
    if hasattr(tensor, "data_ptr"):
        return tensor.data_ptr()
    if hasattr(tensor, "unsafe_buffer_pointer"):
        return tensor.unsafe_buffer_pointer()
    return tensor.ctypes.data if isinstance(tensor, numpy.ndarray) else tensor.data.ptr


def run_python(source, ranks=1, limit=60, **options):
    launcher = [ROOT / "tests/support/ranks", str(ranks)] if ranks > 1 else []
    return subprocess.run(
        [*launcher, sys.executable, "-B", "-X", "faulthandler", "-c", textwrap.dedent(source)],
        env=os.environ | {"MAILFAB_TEST_LIMIT": str(limit)},
        capture_output=True,
        text=True,
        timeout=limit + 15,
        **options,
    )


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class Managed(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", DLTensor),
    )


class OldManaged(ctypes.Structure):
    _fields_ = (("tensor", DLTensor), ("context", ctypes.c_void_p), ("deleter", ctypes.c_void_p))


def python_api(name, result, *parameters):
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


new_capsule = python_api("PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
capsule_name = python_api("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)
_capsule_pointer = python_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
_rename_capsule = python_api("PyCapsule_SetName", ctypes.c_int, ctypes.py_object, ctypes.c_char_p)
VERSIONED, OLD, USED = b"dltensor_versioned", b"dltensor", b"used_dltensor_versioned"


def peek(capsule):
    name = capsule_name(capsule)
    return (Managed if name == VERSIONED else OldManaged).from_address(_capsule_pointer(capsule, name))


def take(tensor):
    """Consumes a tensor as C code would, which must then call its deleter."""
    capsule = tensor.__dlpack__(max_version=(1, 0))
    managed = peek(capsule)
    assert _rename_capsule(capsule, USED) == 0
    return managed


class Producer:
    """A producer written from the specification, of float32 at a given address."""

    def __init__(self, memory, shape, strides=None, byte_offset=0, versioned=True):
        self.memory = memory
        self.deletions = 0
        self.streams = []
        self.versioned = versioned
        self.managed = Managed(major=1, minor=1) if versioned else OldManaged()
        self.deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.delete)
        self.managed.deleter = ctypes.cast(self.deleter, ctypes.c_void_p)
        self.sides = [values and (ctypes.c_int64 * len(values))(*values) for values in (shape, strides)]
        self.managed.tensor = DLTensor(
            memory.address, *memory.__dlpack_device__(), len(shape), 2, 32, 1, byte_offset=byte_offset
        )
        self.managed.tensor.shape, self.managed.tensor.strides = (values or None for values in self.sides)

    def delete(self, _):
        self.deletions += 1

    def __dlpack_device__(self):
        return self.managed.tensor.device_type, self.managed.tensor.device_id

    def __dlpack__(self, stream=None, **newer):
        if newer and not self.versioned:
            raise TypeError("unexpected keyword")
        self.streams.append(stream)
        return new_capsule(ctypes.addressof(self.managed), VERSIONED if self.versioned else OLD, None)
