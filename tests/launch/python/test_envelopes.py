"""What arrives in a message is checked, and names nothing that could be run."""

import json
import pickle
import random
import sys

import mailfab
import numpy
import pytest
from mailfab import _message, _native


def receive(fabric, envelope, tensors=0):
    offer = ((fabric.device.zeros(2),) * tensors, 0, 0, 0.0, 0, 0, None, None)
    assert _native.message_send(fabric.device._handle, 0, offer, envelope)
    with fabric.focus.pop() as lease:
        return lease.unpack()


def described(value, data=b""):
    return data + b"\0" + json.dumps(value).encode()


MALFORMED = {
    "empty": b"",
    "no separator": b"[]",
    "a pickle": pickle.dumps([1]),
    "no UTF-8": b'\0["\xff"]',
    "cut short": b"\0[1,",
    "text behind": b"\0[][]",
    "deep": b"\0" + b"[" * 100_000,
    "unknown kind": described({"eval": "1"}),
    "two kinds": described({"tuple": [], "dict": []}),
    "a key alone": described({"dict": [1]}),
    "a list as a key": described({"dict": [[], 1]}),
    "a missing tensor": described([{"tensor": ""}]),
    "unused data": described([], bytes(16)),
    "long bytes": described([{"bytes": 17}], bytes(16)),
    "negative bytes": described([{"bytes": -1}]),
    "a long tensor": described([{"host": ["numpy", "int8", [17]]}], bytes(16)),
    "a vast tensor": described([{"host": ["numpy", "int64", [2**61, 8]]}], bytes(16)),
    "a negative side": described([{"host": ["numpy", "int8", [-1]]}], bytes(16)),
    "nine dimensions": described([{"host": ["numpy", "int8", [1] * 9]}], bytes(16)),
    "a dtype of objects": described([{"host": ["numpy", "object", [1]]}], bytes(16)),
    "a module of its choice": described([{"host": ["colorsys", "int8", [1]]}], bytes(16)),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_message_is_an_error_and_the_next_is_read(fabric, monkeypatch, name):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    with pytest.raises(mailfab.PeerError, match="rank 0 sent a message that is malformed"):
        receive(fabric, MALFORMED[name])
    assert "colorsys" not in sys.modules
    assert receive(fabric, described([{"bytes": 2}], b"ok".ljust(16))) == [b"ok"]


def test_a_tensor_that_nothing_names_is_an_error(fabric):
    with pytest.raises(mailfab.PeerError, match="differ"):
        receive(fabric, described([]), tensors=1)


def test_a_frameworks_refusal_is_its_own_and_loses_nothing(fabric):
    fabric.send(0, [fabric.device.zeros(2, "bfloat16")])
    with fabric.focus.pop() as lease:
        with pytest.raises(TypeError, match="has no from_dlpack"):
            lease.to(json)
        assert lease.unpack()[0].dtype == "bfloat16"


def test_mutated_envelopes_are_read_or_refused(fabric):
    message = {"a": (1, 2.5, b"bytes", 1j), 3: [numpy.eye(2), None, {"b": "text"}]}
    seed = _message.Packed(message, fabric.device, None, through_host=True).envelope
    generator = random.Random(16)
    outcomes = {"read": 0, "refused": 0}
    for _ in range(3000):
        envelope = bytearray(seed)
        for _ in range(generator.randint(1, 3)):
            at, source = generator.randrange(len(envelope)), generator.randrange(len(seed))
            envelope[at : at + generator.randrange(4)] = seed[source : source + generator.randrange(4)]
        try:
            receive(fabric, bytes(envelope))
            outcomes["read"] += 1
        except mailfab.PeerError:
            outcomes["refused"] += 1
    assert min(outcomes.values()) > 100
