"""PyTorch's own tensors, lent over a p2p link. It runs with each of its allocators, alone on the GPU."""

import os
import time

import pytest
from test_tensors import copies, neighbours

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("elements", [1, 200_000, 256 * 3 * 224 * 224])
def test_fresh_tensors_are_lent_also_after_the_cache_is_emptied(fabric, torch, elements):
    after, before = neighbours(fabric)
    for turn in range(12):
        fabric.send(
            after, torch.full((elements + turn,), 100 * fabric.rank + turn, device="cuda", dtype=torch.int32)
        )
        with fabric.focus.pop() as lease:
            assert [int(end) for end in lease.to(torch).aminmax()] == [100 * before + turn] * 2
        if turn % 3 == 2:
            fabric.flush()
            torch.cuda.empty_cache()
    fabric.flush()
    assert (fabric.stats().bytes_device_copy, copies(fabric)) == (0, {})


def test_the_allocator_is_the_one_that_was_asked_for(torch):
    tensor = torch.empty(1 << 20, device="cuda")
    asked = "expandable_segments:True" in os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "")
    around = [
        segment
        for segment in torch.cuda.memory_snapshot()
        if 0 <= tensor.data_ptr() - segment["address"] < segment["total_size"]
    ]
    assert [segment["is_expandable"] for segment in around] == [asked]


def test_memory_that_was_lent_and_freed_returns_to_the_gpu(fabric, torch):
    size = 512 << 20
    torch.cuda.empty_cache()
    fabric.agree()
    free = torch.cuda.mem_get_info()[0]
    fabric.agree()
    fabric.send(neighbours(fabric)[0], torch.ones(size, dtype=torch.uint8, device="cuda"))
    fabric.focus.pop().release()
    fabric.flush()
    torch.cuda.empty_cache()
    fabric.agree()
    deadline = time.monotonic() + 30
    while torch.cuda.mem_get_info()[0] < free - size // 2:
        assert time.monotonic() < deadline
        fabric.progress()
    fabric.agree()
