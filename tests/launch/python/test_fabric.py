"""The fabric, on any number of ranks."""

import gc

import mailfab
import numpy
import pytest
from kit import BACKEND, ON_GPU, download, native, to_numpy, upload


def neighbours(fabric):
    return (fabric.rank + 1) % fabric.ranks, (fabric.rank - 1) % fabric.ranks


def pattern(rank):
    return numpy.arange(64 * 48, dtype=numpy.float32).reshape(64, 48) + 10000 * rank


def test_it_tells_of_its_ranks_and_links(fabric):
    after, _ = neighbours(fabric)
    assert fabric.rank == mailfab.launcher_rank()
    assert fabric.rank_info(after).backend == fabric.device.info.backend == BACKEND
    assert not fabric.rank_info(after).lost
    expected = "self" if fabric.ranks == 1 else "p2p" if ON_GPU else "shm"
    assert fabric.link_info(fabric.rank, after).kind == expected
    assert len(fabric.attach_peer(after)) == len(fabric.inbox.attach())
    if expected == "p2p":
        assert len(fabric.attach_lane(after)) == 32
    else:
        with pytest.raises(mailfab.UnavailableError, match="p2p"):
            fabric.attach_lane(after)
    with pytest.raises(mailfab.ArgumentError, match="no rank 7"):
        fabric.send(7, fabric.device.zeros(1))


@pytest.mark.parametrize("given", [{}, {"mailbox_records": 65536}])
def test_only_a_capacity_that_was_given_binds_the_library(monkeypatch, given):
    seen = []
    monkeypatch.setattr(mailfab._native, "fabric_check_options", seen.append)
    with mailfab.Fabric(backend=BACKEND, **given) as fabric:
        assert fabric.inbox.stats().capacity == 65536
    assert [options["mailbox_records"] for options in seen] == [given.get("mailbox_records")]


def test_any_frameworks_tensor_reaches_the_next_rank(fabric, framework):
    after, before = neighbours(fabric)
    ends = []
    fabric.send(
        after, native(framework, pattern(fabric.rank)), tag=5, label=6, on_end=lambda *end: ends.append(end)
    )
    with fabric.focus.pop() as lease:
        assert (lease.origin, lease.tag, lease.label) == (before, 5, 6)
        numpy.testing.assert_array_equal(to_numpy(lease.to(framework)), pattern(before))
        lease.release(0.5)
    fabric.flush()
    assert ends == [(5, "released", 0.5)]


@pytest.mark.parametrize("memory", ["pool", "region"])
def test_lent_views_keep_their_strides(fabric, torch, memory):
    after, before = neighbours(fabric)
    values = native(torch, pattern(fabric.rank))
    if memory == "pool":
        whole = mailfab.Pool(fabric.device, values.nbytes, 1).acquire(values.shape).to(torch).copy_(values)
    else:
        whole = values if ON_GPU else upload(fabric.device, pattern(fabric.rank)).to(torch)
        region = mailfab.Region(fabric, whole)
    fabric.send_bulk(after, [whole.T, whole[3:9, 5::2]])
    with fabric.focus.pop_bulk(2, least=2) as batch:
        turned, stepped = batch.to(torch)
        assert (turned.stride(), stepped.stride()) == ((1, 48), (48, 2))
        numpy.testing.assert_array_equal(to_numpy(turned), pattern(before).T)
        numpy.testing.assert_array_equal(to_numpy(stepped), pattern(before)[3:9, 5::2])
    fabric.flush()
    stats = fabric.stats()
    assert (stats.bytes_zero_copy, stats.bytes_device_copy) == (values.nbytes + 6 * 22 * 4, 0)
    if memory == "region":
        region.close()
        assert region.closed
    fabric.agree()
    assert turned.sum().item() > 0  # its sender has taken the region back


@pytest.mark.parametrize("lent", [True, False])
def test_a_view_of_a_peers_tensor_outlives_the_fabric(framework, lent):
    with mailfab.Fabric(backend=BACKEND, copy_tensors=not lent) as fabric:
        after, before = neighbours(fabric)
        block = mailfab.Pool(fabric.device, 1 << 14, 1).acquire((64, 48))
        fabric.device.copy(block, pattern(fabric.rank))
        fabric.send(after, block)
        view = fabric.focus.pop().to(framework)
    del fabric, block
    gc.collect()
    numpy.testing.assert_array_equal(to_numpy(view), pattern(before))


def test_more_tensors_than_credits_keep_their_order(fabric):
    after, _ = neighbours(fabric)
    tiles = [upload(fabric.device, numpy.int32([value])) for value in range(3)]
    sent, seen = 0, []
    while len(seen) < 300 or sent < 300:
        sent += fabric.try_send_bulk(after, [tiles[i % 3] for i in range(sent, 300)], tag=range(sent, 300))
        with fabric.focus.try_pop_bulk(50) as batch:
            seen += [(lease.tag, download(fabric.device, lease)[0]) for lease in batch]
    assert seen == [(i, i % 3) for i in range(300)]


def test_records_are_broadcast_and_sent(fabric):
    after, before = neighbours(fabric)
    reader = mailfab.Subscription(fabric.inbox)
    fabric.agree()
    fabric.outbox.push(bytes([1, fabric.rank]))
    fabric.send_records(after, upload(fabric.device, numpy.full((2, 128), 2 + fabric.rank, numpy.uint8)))
    assert fabric.try_send_records(after, bytes([9]) * 128) == 1
    heard = sorted(tuple(reader.pop()[:2]) for _ in range(fabric.ranks + 2))
    others = [(1, rank) for rank in range(fabric.ranks) if rank != fabric.rank]
    assert heard == [*others, (2 + before,) * 2, (2 + before,) * 2, (9, 9)]
    fabric.flush()


def test_gathers_take_any_length_and_errors_reach_every_rank(fabric):
    assert fabric.allgather(b"x\0" * fabric.rank) == [b"x\0" * rank for rank in range(fabric.ranks)]
    with pytest.raises(mailfab.PeerError, match="KeyError: 'é'"):
        fabric.agree(KeyError("é") if fabric.rank == fabric.ranks - 1 else None)
    fabric.agree()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"transport": "smoke"}, "smoke"),
        ({"focus_capacity": -1}, "focus_capacity"),
        ({"abstain": "no file"}, "no file"),
    ],
)
def test_one_ranks_bad_option_fails_them_all(options, cause):
    with pytest.raises(mailfab.ArgumentError, match=cause):
        mailfab.Fabric(backend=BACKEND, **options if mailfab.launcher_rank() == 0 else {})


def test_what_is_no_communicator_raises():
    with pytest.raises(mailfab.ArgumentError, match="not an mpi4py communicator"):
        mailfab.Fabric("world")


def test_telemetry_records_attention_and_traffic(fabric):
    fabric.report_attention("flash", (64, 128))
    fabric.send(fabric.rank, fabric.device.zeros(10))
    fabric.focus.pop().release()
    telemetry = fabric.telemetry()
    assert (telemetry.attention_mode, telemetry.attention_tile_width, telemetry.attention_tile_height) == (
        "flash",
        64,
        128,
    )
    assert (telemetry.focus.popped, telemetry.bytes_zero_copy, telemetry.producers) == (1, 40, {})
    with pytest.raises(mailfab.ArgumentError):
        fabric.report_attention("x" * 32, 64)
