"""Memory stays level over 100,000 round trips."""

import ctypes
import gc
import sys

import mailfab
import numpy
import pytest
from kit import ON_GPU, native

TRIPS = 100_000


class HeapFacts(ctypes.Structure):
    _fields_ = tuple((f"field{i}", ctypes.c_size_t) for i in range(10))


def heap_bytes():
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = HeapFacts
    facts = mallinfo()
    return facts.field4 + facts.field7  # in mappings of their own, and in use in the arenas


def gpu_bytes():
    """What PyTorch's tensors hold, and what is free. So no other process may use the GPU meanwhile."""
    torch = sys.modules["torch"]
    torch.cuda.synchronize()
    return torch.cuda.memory_allocated(), torch.cuda.mem_get_info()[0]


def growth(trip, count, settle):
    def levels():
        settle()
        gc.collect()
        return heap_bytes(), sys.getallocatedblocks(), gpu_bytes() if ON_GPU else None

    for _ in range(2000):
        trip()
    heap, blocks, gpu = levels()
    for _ in range(count):
        trip()
    heap_after, blocks_after, gpu_after = levels()
    # The least leak is 16 bytes, or one block, a trip.
    return {
        "heap": heap_after - heap > 4 * count,
        "objects": blocks_after - blocks > count / 10,
        "gpu": gpu_after != gpu,
    }


LEVEL = {"heap": False, "objects": False, "gpu": False}


@pytest.fixture(params=["torch"] if ON_GPU else ["numpy", "torch"])
def xp(request):
    return numpy if request.param == "numpy" else request.getfixturevalue("torch")


def test_the_measure_sees_a_leak(xp):
    kept = []
    model = native(xp, numpy.ones(512, numpy.float32))
    assert growth(lambda: kept.append(model + 1), 1000, lambda: None) == {
        "heap": True,
        "objects": True,
        "gpu": ON_GPU,
    }


@pytest.mark.parametrize("way", ["mailbox", "fabric"])
def test_round_trips_of_new_tensors(fabric, xp, way):
    model = native(xp, numpy.ones(64, numpy.float32))
    give = (
        fabric.focus.push if way == "mailbox" else lambda *tensor, **fields: fabric.send(0, *tensor, **fields)
    )

    def trip():
        give(xp.empty_like(model), on_end=lambda *end: None)
        with fabric.focus.pop() as lease:
            lease.to(xp)

    assert growth(trip, TRIPS, lambda: (fabric.flush(), fabric.flush())) == LEVEL
    assert fabric.focus.stats().released > TRIPS


def test_one_tensor_that_is_passed_on_as_a_view(device, focus, xp):
    def trip():
        with focus.pop() as lease:
            focus.push(lease.to(xp))

    focus.push(native(xp, numpy.ones(64, numpy.float32)))
    assert growth(trip, 10_000, lambda: (device.finish(), focus.progress())) == LEVEL


def test_refusals_errors_blocks_batches_and_records(fabric, xp):
    focus, pool = mailfab.FocusMailbox(fabric.device, 2), mailfab.Pool(fabric.device, 256, 8)
    reader = mailfab.Subscription(fabric.inbox)

    def trip():
        with pool.acquire(4) as block:
            assert focus.try_push_bulk([block, xp.from_dlpack(block), block.__dlpack__()]) == 2
            try:
                focus.push_bulk([block, None])
            except TypeError:
                block.__dlpack__(max_version=(1, 0))
        with focus.pop_bulk(2) as batch:
            batch.stack(xp)
        fabric.send_records(0, bytes(128))
        reader.pop()
        focus.progress()

    assert growth(trip, 4000, lambda: (fabric.device.finish(), focus.progress())) == LEVEL


def test_rounds_on_video(fabric, xp):
    vision = mailfab.Vision(fabric.device, [mailfab.Camera(0, 32, 32)], tile=16)
    rounds = mailfab.Rounds(fabric, vision, focus=2, revisit=4)
    frame = native(xp, numpy.zeros((32, 32), numpy.uint8))

    def trip():
        vision.observe([frame + 0], rounds)
        rounds.close_round()
        decision = rounds.decide()
        rounds.hand_over(vision.cut(decision))
        with rounds.receive(decision) as tiles:
            assert len(tiles.stack(xp)) == len(tiles.places) == 1

    assert growth(trip, 3000, lambda: (fabric.device.finish(), rounds.settle())) == LEVEL
    assert len(vision._pools) == 1
