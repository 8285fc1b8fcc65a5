"""Leases that are passed on, callbacks that a wait depends on, and what moves between calls."""

import time

import mailfab
import numpy
import pytest
from kit import download, upload


def after(fabric):
    return (fabric.rank + 1) % fabric.ranks


@pytest.mark.parametrize("how", ["on_end", "dropped"])
def test_a_flush_ends_the_leases_that_its_sends_kept(fabric, how):
    for _ in range(5):
        fabric.send(after(fabric), fabric.device.zeros(64))
        lease = fabric.focus.pop()
        release = (lambda *_, lease=lease: lease.release()) if how == "on_end" else None
        fabric.send(after(fabric), lease, on_end=release)
        del lease, release
        with fabric.focus.pop():
            time.sleep(0.01)
        fabric.flush()
        fabric.agree()
    assert fabric.focus.stats().leased == 0


def test_on_end_may_wait_send_and_close_within_a_long_wait(fabric):
    memory = fabric.device.zeros(64)
    region = mailfab.Region(fabric, memory)
    spare = mailfab.FocusMailbox(fabric.device, 1)

    def on_end(*_):
        region.close()
        spare.close()
        fabric.send(after(fabric), memory, tag=2)

    if fabric.rank == 0:
        fabric.send(after(fabric), memory, on_end=on_end)
    if fabric.rank == 1 % fabric.ranks:
        fabric.focus.pop().release()
        with fabric.focus.pop() as lease:
            assert lease.tag == 2
    fabric.agree()
    assert region.closed == spare.closed == (fabric.rank == 0)
    fabric.flush()


def test_a_lease_that_is_pushed_on_outlives_its_release(fabric):
    pool = mailfab.Pool(fabric.device, 256, 1)
    shelf = mailfab.FocusMailbox(fabric.device, 1)
    with pool.acquire(64) as block:
        fabric.device.copy(block, upload(fabric.device, numpy.full(64, 7, numpy.float32)))
        fabric.send(after(fabric), block)
    with fabric.focus.pop() as lease:
        shelf.push(lease)
    time.sleep(0.02)
    fabric.agree()
    assert pool.try_acquire(64) is None
    fabric.agree()
    with shelf.pop() as lease:
        assert (download(fabric.device, lease) == 7).all()
    pool.acquire(64).release()


def test_a_record_leaves_while_its_sender_makes_no_call(fabric, tmp_path):
    assert fabric.rank_info(after(fabric)).progress == "thread"
    if fabric.ranks == 1:
        return
    inbox = mailfab.Subscription(fabric.inbox)
    sign = type(tmp_path)(fabric.allgather(bytes(tmp_path / "arrived"))[0].decode())
    if fabric.rank == 0:
        fabric.outbox.push(b"hello")
        start = time.monotonic()
        while not sign.exists():
            assert time.monotonic() - start < 30
            time.sleep(0.005)
    else:
        assert inbox.pop().startswith(b"hello")
        sign.touch()
    fabric.agree()
