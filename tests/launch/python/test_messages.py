"""Messages, on any number of ranks. Each rank sends to the next."""

import asyncio
import collections
import enum
import gc
import math
import random
import re
import weakref

import mailfab
import numpy
import pytest
from kit import BACKEND, download, native, to_numpy, upload


def neighbours(fabric):
    return (fabric.rank + 1) % fabric.ranks, (fabric.rank - 1) % fabric.ranks


def exchange(fabric, message, *framework):
    fabric.send(neighbours(fabric)[0], message)
    return fabric.recv(*framework)


@pytest.fixture(params=["as it is", "through the host"])
def either_way(request, fabric):
    """On the CPU backend too, the second sends host tensors as a GPU rank does."""
    if request.param == "through the host":
        fabric._through_host = dict.fromkeys(range(fabric.ranks), True)
    return fabric


def test_a_batch_comes_back_as_it_was_sent(either_way, torch):
    fabric = either_way
    _, before = neighbours(fabric)
    images = native(torch, numpy.full((2, 3, 4), fabric.rank, numpy.float32))
    sent = {"images": images, "labels": torch.arange(5), "boxes": [numpy.eye(2)], "step": (fabric.rank, "é")}
    got = exchange(fabric, sent)
    assert list(got) == list(sent) and got["step"] == (before, "é")
    assert torch.equal(got["images"], torch.full_like(images, before))
    assert got["labels"].device.type == "cpu" and torch.equal(got["labels"], torch.arange(5))
    assert type(got["boxes"][0]) is numpy.ndarray and got["boxes"][0].tolist() == [[1, 0], [0, 1]]


def test_any_frameworks_tensors_come_in_the_one_that_is_named(fabric, framework, other_framework):
    values = numpy.arange(6, dtype=numpy.float32)
    (as_sent,) = exchange(fabric, [native(framework, values)])
    (named,) = exchange(fabric, [native(framework, values)], other_framework)
    assert type(as_sent) is type(native(framework, values))
    assert type(named) is type(native(other_framework, values))
    assert to_numpy(as_sent).tolist() == to_numpy(named).tolist() == values.tolist()


def test_any_shape_stride_and_dtype_arrives(either_way, torch):
    grid = numpy.arange(60, dtype=numpy.int16).reshape(3, 4, 5)
    arrays = [grid.T, grid[::-1, 1::2], grid[:, :0], numpy.array(2.5), numpy.broadcast_to(grid, (2, 3, 4, 5))]
    arrays += [numpy.array([True, False, True]), numpy.array([1 + 2j])]
    tensors = [torch.tensor(3), torch.empty(0, 4), torch.ones(3, dtype=torch.bfloat16), torch.eye(3)[:, 1]]
    tensors += [torch.ones(2, requires_grad=True), *[tensor.to(BACKEND) for tensor in tensors]]
    got_arrays, got_tensors = exchange(either_way, (arrays, tensors))
    for got, sent in zip(got_arrays, arrays, strict=True):
        numpy.testing.assert_array_equal(got, sent, strict=True)
    for got, sent in zip(got_tensors, tensors, strict=True):
        assert (got.dtype, got.device) == (sent.dtype, sent.device) and torch.equal(got, sent)


def random_value(generator, depth):
    plain = [
        None,
        True,
        False,
        0,
        -1,
        2**200,
        0.1,
        -0.0,
        math.inf,
        1j,
        "",
        '\0\n"\\é\U0001f600',
        "\ud83d\ude00",
    ]
    plain += [b"", b"\0", generator.randbytes(generator.randrange(40)), "dict", "tensor"]
    kind = generator.choice([list, tuple, dict, None, None] if depth else [None])
    if kind is None:
        return generator.choice(plain)
    values = [random_value(generator, depth - 1) for _ in range(generator.randrange(5))]
    return (
        {generator.choice([*plain, (1, b"k")]): value for value in values} if kind is dict else kind(values)
    )


def test_plain_values_keep_their_types(fabric):
    generator = random.Random(16)
    for _ in range(300):
        sent = [random_value(generator, 4), math.nan]
        assert ascii(exchange(fabric, sent)) == ascii(sent)


def test_a_subclass_arrives_as_its_plain_kind(fabric):
    point = collections.namedtuple("point", "x y")(numpy.float32(0.5), numpy.int64(3))
    colour = enum.IntEnum("colour", "red")(1)
    sent = collections.OrderedDict(
        a=point, b=collections.UserDict(c=colour), d=[bytearray(b"e"), numpy.True_]
    )
    assert repr(exchange(fabric, sent)) == repr({"a": (0.5, 3), "b": {"c": 1}, "d": [b"e", True]})


def test_megabytes_of_host_data_arrive(either_way):
    data = random.Random(1).randbytes(3_000_001)
    got = exchange(either_way, {"bytes": data, "array": numpy.frombuffer(data, numpy.uint8)})
    assert got["bytes"] == data == got["array"].tobytes()


