"""Ordinary tensors of any size and layout between ranks, with the default settings."""

import time

import mailfab
import numpy
import pytest
from kit import BACKEND, ON_GPU, native, to_numpy, upload

PLACE = "cuda" if ON_GPU else "cpu"


def neighbours(fabric):
    return (fabric.rank + 1) % fabric.ranks, (fabric.rank - 1) % fabric.ranks


def copies(fabric):
    assert fabric.stats().copies == fabric.telemetry().copies
    return {reason: count for reason, count in fabric.stats().copies.items() if count}


def images(torch, first):
    """19 MB, which is more than the staging space."""
    shape = (32, 3, 224, 224)
    return torch.arange(first, first + numpy.prod(shape), dtype=torch.int32, device=PLACE).view(shape)


@pytest.mark.parametrize("layout", ["contiguous_format", "channels_last"])
def test_a_reader_holds_one_large_batch_while_it_takes_the_next(fabric, torch, layout):
    after, before = neighbours(fabric)
    held = None
    for turn in range(3):
        batch = images(torch, 10 * fabric.rank + turn)
        fabric.send(after, batch.contiguous(memory_format=getattr(torch, layout)))
        lease = fabric.focus.pop()
        if held is not None:
            assert torch.equal(held.to(torch), images(torch, 10 * before + turn - 1))
            held.release()
        held = lease
    held.release()
    fabric.flush()
    reason = "unregistered" if not ON_GPU else "strided" if layout == "channels_last" else None
    assert copies(fabric) == ({reason: 3} if reason and fabric.ranks > 1 else {})


def test_a_channels_last_tensor_registers_and_is_lent(fabric, torch):
    after, before = neighbours(fabric)
    values = numpy.arange(2 * 5 * 7 * 3, dtype=numpy.float32).reshape(2, 5, 7, 3)
    batch = upload(fabric.device, values + fabric.rank).to(torch).permute(0, 3, 1, 2)
    assert batch.is_contiguous(memory_format=torch.channels_last)
    with mailfab.Region(fabric, batch):
        fabric.send(after, batch)
        with fabric.focus.pop() as lease:
            assert lease.strides == batch.stride()
            numpy.testing.assert_array_equal(to_numpy(lease.to(torch)), values.transpose(0, 3, 1, 2) + before)
    assert (fabric.stats().bytes_zero_copy, copies(fabric)) == (values.nbytes, {})


@pytest.mark.cpu
@pytest.mark.parametrize("cut", [numpy.s_[::-1, ::-2], numpy.s_[2:9:3, 1:], numpy.s_[4, ::-1]])
def test_a_region_covers_a_view_from_its_lowest_byte_to_its_highest(fabric, cut):
    after, before = neighbours(fabric)
    values = numpy.arange(120, dtype=numpy.int16).reshape(10, 12)
    view = upload(fabric.device, values + fabric.rank).to(numpy)[cut]
    low, high = numpy.lib.array_utils.byte_bounds(view)
    assert mailfab._native.tensor_span(fabric.device._import(view, None)) == (low, high - low)
    with mailfab.Region(fabric, view):
        fabric.send(after, view)
        with fabric.focus.pop() as lease:
            numpy.testing.assert_array_equal(lease.to(numpy), values[cut] + before)
    assert copies(fabric) == {}


def test_sends_stop_at_focus_bytes_and_the_backlog_says_why(torch):
    with mailfab.Fabric(backend=BACKEND, focus_bytes=3500) as fabric:
        after, _ = neighbours(fabric)
        tensor = native(torch, numpy.zeros(1000, numpy.uint8))
        assert fabric.try_send_bulk(after, [tensor] * 5) == 3
        with fabric.focus.pop():
            deadline = time.monotonic() + 30
            while (backlog := fabric.backlog(after)).leased_tensors == 0 and time.monotonic() < deadline:
                fabric.progress()
            fabric.agree()
        assert (backlog.tensors, backlog.bytes, backlog.leased_bytes) == (3, 3000, 1000)
        assert f"rank {after} holds 3 tensors (2.9 KiB): 1 leased (1000 bytes) and 2 waiting" in backlog.text
