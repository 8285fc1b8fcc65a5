"""The peripheral mailbox."""

import threading

import mailfab
import numpy
import pytest
from kit import BACKEND, download, native, upload

RECORDS = numpy.arange(40 * 32, dtype=numpy.int32).reshape(40, 32)


@pytest.fixture
def mailbox(device):
    return mailfab.PeripheralMailbox(device, 16)


@pytest.fixture
def reader(mailbox):
    return mailfab.Subscription(mailbox)


def test_every_subscription_sees_each_payload_padded(device):
    mailbox = mailfab.PeripheralMailbox(device, 2, record_bytes=256)
    readers = [mailfab.Subscription(mailbox) for _ in range(2)]
    assert [mailbox.try_push(payload) for payload in (b"a", bytearray(b"bc"), b"d")] == [True, True, False]
    for reader in readers:
        assert [reader.try_pop() for _ in range(3)] == [b"a".ljust(256, b"\0"), b"bc".ljust(256, b"\0"), None]
    stats = mailbox.stats()
    assert (stats.pushed, stats.refused, stats.subscriptions, stats.depth) == (2, 1, 2, 0)


def test_any_framework_pushes_rows_from_the_device(device, mailbox, reader, framework):
    assert mailbox.try_push_bulk(native(framework, RECORDS)) == 16
    out = device.zeros((20, 32), "int32")
    assert reader.try_pop_bulk(out) == 16
    numpy.testing.assert_array_equal(download(device, out)[:16], RECORDS[:16])


def test_structs_are_payloads(mailbox, reader):
    fields = {"names": ["id", "score"], "formats": ["u8", "f4"]}
    sent = numpy.array([(1, 0.5), (2, 0.25)], fields)
    mailbox.push_bulk(sent)
    out = numpy.zeros(4, fields | {"offsets": [0, 8], "itemsize": 128})
    assert reader.pop_bulk(out) == 2
    assert out[:2].tolist() == sent.tolist()


def test_a_bulk_push_waits_for_its_reader(mailbox, reader):
    pusher = threading.Thread(target=mailbox.push_bulk, args=(RECORDS.tobytes(),))
    pusher.start()
    out = numpy.zeros_like(RECORDS)
    done = 0
    while done < len(out):
        done += reader.pop_bulk(out[done:])
    pusher.join()
    numpy.testing.assert_array_equal(out, RECORDS)


def test_a_lossy_subscription_counts_what_it_missed(mailbox):
    reader = mailfab.Subscription(mailbox, lossy=True)
    mailbox.push_bulk(RECORDS)
    assert reader.pop() == RECORDS[24].tobytes()
    assert reader.stats() == mailfab.SubscriptionStats(popped=1, missed=24, depth=15)


def test_a_dropped_subscription_holds_nobody_back(mailbox):
    mailfab.Subscription(mailbox)
    mailbox.push_bulk(RECORDS, timeout=1)
    assert mailbox.stats().subscriptions == 0


def test_a_writer_gathers_records_until_its_flush(device, mailbox, reader):
    with mailfab.Writer(mailbox, 2) as writer:
        assert [writer.try_push(bytes([i])) for i in (1, 2, 3)] == [True, True, False]
        assert (writer.pending, reader.try_pop()) == (2, None)
        writer.flush()
        assert [reader.pop()[0] for _ in range(2)] == [1, 2]
        assert writer.pending == 0


def test_counts_can_arrive_in_stream_order(device, mailbox, reader):
    records, out = upload(device, RECORDS), device.zeros((5, 32), "int32")
    pushed, popped = device.zeros((), "int64"), device.zeros(1, "uint64")
    mailbox.enqueue_push(records, pushed)
    reader.enqueue_pop(out, popped)
    assert (download(device, pushed), download(device, popped)) == (16, 5)
    numpy.testing.assert_array_equal(download(device, out), RECORDS[:5])


def test_bad_buffers_name_their_cause(device, mailbox, reader):
    calls = {
        "1 to 128 bytes": lambda: mailbox.push(bytes(129)),
        "not whole records": lambda: mailbox.push_bulk(bytes(200)),
        "must be dense": lambda: mailbox.push_bulk(RECORDS[:, ::2]),
        "read-only": lambda: reader.pop_bulk(bytes(128)),
        "one int64": lambda: mailbox.enqueue_push(RECORDS, device.zeros(1, "int32")),
        "dtype": lambda: mailbox.push_bulk(numpy.zeros((1, 16), object)),
        "128": lambda: mailfab.PeripheralMailbox(device, record_bytes=64),
    }
    for cause, call in calls.items():
        with pytest.raises(mailfab.ArgumentError, match=cause):
            call()
    assert mailbox.stats().pushed == 0


def test_a_kernel_gets_the_view_of_each_side(mailbox, reader):
    fields = [("layout", "u4"), ("side", "u2"), ("flags", "u2"), ("record_bytes", "u4"), ("capacity", "u4")]
    push, pop = (numpy.frombuffer(side.attach(), fields, 1)[0] for side in (mailbox, reader))
    assert (push["side"], push["record_bytes"], push["capacity"]) == (0, 128, 16)
    assert pop["side"] > 0


@pytest.mark.gpu
def test_a_captured_push_and_pop_follow_their_input(mailbox, reader, torch):
    records, out = torch.zeros(2, 4, 32, dtype=torch.int32, device=BACKEND)
    counts = torch.zeros(2, dtype=torch.int64, device=BACKEND)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        mailbox.enqueue_push(records, counts[0])
        reader.enqueue_pop(out, counts[1])
    for value in range(1, 20):
        records.fill_(value)
        graph.replay()
        assert (out == value).all() and counts.tolist() == [4, 4]


def test_structs_that_hold_objects_are_not_records(device):
    mailbox = mailfab.PeripheralMailbox(device, 4)
    reader = mailfab.Subscription(mailbox)
    mailbox.push(b"a")
    with pytest.raises(mailfab.ArgumentError, match="dtype"):
        reader.pop_bulk(numpy.zeros(1, [("name", object), ("rest", "u8", 15)]))
    assert reader.pop_bulk(numpy.zeros(1, [("O", "u8"), ("rest", "u8", 15)])) == 1
