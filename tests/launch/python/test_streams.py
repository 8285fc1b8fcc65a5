"""Work is ordered across streams, though one of them is slow."""

import mailfab
import numpy
import pytest
from kit import address_of, to_numpy

pytestmark = pytest.mark.gpu

SLOW_CYCLES = 100_000_000
SIZE = 1 << 16


@pytest.fixture
def streams(torch):
    """Every kernel is loaded first, since loading one waits for the whole GPU."""
    torch.cuda._sleep(1)
    made = [torch.cuda.Stream() for _ in range(3)]
    for stream in made:
        with torch.cuda.stream(stream):
            assert torch.zeros(SIZE, device="cuda").fill_(1).clone().sum() == SIZE
    torch.cuda.synchronize()
    return made


def fill_late(torch, tensor):
    torch.cuda._sleep(SLOW_CYCLES)
    return tensor.fill_(7)


def zeros(torch):
    tensor = torch.zeros(SIZE, device="cuda")
    torch.cuda.synchronize()
    return tensor


def test_without_the_mailbox_the_delayed_fill_is_missed(torch, streams):
    tensor = zeros(torch)
    with torch.cuda.stream(streams[0]):
        fill_late(torch, tensor)
    with torch.cuda.stream(streams[1]):
        assert tensor.sum().item() == 0


@pytest.mark.parametrize("viewer", ["the stream that popped", "another by to", "another by from_dlpack"])
@pytest.mark.parametrize("pushed_on", ["the current stream", "a named stream"])
def test_a_delayed_fill_is_seen_on_another_stream(focus, torch, streams, viewer, pushed_on):
    tensor = zeros(torch)
    with torch.cuda.stream(streams[0]):
        focus.push(fill_late(torch, tensor), stream=None if pushed_on == "the current stream" else streams[2])
    with torch.cuda.stream(streams[1]):
        lease = focus.pop()
    with torch.cuda.stream(streams[1] if viewer == "the stream that popped" else torch.cuda.default_stream()):
        view = torch.from_dlpack(lease) if "from_dlpack" in viewer else lease.to(torch)
        assert not streams[0].query(), "the host was made to wait"
        assert view.sum().item() == 7 * SIZE


def test_a_delayed_fill_is_seen_by_any_framework(focus, torch, streams, framework):
    for delayed in (False, True):  # the first lap loads the framework's kernels
        tensor = zeros(torch)
        with torch.cuda.stream(streams[0]):
            focus.push(fill_late(torch, tensor) if delayed else tensor.fill_(7))
        with focus.pop() as lease:
            assert (to_numpy(lease.to(framework) + 1) == 8).all()


def test_cupys_current_stream_is_followed(focus, torch, cupy, streams):
    array = cupy.zeros(SIZE, cupy.float32)
    array.fill(0)
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(SLOW_CYCLES)
        array.fill(7)
        focus.push(array)
    with cupy.cuda.Stream(non_blocking=True):
        lease = focus.pop()
        assert (cupy.from_dlpack(lease).get() == 7).all()
    with cupy.cuda.Stream(non_blocking=True):
        assert address_of(cupy.from_dlpack(lease)) == address_of(array)
    assert lease.release()  # on the streams above, which only the lease keeps alive


@pytest.mark.parametrize("reads_on", ["the stream that popped", "the stream of a view"])
def test_a_tensor_lives_until_its_readers_queued_work_is_done(focus, torch, streams, reads_on):
    ends = []
    focus.push(zeros(torch).fill_(7), on_end=lambda *end: ends.append(end))
    lease = focus.pop(stream=streams[0] if reads_on == "the stream that popped" else streams[1])
    with torch.cuda.stream(streams[0]):
        view = lease.to(torch)
        torch.cuda._sleep(SLOW_CYCLES)
        copy = view.clone()
        del view
    lease.release(stream=streams[2])
    focus.progress()
    litter = torch.zeros(SIZE, device="cuda")  # the allocator would reuse the tensor's memory for this
    assert not ends and not streams[0].query()
    torch.cuda.synchronize()
    focus.progress()
    assert len(ends) == 1 and (copy == 7).all(), litter


def test_a_delayed_fill_is_seen_through_the_fabric_and_by_a_stack(fabric, torch, streams):
    tensor = zeros(torch)
    with torch.cuda.stream(streams[0]):
        fabric.send(0, fill_late(torch, tensor))
    with torch.cuda.stream(streams[1]), fabric.focus.pop_bulk(1) as batch:
        assert batch.stack(torch).sum().item() == 7 * SIZE


def test_a_block_is_reused_only_after_the_work_on_its_views(device, torch, streams):
    pool = mailfab.Pool(device, 4 * SIZE, 1)
    with pool.acquire(SIZE, stream=streams[1]) as block, torch.cuda.stream(streams[0]):
        fill_late(torch, block.to(torch))
    with torch.cuda.stream(streams[2]), pool.acquire(SIZE) as block:
        assert block.to(torch).sum().item() == 7 * SIZE


def test_a_stream_of_mailfabs_follows_another(device, torch, streams):
    own, tensor, out = mailfab.Stream(device, "peripheral"), zeros(torch), numpy.zeros(SIZE, numpy.float32)
    with torch.cuda.stream(streams[0]):
        fill_late(torch, tensor)
    own.follow(streams[0])
    device.copy(out, tensor, stream=own)
    device.finish(stream=own)
    assert (out == 7).all()


def test_what_is_no_stream_raises(focus):
    for stream in ("default", -1, 1.0):
        with pytest.raises(mailfab.ArgumentError, match="not a CUDA stream"):
            focus.try_pop(stream=stream)
