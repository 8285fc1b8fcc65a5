"""An allgather through a torch.distributed store.

A store outlives fabrics, and torchrun's may outlive the ranks. So no key is taken to be fresh: rank 0 posts a
random call, each rank answers with that call and a random mark of its own, and rank 0 replies under the mark.
"""

import os
from typing import Any

from ._common import Wait
from ._errors import DeadlineError, PeerError

_MARK_BYTES = 16
_MOST_NAMED_RANKS = 8


class _Gather:
    def __init__(self, store: Any, rank: int, ranks: int, mine: bytes) -> None:
        self._store = store
        self._rank = rank
        self._ranks = ranks
        self._mark = os.urandom(_MARK_BYTES)
        self._answers = {rank: self._mark + mine}
        self._call = self._mark if rank == 0 else b""
        if rank == 0:
            store.set("mailfab/call", self._call)

    def _read(self, key: str, mark: bytes = b"") -> bytes:
        """What stands behind `mark` under the key, or nothing."""
        value = self._store.get(f"mailfab/{key}") if self._store.check([f"mailfab/{key}"]) else b""
        return value.removeprefix(mark) if value.startswith(mark) else b""

    def missing(self) -> list[int]:
        for rank in set(range(1, self._ranks)) - self._answers.keys():
            if self._call and (answer := self._read(f"answer/{rank}", self._call)):
                self._answers[rank] = answer
        absent = [rank for rank in range(1, self._ranks) if rank not in self._answers]
        return absent if self._rank == 0 or (absent and self._call) else [0]

    def lead(self) -> bytes | None:
        if self.missing():
            return None
        everything = b"".join(self._answers[rank][_MARK_BYTES:] for rank in range(self._ranks))
        for rank in range(1, self._ranks):
            self._store.set(f"mailfab/reply/{rank}", self._answers[rank][:_MARK_BYTES] + everything)
        return everything

    def follow(self) -> bytes | None:
        call = self._read("call")  # first, since the next gather's call comes after this one's reply
        if reply := self._read(f"reply/{self._rank}", self._mark):
            return reply
        if call != self._call:
            self._call = call
            self._store.set(f"mailfab/answer/{self._rank}", call + self._answers[self._rank])
        return None


def gather_by_store(store: Any, rank: int, ranks: int, timeout_s: float, mine: bytes) -> bytes:
    try:
        gather = _Gather(store, rank, ranks, mine)
        try:
            return Wait(timeout_s, "").until(gather.lead if rank == 0 else gather.follow)
        except DeadlineError:
            missing = gather.missing()
    except RuntimeError as error:
        raise PeerError(f"torch.distributed's store failed while the fabric was opening: {error}") from error
    names = ", ".join(f"rank {each}" for each in missing[:_MOST_NAMED_RANKS])
    more = " and more" if len(missing) > _MOST_NAMED_RANKS else ""
    raise DeadlineError(f"timed out after {timeout_s:g} s waiting for {names}{more} to open the fabric")
