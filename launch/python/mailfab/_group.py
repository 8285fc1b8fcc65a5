"""Whom a fabric joins: the launcher's ranks, a communicator, a process group, a name or a list of peers."""

import functools
import operator
import os
import sys
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, NamedTuple, TypeAlias

from . import _native
from ._about import settings
from ._errors import ArgumentError, PeerError, UnavailableError
from ._store import gather_by_store

# Of mfab_launcher_t.
_NO_LAUNCHER, _MPI, _TORCHRUN_HOSTS = 0, 1, 4


class Group(NamedTuple):
    """As mfab_group_options_t."""

    rank: int
    ranks: int
    name: str | None = None
    peers: str | None = None
    secret: str | None = None
    allgather: Callable[[bytes], bytes] | None = None


# None is the launcher's ranks, and a number is a communicator's Fortran handle.
Whom: TypeAlias = Group | int | None


def _deadline_s(timeout: object) -> float:
    """A bad timeout is refused once the ranks have met, so that all learn of it."""
    setting = settings()["MAILFAB_TIMEOUT"]
    if isinstance(timeout, int | float) and 0 < timeout <= 1e9:
        return timeout
    return float(setting.value if setting.value.replace(".", "", 1).isdecimal() else setting.default)


def _by_store(store: Any, rank: int, ranks: int, timeout_s: float) -> Group:
    return Group(rank, ranks, allgather=functools.partial(gather_by_store, store, rank, ranks, timeout_s))


def _of_process_group(group: Any, timeout_s: float) -> Group:
    # The group's store needs no GPU, shows who is missing, and leaves the order of its collectives alone.
    store = sys.modules["torch.distributed"].distributed_c10d._get_process_group_store(group)
    return _by_store(store, group.rank(), group.size(), timeout_s)


# Rank 0 may be the store's server, which torch.distributed then shares. So a store is kept for good.
_stores: dict[tuple[str, str], Any] = {}


def _of_environment(timeout_s: float) -> Group:
    try:
        from torch import distributed
    except ImportError as error:
        raise UnavailableError(
            "RANK and WORLD_SIZE tell of a PyTorch job, whose ranks meet by torch.distributed; "
            "install torch, or set MAILFAB_PEERS"
        ) from error
    place = os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"]
    try:
        rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        if place not in _stores:
            serves = rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
            patience = timedelta(seconds=timeout_s)
            _stores[place] = distributed.TCPStore(
                place[0], int(place[1]), ranks, serves, patience, wait_for_workers=False, multi_tenant=True
            )
    except (RuntimeError, ValueError) as error:
        raise PeerError(f"the ranks cannot meet at {':'.join(place)}, by rank 0: {error}") from error
    return _by_store(_stores[place], rank, ranks, timeout_s)


def _by_default(timeout_s: float) -> Whom:
    launcher, launched = _native.launcher()
    if launcher not in (_NO_LAUNCHER, _MPI, _TORCHRUN_HOSTS):
        return None
    # A larger world than MPI's was spawned by its ranks, as under `srun python train.py`.
    known = launched if launcher == _MPI else 1
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        is_larger = distributed.get_world_size() > known
        return _of_process_group(distributed.group.WORLD, timeout_s) if is_larger else None
    described = all(map(os.environ.get, ("RANK", "MASTER_ADDR", "MASTER_PORT")))
    size = os.environ.get("WORLD_SIZE", "")
    return _of_environment(timeout_s) if described and size.isdecimal() and int(size) > known else None


def _of_object(group: Any, timeout_s: float) -> Whom:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available():
        if isinstance(group, distributed.ProcessGroup):
            return _of_process_group(group, timeout_s)
        if group == distributed.GroupMember.NON_GROUP_MEMBER:
            raise ArgumentError(
                "this process is no member of the process group; only members open its fabric"
            )
    if not hasattr(group, "py2f") or not hasattr(group, "Get_rank") or not group:
        raise ArgumentError(f"{group!r} is not an mpi4py communicator, or a torch.distributed process group")
    return int(group.py2f())


def _text(what: str, text: object) -> str | None:
    if text is not None and (not isinstance(text, str) or "\0" in text):
        raise ArgumentError(f"{what} must be a str without a null character")
    return text


def whom(
    groups: Sequence[Any],
    name: str | None,
    peers: str | Sequence[str] | None,
    rank: int | None,
    ranks: int | None,
    secret: str | None,
    timeout: object,
) -> Whom:
    given = [group for group in groups if group is not None]
    if len(given) + (name is not None) + (peers is not None) > 1:
        raise ArgumentError("give a fabric only one of a communicator, a process group, a name and peers")
    if secret is not None and peers is None:
        raise ArgumentError("a secret goes with peers")
    if name is None and peers is None:
        if rank is not None or ranks is not None:
            raise ArgumentError("rank and ranks go with a name, or with peers")
        return _of_object(given[0], _deadline_s(timeout)) if given else _by_default(_deadline_s(timeout))
    if rank is None or (ranks is None and peers is None):
        raise ArgumentError("a name needs rank and ranks, and peers need rank")
    numbers = operator.index(rank), operator.index(ranks or 0)
    if max(map(abs, numbers)) >= 2**31:
        raise ArgumentError(f"there cannot be a rank {rank} of {ranks}")
    listed = peers if peers is None or isinstance(peers, str) else ",".join(peers)
    return Group(*numbers, _text("the name", name), _text("peers", listed), _text("the secret", secret))
