"""The focus mailbox and pools."""

import sys
import weakref

import mailfab
import numpy
import pytest
from kit import ON_GPU, download, native, upload


@pytest.fixture
def tile(device):
    return upload(device, numpy.arange(6, dtype=numpy.int32))


class Ends(list):
    def __call__(self, *end):
        self.append(end)


def test_fields_reach_the_reader_and_insight_the_owner(device, focus, tile):
    ends = Ends()
    assert focus.try_pop() is None
    assert focus.try_push(tile, tag=2**64 - 1, label=5, score=0.25, producer=9, on_end=ends)
    lease = focus.try_pop()
    assert (lease.tag, lease.label, lease.score, lease.producer) == (2**64 - 1, 5, 0.25, 9)
    assert repr(lease) == "<mailfab.Lease int32 (6,)>"
    assert lease.release(0.5) and lease.released
    device.finish()
    focus.progress()
    assert ends == [(2**64 - 1, "released", 0.5)]


def test_a_bulk_push_takes_the_first_that_fit(device, focus, tile):
    ends = Ends()
    assert focus.try_push_bulk([tile] * 10, tag=range(10), score=numpy.float32(1), on_end=ends) == 8
    assert not focus.try_push(tile, on_end=ends)
    assert (focus.try_push_bulk([]), len(focus.try_pop_bulk(0))) == (0, 0)
    with focus.try_pop_bulk(100) as batch:
        assert [lease.tag for lease in batch] == list(range(8))
        batch[:2].release(numpy.array([0, 1.0]))
    stats = focus.stats()
    assert (stats.offered, stats.refused, stats.released, stats.leased) == (11, 3, 8, 0)
    focus.close()
    assert sorted(ends) == [
        (0, "released", 0),
        (1, "released", 1),
        *((i, "released", None) for i in range(2, 8)),
    ]


def test_each_way_of_ending_is_told_once(device, tile):
    ends = Ends()
    demotions = mailfab.PeripheralMailbox(device)
    reader = mailfab.Subscription(demotions)
    with mailfab.FocusMailbox(device, 2, overflow="demote", demote_to=demotions) as focus:
        focus.push_bulk(
            [tile] * 3, tag=[1, 2, 3], score=[0.5, 0.25, 1], label=7, producer=4, ttl=[1, 0, 0], on_end=ends
        )
        focus.tick()
    assert sorted(ends) == [(1, "expired", None), (2, "demoted", None), (3, "closed", None)]
    demoted = mailfab.Demoted.of(reader.pop())
    assert (demoted.tag, demoted.label, demoted.producer, demoted.score) == (2, 7, 4, 0.25)


def test_a_producer_is_capped(device, tile):
    focus = mailfab.FocusMailbox(device, producer_cap=2)
    assert focus.try_push_bulk([tile] * 4, producer=[1, 2, 1, 1]) == 3


def test_a_pushed_tensor_lives_until_it_ends(device, focus, framework):
    focus.push(native(framework, numpy.full(1 << 18, 7, numpy.int32)))
    litter = [native(framework, numpy.zeros(1 << 18, numpy.int32)) for _ in range(4)]
    with focus.pop() as lease:
        assert (download(device, lease) == 7).all(), litter


@pytest.mark.cpu
def test_it_is_let_go_when_it_ends_or_is_refused(focus):
    arrays = [numpy.zeros(4) for _ in range(9)]
    alive = [weakref.ref(array) for array in arrays]
    focus.try_push_bulk(arrays)
    del arrays
    focus.pop().release()
    assert [ref() is not None for ref in alive] == [False, *[True] * 7, False]


def test_a_used_lease_raises(device, focus, tile):
    focus.push_bulk([tile] * 2)
    used, good = focus.pop_bulk(2)
    used.release()
    batch = mailfab.Batch(device, [good, used])
    uses = (used.release, used.__dlpack__, lambda: used.address, lambda: focus.push(used), batch.release)
    for use in (*uses, lambda: batch.stack_into(device.zeros((2, 6), "int32"))):
        with pytest.raises(mailfab.StateError, match="lease was released"):
            use()
    with pytest.raises(mailfab.ArgumentError, match="twice"):
        mailfab.Batch(device, [good, good]).release()
    assert not good.released and focus.stats().leased == 1


def test_leases_of_two_mailboxes_are_not_released_together(device, focus, tile):
    other = mailfab.FocusMailbox(device)
    focus.push(tile)
    other.push(tile)
    with pytest.raises(mailfab.ArgumentError, match="different mailboxes"):
        mailfab.Batch(device, [focus.pop(), other.pop()]).release()