def test_messages_and_tensors_share_one_order(fabric):
    after, before = neighbours(fabric)
    for number in range(12):
        tensor = upload(fabric.device, numpy.int32([number]))
        fabric.send(after, tensor if number % 3 == 0 else [tensor] * (number % 3), tag=number, label=7)
    for number in range(12):
        with fabric.focus.pop() as lease:
            assert (lease.tag, lease.label, lease.origin) == (number, 7, before)
            tensors = lease.unpack() if lease.is_message else [lease]
            assert lease.is_message == (number % 3 > 0)
            assert [download(fabric.device, tensor)[0] for tensor in tensors] == [number] * (number % 3 or 1)


def test_the_sender_keeps_its_tensors_until_the_last_view_is_gone(fabric, torch):
    ends = []
    sent = [torch.ones(4, device=BACKEND), torch.zeros(4, device=BACKEND)]
    storages = [weakref.ref(tensor.untyped_storage()) for tensor in sent]
    fabric.send(neighbours(fabric)[0], sent, tag=3, on_end=lambda *end: ends.append(end))
    del sent
    kept = fabric.recv()[0][1:]
    fabric.agree()
    assert (
        fabric.focus.stats().leased == 1 and ends == [] and all(storage() is not None for storage in storages)
    )
    assert kept.tolist() == [1, 1, 1]
    fabric.agree()
    del kept
    fabric.flush()
    gc.collect()
    assert ends == [(3, "released", None)] and all(storage() is None for storage in storages)


def test_a_messages_views_outlive_the_fabric(torch):
    with mailfab.Fabric(backend=BACKEND) as fabric:
        got = exchange(fabric, [torch.full((4,), 7, device=BACKEND), numpy.ones(2)])
    del fabric
    gc.collect()
    assert got[0].tolist() == [7] * 4 and got[1].tolist() == [1, 1]


def test_a_lease_can_be_sent_on_and_released_at_once(fabric):
    after, _ = neighbours(fabric)
    ends = []
    block = mailfab.Pool(fabric.device, 64, 1).acquire(4, "int32")
    fabric.device.copy(block, numpy.int32([1, 2, 3, 4]))
    fabric.send(after, {"x": block}, on_end=lambda *end: ends.append(end))
    with fabric.focus.pop() as lease:
        fabric.send(after, lease, tag=1)
        lease.release(0.5)
    with fabric.focus.pop(tag=1) as lease:
        assert download(fabric.device, lease.unpack()["x"]).tolist() == [1, 2, 3, 4]
    fabric.flush()
    assert ends == [(0, "released", 0.5)]


def test_a_message_is_no_tensor_and_a_released_one_is_gone(fabric):
    fabric.send_bulk(fabric.rank, [fabric.device.zeros(1)])
    fabric.send(fabric.rank, [fabric.device.zeros(1)])
    batch = fabric.focus.pop_bulk(2, least=2)
    tensor, message = batch
    (part,) = message.unpack()
    for call in (message.__dlpack__, lambda: fabric.focus.push(message), tensor.unpack):
        with pytest.raises(TypeError, match="the lease is of"):
            call()
    with pytest.raises(TypeError, match="of a message"):
        batch.stack_into(fabric.device.zeros((2, 1)))
    batch.release()
    for call in (message.unpack, part.__dlpack__):
        with pytest.raises(mailfab.StateError, match="released"):
            call()


def endless():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    ("value", "kind", "cause"),
    [
        ({1, 2}, TypeError, r"cannot hold a set(?s:.*)\['bad'\]"),
        (print, TypeError, "cannot hold"),
        (numpy.array(["text"]), mailfab.ArgumentError, "dtype is not supported"),
        (endless(), mailfab.LimitError, "contains itself"),
        ([10**5000], mailfab.LimitError, "digits"),
    ],
    ids=["set", "function", "strings", "cycle", "integer"],
)
def test_what_cannot_be_sent_is_refused_and_leaves_nothing(fabric, value, kind, cause):
    with pytest.raises(kind, match=cause):
        fabric.send(neighbours(fabric)[0], {"good": fabric.device.zeros(1), "bad": value})
    assert exchange(fabric, ["next"]) == ["next"]


def test_the_most_tensors_pass_and_more_are_refused(fabric):
    tensors = [upload(fabric.device, numpy.int32([number])) for number in range(64)]
    with pytest.raises(mailfab.LimitError, match="64 tensors, and focus_capacity 64 allows 63"):
        fabric.send(neighbours(fabric)[0], tensors)
    got = exchange(fabric, tensors[:63])
    assert [download(fabric.device, tensor)[0] for tensor in got] == list(range(63))


