"""Leases stacked into one tensor."""

import mailfab
import numpy
import pytest
from kit import download, native, to_numpy, upload

FRAME = numpy.arange(3 * 10 * 12, dtype=numpy.float32).reshape(3, 10, 12) + 1
CORNERS = [(0, 0), (0, 8), (8, 0), (8, 8)]


def expected(side=8):
    padded = numpy.pad(FRAME, ((0, 0), (0, 8), (0, 8)))
    return numpy.pad(
        [padded[:, y : y + 8, x : x + 8] for y, x in CORNERS], ((0, 0), (0, 0), (0, side - 8), (0, side - 8))
    )


@pytest.fixture
def batch(device, focus):
    focus.push_bulk(upload(device, FRAME[:, y : y + 8, x : x + 8]) for y, x in CORNERS)
    return focus.pop_bulk(4)


def test_edge_tiles_are_padded_in_any_framework(batch, framework):
    numpy.testing.assert_array_equal(to_numpy(batch.stack(framework)), expected())
    numpy.testing.assert_array_equal(to_numpy(batch.stack(framework, (3, 9, 9))), expected(9))
    assert tuple(batch[:0].stack(framework, (3, 8, 8)).shape) == (0, 3, 8, 8)


def test_strided_views_stack_and_keep_their_dtype(focus, torch):
    frame = native(torch, FRAME).to(torch.bfloat16).permute(1, 2, 0).contiguous().permute(2, 0, 1)
    views = [frame[:, :4, :5], frame[:, 3:7, 2::2]]
    focus.push_bulk(views)
    with focus.pop_bulk(2) as batch:
        assert [view.data_ptr() for view in batch.to(torch)] == [view.data_ptr() for view in views]
        assert batch.stack(torch).equal(torch.stack(views))


def test_further_slots_of_the_callers_tensor_are_left_alone(device, batch):
    out = upload(device, numpy.full((5, 3, 8, 8), -1, numpy.float32))
    batch.stack_into(out)
    numpy.testing.assert_array_equal(download(device, out), [*expected(), numpy.full((3, 8, 8), -1)])


@pytest.mark.parametrize(
    ("shape", "dtype", "cause"),
    [
        ((4, 3, 8, 8), "int32", "dtype"),
        ((3, 3, 8, 8), "float32", "3 slots"),
        ((4, 3, 8, 7), "float32", "fit"),
    ],
)
def test_a_wrong_batch_raises(device, batch, shape, dtype, cause):
    with pytest.raises(mailfab.ArgumentError, match=cause):
        batch.stack_into(device.zeros(shape, dtype))


def test_proposed_tiles_fit_shared_memory_and_tensor_cores(device):
    room = device.info.shared_memory_bytes or 48 << 10
    for patch, head_dim, dtype, size in (
        (16, 64, "float16", 2),
        (14, 32, numpy.float32, 4),
        (8, 128, "float8_e4m3fn", 1),
    ):
        sides = mailfab.propose_tiles(device, patch=patch, head_dim=head_dim, dtype=dtype)
        assert sides == list(range(sides[0], 0, -4 * patch))
        needs = [3 * (side // patch) ** 2 * head_dim * size for side in (sides[0], sides[0] + 4 * patch)]
        assert needs[0] <= room < needs[1]
        mailfab.Vision(device, [], tile=sides[0])
    with pytest.raises(mailfab.ArgumentError, match="positive"):
        mailfab.propose_tiles(device, patch=0)