@pytest.mark.parametrize("insight", [-1, 1.5, float("nan")])
def test_a_bad_insight_leaves_the_lease_out(focus, tile, insight):
    focus.push(tile)
    with focus.pop() as lease:
        with pytest.raises(mailfab.ArgumentError, match="insight"):
            lease.release(insight)
        assert not lease.released


@pytest.mark.parametrize(
    ("fields", "error", "cause"),
    [
        ({"tag": [1, -1]}, mailfab.ArgumentError, "tag must lie"),
        ({"tag": 2**64}, mailfab.ArgumentError, "tag must lie"),
        ({"tag": [1]}, mailfab.ArgumentError, "1 values for 2"),
        ({"ttl": 1.5}, TypeError, "ttl must be an integer"),
        ({"producer": 16384}, mailfab.ArgumentError, "producer"),
        ({"score": [0, float("nan")]}, mailfab.ArgumentError, "NaN"),
        ({"on_end": 3}, TypeError, "callable"),
        ({"timeout": -1}, mailfab.ArgumentError, "timeout"),
    ],
)
def test_bad_fields_change_nothing(focus, tile, fields, error, cause):
    with pytest.raises(error, match=cause):
        focus.push_bulk([tile, tile], **fields)
    assert focus.stats().offered == 0


def test_bad_options_name_their_cause(device):
    for options, cause in (({"overflow": "spill"}, "refuse, drop"), ({"overflow": "demote"}, "demote_to")):
        with pytest.raises(mailfab.ArgumentError, match=cause):
            mailfab.FocusMailbox(device, **options)
    with pytest.raises(mailfab.LimitError, match="at most"):
        mailfab.FocusMailbox(device, 1 << 21)
    with pytest.raises(mailfab.ArgumentError, match="no dtype"):
        device.zeros(3, "float7")
    with pytest.raises(mailfab.OutOfMemoryError):
        device.zeros(1 << 46, "uint8")


def test_a_callback_may_push_again_without_recursion(device, focus, tile):
    laps = 2 * sys.getrecursionlimit()

    def again(tag, outcome, insight):
        if tag < laps:
            focus.push(tile, tag=tag + 1, on_end=again)
            focus.pop().release()

    again(0, None, None)
    while focus.stats().released < laps:
        device.finish()
        focus.progress()


def test_a_callback_that_raises_is_reported_and_the_others_run(focus, tile, monkeypatch):
    ends, reported = Ends(), []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: reported.append(report.exc_type))
    focus.push(tile, on_end=lambda *end: 1 / 0)
    focus.push(tile, on_end=ends)
    focus.close()
    assert (reported, len(ends)) == ([ZeroDivisionError], 1)


def test_a_block_is_held_by_its_tensors(device, focus):
    pool = mailfab.Pool(device, 1024, 1)
    with pool.acquire((2, 3), "int16") as block:
        device.copy(block, numpy.ones((2, 3), numpy.int16))
        focus.push(block)
    assert (pool.available, pool.try_acquire(1)) == (0, None)
    with pytest.raises(mailfab.StateError, match="still holds"):
        pool.close()
    with pytest.raises(mailfab.StateError, match="block was released"):
        block.release()
    with focus.pop() as lease:
        assert download(device, lease).sum() == 6
    device.finish()
    focus.progress()
    assert pool.available == 1
    with pytest.raises(mailfab.ArgumentError, match="needs 1028 bytes"):
        pool.acquire(257)
    pool.close()


def test_a_mailbox_on_the_gpu_serves_the_host_too(device, tile):
    if not ON_GPU:
        with pytest.raises(mailfab.UnavailableError, match="cuda"):
            mailfab.FocusMailbox(device, placement="gpu")
        return
    ends = Ends()
    with mailfab.FocusMailbox(device, 4, placement="gpu") as focus:
        focus.push(tile, tag=3, on_end=ends)
        lease = focus.pop()
        assert lease.address == tile.address and len(focus.attach()) > 2 * 56
        lease.release(1)
    assert ends == [(3, "released", 1)]


def test_a_fabric_is_not_a_device(fabric):
    with pytest.raises(TypeError, match="a device is needed here, not a fabric"):
        mailfab.FocusMailbox(fabric)


def test_a_bad_timeout_loses_no_tensor(device, focus):
    focus.push(device.zeros(1))
    with pytest.raises(mailfab.ArgumentError, match="timeout"):
        focus.pop_bulk(4, timeout=-1)
    assert focus.stats().depth == 1