def test_a_send_that_times_out_leaves_no_half_message(fabric):
    after, _ = neighbours(fabric)
    ends = []
    tensors = [fabric.device.zeros(1)] * 40
    fabric.send(after, tensors)
    assert not fabric.try_send(after, tensors, on_end=ends.append)
    with pytest.raises(TimeoutError, match=f"rank {after} to release tensors: ") as caught:
        fabric.send(after, tensors, timeout=0.01, on_end=ends.append)
    held_and_unsent = re.findall(r"(?<=holds )\d+|\d+(?= yet to leave)", str(caught.value))
    assert sum(map(int, held_and_unsent)) == 41
    fabric.agree()
    assert len(fabric.recv()) == 40
    assert exchange(fabric, ["next"]) == ["next"]
    fabric.flush()
    assert ends == [] and fabric.stats().tensors_sent == 42


def test_a_message_expires_or_is_closed_whole():
    ends = []
    with mailfab.Fabric(backend=BACKEND) as fabric:
        after, _ = neighbours(fabric)
        for ttl in (1, 0):
            fabric.send(
                after, [fabric.device.zeros(2)] * 3, tag=ttl, ttl=ttl, on_end=lambda *end: ends.append(end)
            )
        assert exchange_tagged(fabric, 2) == []
        fabric.focus.tick()
        stats = fabric.focus.stats()
        assert (stats.expired, stats.depth) == (1, 1)
    assert ends == [(1, "expired", None), (0, "closed", None)]


def exchange_tagged(fabric, tag):
    fabric.send(neighbours(fabric)[0], [], tag=tag)
    return fabric.recv(tag=tag)


def test_a_tensor_sent_alone_comes_as_a_view_or_a_lease(fabric, torch):
    assert exchange(fabric, torch.ones(2, device=BACKEND), torch).tolist() == [1, 1]
    assert type(exchange(fabric, torch.ones(2, device=BACKEND))) is mailfab.Lease


@pytest.mark.parametrize("progress", ["thread", "manual"])
def test_tasks_await_their_own_tags_and_records(monkeypatch, progress):
    monkeypatch.setenv("MAILFAB_PROGRESS", progress)

    async def converse(fabric, reader):
        after, _ = neighbours(fabric)
        readers = [asyncio.create_task(fabric.recv_async(tag=tag)) for tag in range(3)]
        record = asyncio.create_task(reader.pop_async())
        await asyncio.sleep(0)
        fabric.agree()
        for tag in (2, 0, 1):
            fabric.send(after, {"tag": tag}, tag=tag)
        fabric.send_records(after, b"r" * 128)
        return await asyncio.gather(*readers, record)

    with mailfab.Fabric(backend=BACKEND) as fabric:
        heard = asyncio.run(converse(fabric, mailfab.Subscription(fabric.inbox)))
    assert heard == [{"tag": 0}, {"tag": 1}, {"tag": 2}, b"r" * 128]


def test_the_descriptors_alone_wake_a_task(monkeypatch, fabric):
    monkeypatch.setattr(mailfab._awaiting, "_WATCHED_SLEEP_S", 3600)
    after, _ = neighbours(fabric)
    reader = mailfab.Subscription(fabric.inbox)

    async def hear(pop, send):
        task = asyncio.create_task(pop(timeout=math.inf))
        await asyncio.sleep(0)
        fabric.agree()
        send()
        return await asyncio.wait_for(task, 60)

    assert asyncio.run(hear(fabric.recv_async, lambda: fabric.send(after, [1]))) == [1]
    assert asyncio.run(hear(reader.pop_async, lambda: fabric.send_records(after, b"r" * 128))) == b"r" * 128


@pytest.mark.gpu
def test_a_gpu_tensor_follows_its_stream_and_a_host_tensor_is_copied_at_once(fabric, torch):
    on_host = torch.ones(4)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)
        fabric.send(neighbours(fabric)[0], [torch.full((4,), 5, device="cuda"), on_host])
    on_host.zero_()
    assert [tensor.tolist() for tensor in fabric.recv()] == [[5] * 4, [1] * 4]


@pytest.mark.parametrize("sides", [[5 << 20] * 2, [200_000] * 60])
def test_a_reader_holds_one_large_copied_message_while_it_takes_the_next(torch, sides):
    with mailfab.Fabric(backend=BACKEND, copy_tensors=True) as fabric:
        held = None
        for number in range(3):
            got = exchange(
                fabric, [torch.full((side,), number, dtype=torch.int32, device=BACKEND) for side in sides]
            )
            assert [(len(tensor), *map(int, tensor.aminmax())) for tensor in got] == [
                (side, number, number) for side in sides
            ]
            assert held is None or held[-1][-1] == number - 1
            held = got


def test_a_tag_is_found_behind_more_than_the_staging_space(torch):
    with mailfab.Fabric(backend=BACKEND, copy_tensors=True, staging_bytes=1 << 16) as fabric:
        for tag in range(8):
            fabric.send(neighbours(fabric)[0], [torch.full((10_000,), tag, device=BACKEND)], tag=tag)
        assert asyncio.run(fabric.recv_async(tag=7))[0][-1] == 7
        assert [fabric.recv(tag=tag)[0][-1] for tag in reversed(range(7))] == [6, 5, 4, 3, 2, 1, 0]
