"""No order of closing, dropping or threads leaves anything dangling."""

import ctypes
import gc
import random
import threading
import weakref

import mailfab
import numpy
import pytest
from kit import BACKEND, download, native, take, to_numpy, upload

SEVENS = numpy.full(1 << 18, 7, numpy.int32)


def test_calls_on_closed_objects_raise(device, focus):
    tile = device.zeros(4)
    records = mailfab.PeripheralMailbox(device)
    reader, writer = mailfab.Subscription(records), mailfab.Writer(records)
    pool, stream = mailfab.Pool(device, 64, 2), mailfab.Stream(device)
    vision = mailfab.Vision(device, [mailfab.Camera(0, 64, 64)])
    focus.push(tile)
    lease, block = focus.pop(), pool.acquire(4)
    device.close()
    device.close()
    assert all(part.closed for part in (device, focus, records, reader, writer, pool, vision))
    assert lease.released and block.released
    calls = [
        *(focus.pop, focus.stats, focus.tick, lambda: focus.push(tile), lease.release, lease.__dlpack__),
        *(records.stats, records.attach, lambda: records.push(b"a"), reader.pop, reader.stats, writer.flush),
        *(
            lambda: pool.acquire(1),
            lambda: pool.available,
            block.release,
            lambda: stream.address,
            vision.check,
        ),
        *(device.finish, lambda: device.zeros(1), lambda: mailfab.FocusMailbox(device)),
    ]
    for call in calls:
        with pytest.raises(mailfab.ClosedError, match="is closed"):
            call()


def test_a_fabrics_parts_close_only_with_it(fabric):
    for part in (fabric.device, fabric.focus, fabric.inbox):
        with pytest.raises(mailfab.StateError, match="part of the fabric"):
            part.close()


def test_a_lease_keeps_its_mailbox_and_device_open():
    def lend():
        device = mailfab.Device(BACKEND)
        focus = mailfab.FocusMailbox(device)
        focus.push(upload(device, SEVENS), on_end=lambda *end: ends.append(end))
        return focus.pop()

    ends = []
    lease = lend()
    gc.collect()
    assert lease.release(1)
    del lease
    assert ends == [(0, "released", 1)]


def test_a_dropped_lease_ends_with_its_last_view(device, focus):
    focus.push_bulk([device.zeros(4)] * 2)
    focus.pop()
    capsule = focus.pop().__dlpack__()
    assert focus.stats().leased == 1
    del capsule
    assert focus.stats().leased == 0


def test_a_lease_dropped_by_a_thread_that_ends_tells_its_owner(device, focus):
    ends = []
    focus.push(device.zeros(4), on_end=lambda *end: ends.append(end))
    device.finish()
    worker = threading.Thread(target=focus.pop)
    worker.start()
    worker.join()
    focus.close()
    assert ends == [(0, "released", None)]


def test_a_dropped_block_ends_with_its_last_view(device):
    pool = mailfab.Pool(device, 64, 1)
    capsule = pool.acquire(4).__dlpack__()
    assert pool.try_acquire(4) is None
    del capsule
    assert pool.try_acquire(4) is not None


@pytest.mark.parametrize("way", ["push", "send", "pool", "zeros"])
def test_a_view_outlives_everything(framework, way):
    with mailfab.Fabric(backend=BACKEND) as fabric:
        if way in ("push", "send"):
            tensor = native(framework, SEVENS)
            fabric.focus.push(tensor) if way == "push" else fabric.send(0, tensor)
            tensor = fabric.focus.pop()
        else:
            source = (
                mailfab.Pool(fabric.device, SEVENS.nbytes, 1).acquire
                if way == "pool"
                else fabric.device.zeros
            )
            fabric.device.copy(tensor := source(SEVENS.shape, "int32"), SEVENS)
        view = tensor.to(framework)
    del fabric, tensor
    gc.collect()
    litter = [native(framework, SEVENS * 0) for _ in range(4)]
    assert (to_numpy(view) == 7).all(), litter


