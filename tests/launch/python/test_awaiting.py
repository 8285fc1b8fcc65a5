"""Pops that asyncio awaits, on one rank."""

import asyncio
import math
import os
import random
import threading

import mailfab
import pytest


async def start(pop):
    """Returns the task once it waits."""
    task = asyncio.create_task(pop)
    await asyncio.sleep(0)
    assert not task.done()
    return task


@pytest.fixture
def no_timer(monkeypatch):
    monkeypatch.setattr(mailfab._awaiting, "_WATCHED_SLEEP_S", 3600)


def test_a_task_sleeps_until_a_thread_pushes_its_tag(device, focus, monkeypatch, no_timer):
    pops = []
    focus_pop = mailfab._native.focus_pop
    monkeypatch.setattr(mailfab._native, "focus_pop", lambda *given: pops.append(1) or focus_pop(*given))

    async def main():
        task = await start(focus.pop_async(tag=2, timeout=math.inf))
        focus.push(device.zeros(1), tag=1)
        for _ in range(100):
            await asyncio.sleep(0)
        assert len(pops) == 2
        await asyncio.to_thread(focus.push, device.zeros(1), tag=2)
        return (await asyncio.wait_for(task, 60)).tag

    assert asyncio.run(main()) == 2 and len(pops) == 3


def test_cancellations_lose_no_item_and_leak_no_descriptor(device, focus):
    generator = random.Random(16)

    async def main():
        seen, cancelled = [], 0
        descriptors = len(os.listdir("/proc/self/fd"))
        for number in range(200):
            task = await start(focus.pop_async())
            focus.push(device.zeros(1), tag=number)
            for _ in range(generator.randrange(6)):
                await asyncio.sleep(0)
            cancelled += task.cancel()
            await asyncio.wait([task])
            with focus.pop(timeout=0) if task.cancelled() else task.result() as lease:
                seen.append(lease.tag)
        assert len(os.listdir("/proc/self/fd")) == descriptors
        return seen, cancelled

    seen, cancelled = asyncio.run(main())
    assert seen == list(range(200)) and 0 < cancelled < 200


def test_tasks_that_await_one_mailbox_get_one_item_each(device, focus, no_timer):
    async def main():
        tasks = [await start(focus.pop_async(timeout=math.inf)) for _ in range(5)]
        for tag in range(5):
            focus.push(device.zeros(1), tag=tag)
            await asyncio.sleep(0)
        return await asyncio.wait_for(asyncio.gather(*tasks), 60)

    assert sorted(lease.tag for lease in asyncio.run(main())) == list(range(5))


def test_a_timeout_a_close_and_an_abort_end_the_wait(focus):
    async def ended_by(mailbox, act):
        task = await start(mailbox.pop_async(timeout=math.inf))
        act()
        await asyncio.wait_for(task, 60)

    with pytest.raises(mailfab.DeadlineError, match="a tensor"):
        asyncio.run(focus.pop_async(timeout=0.01))
    with pytest.raises(mailfab.ClosedError):
        asyncio.run(ended_by(focus, focus.close))
    with pytest.raises(mailfab.PeerError, match="enough"), mailfab.Fabric() as fabric:
        asyncio.run(ended_by(fabric.focus, lambda: fabric.abort("enough")))


def test_a_lone_task_hears_that_other_tags_fill_the_mailbox(device, focus, monkeypatch):
    monkeypatch.setattr(threading, "active_count", lambda: 1)
    focus.push_bulk([device.zeros(1)] * 8)
    with pytest.raises(mailfab.StateError, match="other items fill"):
        asyncio.run(focus.pop_async(tag=1, timeout=10))


def test_views_that_another_task_drops_go_back_meanwhile(fabric):
    async def main():
        fabric.send(0, [fabric.device.zeros(1)], on_end=lambda *_: fabric.send(0, ["returned"]))
        capsule = (await fabric.recv_async())[0].__dlpack__()
        task = await start(fabric.recv_async())
        del capsule
        return await task

    assert asyncio.run(main()) == ["returned"]


def test_a_record_of_any_mailbox_can_be_awaited(device):
    mailbox = mailfab.PeripheralMailbox(device, 16)
    reader = mailfab.Subscription(mailbox)

    async def main():
        task = await start(reader.pop_async())
        mailbox.push(b"hello")
        return await task

    assert asyncio.run(main()).rstrip(b"\0") == b"hello"
