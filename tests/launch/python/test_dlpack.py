"""Tensors go in and out as they were."""

import array

import mailfab
import numpy
import pytest
from kit import (
    BACKEND,
    OLD,
    ON_GPU,
    VERSIONED,
    Producer,
    address_of,
    capsule_name,
    download,
    native,
    peek,
    to_numpy,
    upload,
)

VALUES = numpy.arange(24, dtype=numpy.float32).reshape(2, 3, 4)


def passed(focus, tensor):
    focus.push(tensor)
    return focus.pop()


def test_each_framework_views_each_other_without_a_copy(device, focus, framework, other_framework):
    tensor = native(framework, VALUES)
    if other_framework.__name__ == "jax.numpy" and address_of(tensor) % 64:  # JAX copies what is not aligned
        tensor = upload(device, VALUES).to(framework)
    with passed(focus, tensor) as lease:
        assert (lease.address, lease.shape, lease.dtype) == (address_of(tensor), (2, 3, 4), "float32")
        for view in (
            other_framework.from_dlpack(lease),
            lease.to(other_framework),
            lease.to(other_framework),
        ):
            assert address_of(view) == address_of(tensor)
            numpy.testing.assert_array_equal(to_numpy(view), VALUES)


VIEWS = {
    "transposed": lambda whole: whole.permute(2, 0, 1),
    "offset_and_stepped": lambda whole: whole[1, 1:, 1::2],
    "broadcast": lambda whole: whole[0, 0].expand(5, 4),
    "zero_dimensions": lambda whole: whole[1, 2, 3],
    "eight_dimensions": lambda whole: whole.view(1, 2, 1, 3, 1, 2, 1, 2),
}


@pytest.mark.parametrize("name", VIEWS)
def test_strides_and_offsets_are_kept(focus, torch, name):
    tensor = VIEWS[name](native(torch, VALUES))
    with passed(focus, tensor) as lease:
        for view in (torch.from_dlpack(lease), lease.to(torch), lease.to(torch)):
            assert (view.data_ptr(), view.stride(), view.device) == (
                tensor.data_ptr(),
                tensor.stride(),
                tensor.device,
            )
            assert view.equal(tensor)


def test_an_empty_tensor_keeps_its_shape(focus, framework):
    with passed(focus, native(framework, VALUES[:, :0])) as lease:
        assert peek(capsule := lease.__dlpack__()).tensor.data is None, capsule
        assert [tuple(lease.to(framework).shape) for _ in range(2)] == [(2, 0, 4)] * 2


DTYPES = "bool uint8 int16 int64 float16 bfloat16 float64 complex64 float8_e4m3fn float8_e5m2"


@pytest.mark.parametrize("name", DTYPES.split())
def test_dtypes_are_kept(focus, torch, name):
    tensor = native(torch, VALUES).to(getattr(torch, name))
    with passed(focus, tensor) as lease:
        view = lease.to(torch)
        assert (lease.dtype, view.dtype, lease.nbytes) == (name, tensor.dtype, tensor.nbytes)
        assert view.view(torch.uint8).equal(tensor.view(torch.uint8))


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn"])
def test_narrow_floats_cross_from_jax_to_pytorch(focus, torch, jnp, name):
    with passed(focus, jnp.array([0.5, -2, 3], name)) as lease:
        view = lease.to(torch)
        assert (view.dtype, view.float().tolist()) == (getattr(torch, name), [0.5, -2, 3])


@pytest.mark.parametrize("versioned", [True, False])
def test_byte_offset_is_honoured_and_exported_as_zero_with_explicit_strides(device, focus, versioned):
    memory = upload(device, VALUES)
    producer = Producer(memory, (2, 4), byte_offset=20, versioned=versioned)
    with passed(focus, producer) as lease:
        assert download(device, lease).ravel().tolist() == list(range(5, 13))
        for version, name in ((None, OLD), ((0, 8), OLD), ((1, 0), VERSIONED), ((2, 0), VERSIONED)):
            capsule = lease.__dlpack__(max_version=version)
            given = peek(capsule).tensor
            assert capsule_name(capsule) == name
            assert (given.data, given.byte_offset, given.strides[:2]) == (memory.address + 20, 0, [4, 1])
        del capsule
        assert producer.deletions == 0
    focus.close()
    assert producer.deletions == 1


def test_a_stream_is_always_passed_and_the_default_one_is_1(device, focus):
    producer = Producer(upload(device, VALUES), (24,))
    stream = mailfab.Stream(device)
    for given in (None, 0, 1, stream):
        focus.push(producer, stream=given)
    focus.close()
    assert producer.streams == ([1, 1, 1, stream.address] if ON_GPU else [None] * 4)


def test_a_capsule_is_taken_once(device, focus):
    capsule = upload(device, VALUES).__dlpack__()
    numpy.testing.assert_array_equal(download(device, passed(focus, capsule)), VALUES)
    with pytest.raises(mailfab.ArgumentError, match="used already"):
        focus.push(capsule)


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_a_capsule_that_was_refused_can_be_offered_again(device, version):
    focus = mailfab.FocusMailbox(device, 1)
    capsule = upload(device, VALUES).__dlpack__(max_version=version)
    with pytest.raises(TypeError):
        focus.push_bulk([capsule, None])
    with passed(focus, device.zeros(1)):
        assert not focus.try_push(capsule)
        with pytest.raises(mailfab.DeadlineError):
            focus.push(capsule, timeout=0.01)
    numpy.testing.assert_array_equal(download(device, passed(focus, capsule)), VALUES)


