"""Pops by tag and by sender, and a mailbox's bound in bytes."""

import math
import threading

import mailfab
import pytest
from kit import BACKEND


def fill(focus, device, tags):
    focus.push_bulk([device.zeros(25)] * len(tags), tag=tags, label=range(len(tags)))


def test_a_pop_by_tag_leaves_the_rest_in_order(device, focus):
    fill(focus, device, [1, 2, 0, 2, 1, 2])
    assert focus.try_pop(tag=3) is None
    assert focus.pop(tag=0).label == 2
    assert [lease.label for lease in focus.pop_bulk(2, tag=2)] == [1, 3]
    assert [lease.label for lease in focus.try_pop_bulk(8)] == [0, 4, 5]


def test_a_bad_tag_or_origin_is_refused(fabric):
    for given, cause in [
        ({"tag": -1}, "the tag"),
        ({"origin": -1}, "the origin"),
        ({"origin": 1}, "no rank 1"),
    ]:
        with pytest.raises(mailfab.ArgumentError, match=cause):
            fabric.focus.pop(**given)


def test_a_mailbox_full_of_other_tags_is_an_error_at_once(device, focus, monkeypatch):
    monkeypatch.setattr(threading, "active_count", lambda: 1)
    monkeypatch.setattr(mailfab._common.Wait, "pause", lambda *_: pytest.fail("it waited"))
    fill(focus, device, [1] * 8)
    with pytest.raises(mailfab.StateError, match=r"with tag 2 cannot come.*holds 8 waiting.*\(800 bytes\)"):
        focus.pop(tag=2, timeout=math.inf)
    assert focus.try_pop(tag=2) is None and len(focus.pop_bulk(8, tag=1)) == 8


def test_where_it_might_clear_the_error_comes_at_the_devices_deadline():
    with mailfab.Device(BACKEND, timeout=0.2) as device:
        focus = mailfab.FocusMailbox(device, 3)
        fill(focus, device, [1, 2, 1])
        with pytest.raises(mailfab.StateError, match=r"cannot come.*1 of 2 came") as raised:
            focus.pop_bulk(2, least=2, tag=2, timeout=math.inf)
        assert [lease.label for lease in raised.value.partial] == [1]
        with pytest.raises(TimeoutError, match="with tag 2: other items fill"):
            focus.pop(tag=2, timeout=0)


def test_another_thread_may_make_room(device, focus):
    fill(focus, device, [1] * 8)
    barred = threading.Event()
    stats = focus.stats
    focus.stats = lambda: barred.set() or stats()

    def make_room():
        barred.wait(60)
        focus.pop(tag=1).release()
        focus.push(device.zeros(1), tag=2)

    worker = threading.Thread(target=make_room)
    worker.start()
    assert focus.pop(tag=2).tag == 2
    worker.join()


def test_bytes_hold_a_producer_back_and_its_timeout_says_by_what(device):
    focus = mailfab.FocusMailbox(device, 8, capacity_bytes=1000)
    assert focus.try_push_bulk([device.zeros(100)] * 3) == 2
    lease = focus.pop()
    said = r"1 waiting to be popped \(400 bytes\) and 1 leased and not released \(400 bytes\).* 1,000 bytes"
    with pytest.raises(TimeoutError, match=said):
        focus.push(device.zeros(100), timeout=0)
    lease.release()
    focus.push(device.zeros(150))
    stats = focus.stats()
    assert (stats.capacity_bytes, stats.waiting_bytes, stats.leased_bytes) == (1000, 1000, 0)
