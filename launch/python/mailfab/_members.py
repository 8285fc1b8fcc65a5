"""Where a rank stands in its job, and how that changes."""

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from . import _native

MemberState: TypeAlias = Literal["absent", "guest", "waiting", "admitted"]
MemberEvent: TypeAlias = Literal["died", "evicted", "leaving", "left", "joined", "waiting", "admitted"]


@dataclass(frozen=True)
class Member:
    """`silent` is the seconds since its last sign of life. `last_loss` is None until it has been lost."""

    state: MemberState
    leaving: bool
    losses: int
    last_loss: MemberEvent | None
    silent: float


@dataclass(frozen=True)
class MemberChange:
    """Ranks in one epoch have the same ranks present."""

    kind: MemberEvent
    rank: int
    epoch: int


def read_member(fabric: object, rank: int) -> Member:
    state, leaving, losses, last_loss, silent = _native.fabric_member(fabric, rank)
    cause = get_args(MemberEvent)[last_loss] if losses else None
    return Member(get_args(MemberState)[state], leaving, losses, cause, silent)


def take_changes(fabric: object) -> list[MemberChange]:
    changes = []
    while found := _native.fabric_next_change(fabric):
        changes.append(MemberChange(get_args(MemberEvent)[found[0]], *found[1:]))
    return changes
