"""Tensors on their way into a push, a send or a handover."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeAlias

from ._common import Wait, one_or_each
from ._frameworks import StreamLike, TensorLike

Outcome: TypeAlias = Literal["released", "expired", "dropped", "demoted", "closed", "lost"]
# Hears a tensor's tag, how it ended, and its reader's insight if there was any.
OnEnd: TypeAlias = Callable[[int, Outcome, float | None], object]
Ints: TypeAlias = int | Iterable[int]
Floats: TypeAlias = float | Iterable[float]
# (tensors, tag, label, score, producer, ttl, on_end, stream), as the extension takes it.
Offer: TypeAlias = tuple[Any, ...]

_FIELDS = ("tag", "label", "score", "producer", "ttl")
# Each try reads all of its tensors again, so a long list waits in parts.
_PART = 256


def offer_of(
    tensors: Iterable[TensorLike],
    fields: tuple[Ints, Ints, Floats, Ints, Ints],
    on_end: OnEnd | None,
    stream: StreamLike,
) -> Offer:
    listed = tuple(tensors)
    each = [one_or_each(name, value, len(listed)) for name, value in zip(_FIELDS, fields, strict=True)]
    return (listed, *each, on_end, stream)


def deliver_all(offer: Offer, deliver: Callable[[Offer], int], wait: Wait) -> None:
    def deliver_from(done: int) -> int:
        part = [value[done : done + _PART] if type(value) is tuple else value for value in offer[:-2]]
        return deliver((*part, *offer[-2:]))

    wait.until_all(len(offer[0]), deliver_from)
