"""What the ranks agree on in a round, and where a tile lies."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from . import _native
from ._errors import ArgumentError
from ._native import Lease
from ._producers import Reconfiguration


class Choice(NamedTuple):
    """A chosen tile. `rank` is its worker, or None if it was demoted because no rank had a free slot."""

    producer: int
    tile: int
    score: float
    home: int
    rank: int | None
    reason: Literal["score", "pin", "floor", "revisit", "explore", "hold"]
    label: int


@dataclass(frozen=True)
class Decision:
    """`choices` is the same on every rank, best first, and `flags` is the OR of those that closed the round.

    This rank hands `outgoing` over, and works on `incoming`. `reconfiguration` is the verdict on a proposal.
    """

    round: int
    flags: int
    choices: tuple[Choice, ...]
    outgoing: tuple[Choice, ...]
    incoming: tuple[Choice, ...]
    reconfiguration: Reconfiguration | None = None


class Place(NamedTuple):
    """A rectangle of one of a camera's frames. `source` is the camera's producer id."""

    source: int
    frame: int
    x: int
    y: int
    width: int
    height: int

    @classmethod
    def of(cls, tile: Lease | Choice, size: tuple[int, int] | None = None) -> Self:
        """Where a tile that a Vision labelled lies, on any rank. A choice needs its (width, height)."""
        if size is None:
            if isinstance(tile, Choice) or len(tile.shape) < 2:
                raise ArgumentError("this tile does not show its size; give it as (width, height)")
            size = tile.shape[-1], tile.shape[-2]
        return cls(tile.producer, *_native.vision_read_label(tile.label), *size)
