"""Ranks 1 and 2 send to rank 0."""

import random
import time

import mailfab
import numpy
import pytest
from kit import BACKEND, download, upload


def message_of(fabric, number):
    count = random.Random(100 * fabric.rank + number).randrange(8)
    tensors = [upload(fabric.device, numpy.int32([fabric.rank, number, part] * 500)) for part in range(count)]
    return {"number": number, "count": count, "tensors": tensors, "note": bytes([number]) * 1500 * number}


def check(fabric, lease, number):
    message = lease.unpack()
    assert (message["number"], message["note"]) == (number, bytes([number]) * 1500 * number)
    got = [download(fabric.device, tensor).tolist() for tensor in message["tensors"]]
    assert got == [[lease.origin, number, part] * 500 for part in range(message["count"])]


@pytest.mark.parametrize("transport", ["auto", "mpi"])
def test_interleaved_messages_as_large_as_the_mailbox_come_whole_and_in_order(transport):
    with mailfab.Fabric(backend=BACKEND, transport=transport, focus_capacity=8) as fabric:
        counts = {1: 0, 2: 0}
        for number in range(60 if fabric.rank else 0):
            fabric.send(0, message_of(fabric, number))
        for _ in range(0 if fabric.rank else 120):
            with fabric.focus.pop() as lease:
                check(fabric, lease, counts[lease.origin])
                counts[lease.origin] += 1
        assert fabric.rank or counts == {1: 60, 2: 60}


def test_a_pop_by_sender_passes_the_sender_that_has_filled_the_mailbox():
    with mailfab.Fabric(backend=BACKEND, focus_capacity=8) as fabric:
        for number in range(8 if fabric.rank == 1 else 0):
            fabric.send(0, [number])
        while fabric.rank == 0 and fabric.focus.stats().depth < 8:
            fabric.progress()
        fabric.agree()
        for number in range(20 if fabric.rank == 2 else 0):
            fabric.send(0, [number])
        if fabric.rank == 0:
            assert [fabric.recv(origin=2) for _ in range(20)] == [[number] for number in range(20)]
            assert [fabric.recv() for _ in range(8)] == [[number] for number in range(8)]


@pytest.mark.parametrize("form", [lambda tensor: tensor, lambda tensor: [tensor]], ids=["tensor", "message"])
def test_a_sender_that_never_waits_hears_of_its_tensors_ends(form):
    with mailfab.Fabric(backend=BACKEND, focus_capacity=1024) as fabric:
        ends, memory = [], fabric.device.zeros(64)
        for _ in range(200 if fabric.rank else 0):  # too few to fill its room
            fabric.send(0, form(memory), on_end=lambda *end: ends.append(end))
            if ends:
                break
            time.sleep(0.05)
        if fabric.rank:
            assert ends
            fabric.send(0, ["last"], tag=1)
        senders = 0 if fabric.rank else 2
        while senders:
            with fabric.focus.pop() as lease:
                senders -= lease.tag