def test_a_pool_that_is_dropped_while_held_closes_with_its_device(device, focus):
    with mailfab.Pool(device, SEVENS.nbytes, 1).acquire(SEVENS.shape, "int32") as block:
        device.copy(block, SEVENS)
        focus.push(block)
    del block
    gc.collect()
    assert (download(device, focus.pop()) == 7).all()


def call_on_c_thread(function, argument):
    libc = ctypes.CDLL(None)
    thread = ctypes.c_ulong()
    assert libc.pthread_create(ctypes.byref(thread), None, ctypes.c_void_p(function), argument) == 0
    assert libc.pthread_join(thread, None) == 0


@pytest.mark.parametrize("when", ["while it is leased", "after the release", "after the close"])
def test_a_deleter_runs_on_a_c_thread_without_the_gil(device, focus, framework, when):
    tensor = native(framework, SEVENS)
    focus.push(tensor)
    alive = weakref.ref(tensor) if isinstance(tensor, numpy.ndarray) else None
    lease = focus.pop()
    managed = take(lease)
    if when != "while it is leased":
        lease.release() if when == "after the release" else device.close()
    del tensor, lease
    assert alive is None or alive() is not None
    call_on_c_thread(managed.deleter, ctypes.byref(managed))
    assert device.closed or focus.stats().leased == 0
    assert alive is None or alive() is None


def test_a_callback_may_close_the_device(device, focus):
    focus.push_bulk([device.zeros(4)] * 3, on_end=lambda *end: device.close())
    device.finish()
    first, second = focus.pop_bulk(2)
    first.release()
    if not device.closed:
        focus.progress()
    assert device.closed and second.released


def test_a_producer_that_closes_the_mailbox_in_mid_push_gets_an_error(device, focus):
    class Meddler:
        tensor = device.zeros(4)
        __dlpack_device__ = tensor.__dlpack_device__

        def __dlpack__(self, **request):
            focus.close()
            return self.tensor.__dlpack__(**request)

    with pytest.raises(mailfab.ClosedError):
        focus.push_bulk([Meddler.tensor, Meddler()])


@pytest.mark.parametrize("seed", range(4))
def test_threads_race_a_close_and_each_tensor_ends_once(seed):
    fabric = mailfab.Fabric(backend=BACKEND, focus_capacity=8)
    pool, reader = mailfab.Pool(fabric.device, 256, 4), mailfab.Subscription(fabric.inbox)
    taken, ended, busy = [], [], threading.Event()

    def send(tag):
        with pool.acquire(8) as block:
            if fabric.try_send(0, block, tag=tag, on_end=lambda tag, *_: ended.append(tag)):
                taken.append(tag)

    def work(first):
        steps = [
            send,
            lambda _: fabric.inbox.try_push(b"a"),
            lambda _: reader.try_pop(),
            lambda _: fabric.progress(),
        ]
        steps += [
            lambda _: mailfab.FocusMailbox(fabric.device, 1),
            lambda _: fabric.focus.try_pop_bulk(4).release(),
        ]
        choose = random.Random(seed * 10 + first).choice
        with pytest.raises(mailfab.ClosedError):
            for tag in range(first, 1 << 40, 4):
                choose(steps if first else steps[-1:])(tag)
                if len(ended) > 20 * (seed + 1):
                    busy.set()

    threads = [threading.Thread(target=work, args=(first,)) for first in range(4)]
    for thread in threads:
        thread.start()
    was_busy = busy.wait(30)
    fabric.close()
    for thread in threads:
        thread.join()
    assert was_busy and sorted(ended) == sorted(taken)


@pytest.mark.cpu
def test_a_long_chain_of_views_ends_without_recursion(focus):
    view = numpy.ones(4)
    first = weakref.ref(view)
    for _ in range(100_000):
        focus.push(view)
        with focus.pop() as lease:
            view = lease.to(numpy)
    focus.progress()
    assert first() is not None
    del view
    focus.progress()  # an old NumPy's views come as buffers, which the next call lets go of
    assert first() is None
