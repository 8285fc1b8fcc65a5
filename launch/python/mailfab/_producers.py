"""The producers of the rounds, and proposals to change them."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ._errors import ArgumentError, Error, error_for

_EXEMPT = 2**32 - 1
_Kind = Literal["add", "remove", "update"]
_KINDS: tuple[_Kind, ...] = ("add", "remove", "update")  # mfab_change_kind_t


class Terms(NamedTuple):
    """A producer's own `cap` and `floor`: None is the job's, and 0 is none.

    `trust` is above 0 and up to 1, and `dull` counts only with it. None leaves a producer what it has earned.
    """

    cap: int | None = None
    floor: int | None = None
    trust: float | None = None
    dull: float = 0.0


class Producer(NamedTuple):
    """In a proposal, a `home` of None is the rank that proposes."""

    tiles: int
    home: int | None = None
    terms: Terms = Terms()


class Change(NamedTuple):
    """One change in a proposal, to the producer that has this `id`."""

    kind: _Kind
    id: int
    producer: Producer | None  # None for a removal


@dataclass(frozen=True)
class Reconfiguration:
    """The verdict on a proposal, the same on every rank. Its changes hold from `round`.

    If it was refused, `round` is None and `error` says why. `version` counts the proposals accepted so far.
    """

    proposer: int
    round: int | None
    error: Error | None
    version: int
    changes: tuple[Change, ...]
    note: bytes


def fields_of_terms(terms: Terms) -> dict[str, Any]:
    if terms.trust == 0:
        raise ArgumentError("a trust must be above 0; None leaves it as it is")
    limits = {"cap": terms.cap, "floor": terms.floor}
    return terms._asdict() | {name: _EXEMPT for name, limit in limits.items() if limit == 0}


def fields_of_change(kind: _Kind, id: int, producer: Producer | int, rank: int) -> dict[str, Any]:
    tiles, home, terms = producer if isinstance(producer, Producer) else Producer(producer)
    fields = {"kind": _KINDS.index(kind), "id": id, "tiles": tiles, "home": rank if home is None else home}
    return fields | fields_of_terms(terms)


def read_producer(fields: dict[str, Any]) -> Producer:
    cap, floor = (0 if fields[name] == _EXEMPT else fields[name] or None for name in ("cap", "floor"))
    return Producer(
        fields["tiles"], fields["home"], Terms(cap, floor, fields["trust"] or None, fields["dull"])
    )


def _read_change(fields: dict[str, Any]) -> Change:
    kind = _KINDS[fields["kind"]]
    return Change(kind, fields["id"], None if kind == "remove" else read_producer(fields))


def read_verdict(fields: dict[str, Any], changes: list[dict[str, Any]], note: bytes) -> Reconfiguration:
    error = error_for(fields["status"], fields["refusal"]) if fields["status"] else None
    round = None if error else fields["round"]
    return Reconfiguration(
        fields["proposer"], round, error, fields["version"], tuple(map(_read_change, changes)), note
    )