def spoil_version(managed):
    managed.major = 2


def spoil_padding(managed):
    managed.flags, managed.tensor.code, managed.tensor.bits = 4, 17, 4


SPOILS = {
    "version 2": spoil_version,
    "padded": spoil_padding,
    "9 dimensions": lambda managed: setattr(managed.tensor, "ndim", 9),
    "size of zero": lambda managed: setattr(managed.tensor, "bits", 0),
    "no memory": lambda managed: setattr(managed.tensor, "data", None),
    "misaligned": lambda managed: setattr(managed.tensor, "byte_offset", 1),
}


@pytest.mark.parametrize("cause", SPOILS)
def test_a_tensor_that_is_refused_is_deleted_once(device, focus, cause):
    producer = Producer(upload(device, VALUES), (1,) * 8)
    SPOILS[cause](producer.managed)
    with pytest.raises(mailfab.ArgumentError, match=cause):
        focus.push(producer)
    assert (producer.deletions, focus.stats().offered) == (1, 0)


@pytest.mark.parametrize("place", [(2, 63), (10, 0), (1, 0) if ON_GPU else (2, 0)])
def test_a_wrong_device_raises(device, focus, place):
    producer = Producer(upload(device, VALUES), (24,))
    producer.managed.tensor.device_type, producer.managed.tensor.device_id = place
    for given in (producer, producer.__dlpack__()):
        with pytest.raises(mailfab.ArgumentError, match="wrong device"):
            focus.push(given)


def test_what_is_no_tensor_raises(focus):
    for given in (None, [1, 2], "text"):
        with pytest.raises(TypeError, match="not a tensor"):
            focus.push(given)


def test_pytorch_tensors_that_dlpack_cannot_describe_raise(focus, torch):
    dense = torch.ones(3, 3, device=BACKEND)
    for tensor in (dense.to_sparse(), dense.to(torch.complex64).conj(), dense.to("meta")):
        with pytest.raises((BufferError, ValueError)):
            focus.push(tensor)
    assert focus.stats().offered == 0


def test_requests_that_need_a_copy_are_refused(device):
    tensor = upload(device, VALUES)
    assert tensor.__dlpack__(copy=False, dl_device=tensor.__dlpack_device__(), stream=-1)
    for request in ({"copy": True}, {"dl_device": (2, 63)}):
        with pytest.raises(BufferError):
            tensor.__dlpack__(**request)
    with pytest.raises(mailfab.ArgumentError, match="stream"):
        tensor.__dlpack__(stream=0)


@pytest.mark.cpu
def test_a_wrong_dtype_raises(focus):
    for dtype in (object, "U3", "datetime64[s]", ">f4", [("a", "i4"), ("b", "f8")]):
        with pytest.raises(mailfab.ArgumentError, match="dtype"):
            focus.push(numpy.zeros(3, dtype))


@pytest.mark.cpu
def test_negative_strides_are_kept(focus):
    with passed(focus, VALUES[::-1, :, ::-2]) as lease:
        assert lease.strides == (-12, 4, -2)
        numpy.testing.assert_array_equal(lease.to(numpy), VALUES[::-1, :, ::-2])


@pytest.mark.cpu
def test_pytorch_is_not_given_negative_strides(focus, torch):
    passed(focus, VALUES).to(torch)
    with pytest.raises(BufferError, match="negative strides"):
        passed(focus, VALUES[::-1]).to(torch)


@pytest.mark.cpu
def test_read_only_memory_stays_read_only(device, focus):
    frozen = numpy.frombuffer(VALUES.tobytes(), numpy.float32)
    with passed(focus, frozen) as lease:
        assert peek(capsule := lease.__dlpack__(max_version=(1, 0))).flags == 1, capsule
        with pytest.raises(BufferError, match="read-only"):
            lease.__dlpack__()
    with passed(focus, frozen[::2]) as lease:
        view = lease.to(numpy)
        assert not view.flags.writeable and view.ctypes.data == frozen.ctypes.data
        assert view.tolist() == frozen[::2].tolist()
    with pytest.raises(mailfab.ArgumentError, match="read-only"):
        device.copy(frozen, VALUES.ravel())


@pytest.mark.cpu
def test_a_buffer_is_a_tensor_and_cannot_move_while_it_is_out(focus):
    values = array.array("h", [1, -2, 3])
    with passed(focus, values) as lease:
        assert (lease.dtype, lease.to(numpy).tolist()) == ("int16", [1, -2, 3])
        with pytest.raises(BufferError):
            values.append(4)
    focus.progress()
    values.append(4)


def test_a_view_that_pytorch_refuses_does_not_hold_its_lease(device, focus, torch):
    with passed(focus, device.zeros(4)) as lease:
        lease.to(torch)  # later views take the short way
    with pytest.raises((RuntimeError, BufferError), match="Unsupported"):
        passed(focus, device.zeros(4, "float6_e2m3fn")).to(torch)
    assert focus.stats().leased == 0
