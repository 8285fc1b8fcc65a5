"""Each wait lets other threads run, and ends at its deadline, on Ctrl-C, or when its object is closed."""

import contextlib
import math
import os
import signal
import sys
import threading
import time

import mailfab
import pytest
from kit import BACKEND

DEADLINE_S = 30


def full_records(fabric):
    mailbox = mailfab.PeripheralMailbox(fabric.device, 1)
    reader = mailfab.Subscription(mailbox)
    mailbox.push(b"a")
    return lambda **limit: (mailbox.push(b"b", **limit), reader)


def full_focus(fabric):
    fabric.focus.push(tile := fabric.device.zeros(1))
    return lambda **limit: fabric.focus.push(tile, **limit)


def no_credit(fabric):
    fabric.send(0, tile := fabric.device.zeros(1))
    return lambda **limit: fabric.send_bulk(0, [tile], **limit)


def empty_pool(fabric):
    pool = mailfab.Pool(fabric.device, 4, 1)
    block = pool.acquire(1)
    return lambda **limit: (pool.acquire(1, **limit), block)


def unread_tensor(fabric):
    fabric.send(0, fabric.device.zeros(1))
    return fabric.flush


def region_in_use(fabric):
    region = mailfab.Region(fabric, memory := fabric.device.zeros(1))
    fabric.send(0, memory)
    return region.close


def missing_signal(fabric):
    rounds = mailfab.Rounds(fabric, {0: 1}, focus=1, live=True)
    rounds.close_round(signals=1)
    return rounds.decide


def unread_tile(fabric):
    rounds = mailfab.Rounds(fabric, {0: 1}, focus=1, live=True)
    rounds.signal(0, [1])
    rounds.close_round()
    rounds.decide()
    rounds.hand_over([fabric.device.zeros(1)])
    return rounds.settle


WITH_TIMEOUT = {
    "pop": lambda fabric: fabric.focus.pop,
    "pop_bulk": lambda fabric: lambda **limit: fabric.focus.pop_bulk(2, **limit),
    "pop_record": lambda fabric: mailfab.Subscription(fabric.inbox).pop,
    "push": full_focus,
    "push_record": full_records,
    "send": no_credit,
    "acquire": empty_pool,
}
WAITS = WITH_TIMEOUT | {
    "flush": unread_tensor,
    "unregister": region_in_use,
    "decide": missing_signal,
    "settle": unread_tile,
}


@pytest.fixture
def fabric():
    opened = mailfab.Fabric(backend=BACKEND, timeout=DEADLINE_S, focus_capacity=1)
    yield opened
    with contextlib.suppress(mailfab.StateError):  # an interrupted flush has stopped it
        opened.close()
    assert opened.closed


@contextlib.contextmanager
def soon(action):
    """The action comes only once the wait lets go of the GIL, however late the wait begins."""
    entered, interval = threading.Event(), sys.getswitchinterval()

    def act():
        entered.wait()
        time.sleep(0.05)
        action()

    actor = threading.Thread(target=act)
    start = time.monotonic()
    sys.setswitchinterval(DEADLINE_S)  # so that no thread is made to give the GIL up
    try:
        actor.start()
        entered.set()
        yield
        actor.join()
    finally:
        sys.setswitchinterval(interval)
    assert time.monotonic() - start < DEADLINE_S / 2


def press_ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)


@pytest.fixture(autouse=True)
def usual_handler():
    """A shell makes background jobs ignore the signal."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("name", WAITS)
def test_ctrl_c_ends_the_wait(fabric, name):
    wait = WAITS[name](fabric)
    with soon(press_ctrl_c), pytest.raises(KeyboardInterrupt):
        wait()


@pytest.mark.parametrize("name", WAITS)
def test_a_close_by_another_thread_ends_the_wait(fabric, name):
    def close():
        with contextlib.suppress(mailfab.StateError):
            fabric.close()

    wait = WAITS[name](fabric)
    with soon(close), pytest.raises(mailfab.ClosedError):
        wait()
    assert fabric.closed


@pytest.mark.parametrize("name", WITH_TIMEOUT)
def test_a_timeout_leaves_the_fabric_running(fabric, name):
    with pytest.raises(TimeoutError, match=r"timed out after 0\.02 s waiting for"):
        WITH_TIMEOUT[name](fabric)(timeout=0.02)
    fabric.agree()


def test_a_bulk_call_that_times_out_says_what_it_did(device, focus):
    with pytest.raises(mailfab.DeadlineError) as pushing:
        focus.push_bulk([device.zeros(1)] * 10, tag=range(10), timeout=0)
    with pytest.raises(mailfab.DeadlineError, match="8 of 9 came") as popping:
        focus.pop_bulk(9, least=9, timeout=0)
    assert pushing.value.partial == 8
    assert [lease.tag for lease in popping.value.partial] == list(range(8))


def test_a_wait_without_end_gets_its_tensor(device, focus):
    with soon(lambda: focus.push(device.zeros(1), tag=4)):
        assert focus.pop(timeout=math.inf).tag == 4


def test_another_thread_works_while_one_flushes(fabric):
    flush = unread_tensor(fabric)
    with soon(lambda: fabric.focus.pop().release()):
        flush()
    assert fabric.focus.stats().released == 1


def test_an_abort_by_another_thread_ends_a_flush(fabric):
    flush = unread_tensor(fabric)
    with soon(lambda: fabric.abort("enough")), pytest.raises(mailfab.Error):
        flush()


def test_a_signal_handler_cannot_close_what_is_waiting(fabric):
    flush = unread_tensor(fabric)
    signal.signal(signal.SIGINT, lambda *_: fabric.close())
    with soon(press_ctrl_c), pytest.raises(mailfab.StateError, match=r"within a call|signal handler"):
        flush()


def test_a_lease_that_is_dropped_during_a_wait_ends_after_it(fabric):
    def drop(*_):
        held.clear()
        raise KeyboardInterrupt

    focus = mailfab.FocusMailbox(fabric.device)
    focus.push(fabric.device.zeros(1))
    held = [focus.pop()]
    flush = unread_tensor(fabric)
    signal.signal(signal.SIGINT, drop)
    with soon(press_ctrl_c), pytest.raises(KeyboardInterrupt):
        flush()
    assert focus.stats().released == 1


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["finish", "record", "close"])
def test_ctrl_c_ends_a_wait_for_the_gpu(device, focus, torch, name):
    records, stream = mailfab.PeripheralMailbox(device), torch.cuda.Stream()
    records.push(b"a")
    tile = device.zeros(1)
    with torch.cuda.stream(stream):
        torch.cuda._sleep(1_500_000_000)
        focus.push(tile)
        with soon(press_ctrl_c), pytest.raises(KeyboardInterrupt):
            {"finish": device.finish, "record": lambda: records.push(b"b"), "close": focus.close}[name]()
    assert not stream.query() and not focus.closed
    stream.synchronize()
