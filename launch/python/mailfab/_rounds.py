"""Rounds, in which all ranks agree on the best tiles, and on the rank that gets each."""

import math
import struct
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import TracebackType
from typing import Protocol

from . import _native
from ._batch import Batch
from ._common import Resource, Wait, require_dense
from ._decision import Choice, Decision
from ._errors import ArgumentError, StateError
from ._fabric import Fabric
from ._frameworks import StreamLike, TensorLike
from ._native import Lease
from ._offer import Ints, OnEnd, offer_of
from ._peripheral import PeripheralMailbox
from ._producers import Producer, Terms, fields_of_change, fields_of_terms, read_producer, read_verdict

_SCORES_A_SIGNAL = 28
_SIGNAL = struct.Struct(f"=IIIHBB{_SCORES_A_SIGNAL}f")  # mfab_signal_t
_EVERY_LEASE = 2**32 - 1


class _Tiled(Protocol):
    @property
    def tiles(self) -> int: ...


class _Scorer(Protocol):
    """What the rounds read from a Vision."""

    @property
    def cameras(self) -> Mapping[int, _Tiled]: ...
    @property
    def weights(self) -> Mapping[str, float]: ...
    @property
    def min_score(self) -> float: ...
    def label(self, producer: int, tile: int, round: int, /) -> int: ...


@dataclass(frozen=True)
class RoundsStats:
    """chosen = analysed + expired + demoted + lost + in_flight, for the job. Signals are this rank's."""

    rounds: int
    chosen: int
    analysed: int
    expired: int
    demoted: int
    lost: int
    in_flight: int
    churn: int
    signals_pushed: int
    signals_heard: int
    signals_ignored: int
    ballot_bytes: int


@dataclass(frozen=True)
class Seat:
    """A rank's part in the rounds, as of the last decision. `is_seated` falls with news of its loss."""

    since: int
    is_agreed: bool
    is_leaving: bool
    is_seated: bool


class Rounds(Resource):
    """Chooses at most `focus` tiles a round. Making and closing it are collective.

    `producers` maps the id of each producer whose home is this rank to its number of tiles. `weights` has one
    for each observer. `label(producer, tile, round)` gives 64 bits that travel with a tile; it must not call
    the fabric. A Vision in place of `producers` supplies all three, and `min_score`. `terms` gives some of
    this rank's producers their own cap, floor or trust, and `skills` is what `skills()` gave an earlier
    run. `mark(producer, round)` is called as `label` is, and says how far a producer has come; see `marked`.
    The other options are those of mfab_rounds_options_t, and the same on every rank.

    A guest makes it alone, and so joins the running rounds, from `round` and with the producers of `own()`.
    """

    def __init__(
        self,
        fabric: Fabric,
        producers: Mapping[int, int] | _Scorer,
        focus: int,
        *,
        weights: Sequence[float] | None = None,
        min_score: float | None = None,
        label: Callable[[int, int, int], int] | None = None,
        cap: int = 0,
        floor: int = 0,
        pin: int = 0,
        ttl: int = 0,
        revisit: int = 0,
        hold: bool = True,
        live: bool = False,
        terms: Mapping[int, Terms] | None = None,
        skills: Sequence[float] | None = None,
        max_tiles: int = 0,
        mark: Callable[[int, int], int] | None = None,
    ) -> None:
        if not isinstance(producers, Mapping):
            vision = producers
            producers = {producer: camera.tiles for producer, camera in vision.cameras.items()}
            weights = list(vision.weights.values()) if weights is None else weights
            min_score = vision.min_score if min_score is None else min_score
            label = label or vision.label
        weights = [1] if weights is None else weights
        skills = [1] * len(weights) if skills is None else skills
        terms = terms or {}
        if len(weights) == 0:
            raise ArgumentError("weights is empty; there must be an observer")
        if len(skills) != len(weights):
            raise ArgumentError(f"there are {len(skills)} skills for {len(weights)} observers")
        if strangers := terms.keys() - producers.keys():
            raise ArgumentError(f"producer {min(strangers)} has terms, and is not one of this rank's")
        options = {"focus": focus, "min_score": min_score, "cap": cap, "floor": floor, "pin": pin}
        self._handle = _native.rounds_create(
            fabric.device._handle,
            options
            | {"ttl": ttl, "revisit": revisit, "no_hold": not hold, "live": live, "max_tiles": max_tiles},
            [
                {"id": id, "tiles": tiles} | fields_of_terms(terms.get(id, Terms()))
                for id, tiles in producers.items()
            ],
            [{"weight": weight, "skill": skill} for weight, skill in zip(weights, skills, strict=True)],
            label,
            mark,
        )
        self._fabric = fabric
        self._round = self.seat(fabric.rank).since
        self._tiles = sum(self.own().values())
        self._changes_in: int | None = None  # the round from which the last accepted proposal holds
        self._observers = len(weights)
        self._live = live
        self._early: list[Lease] = []  # that `receive` popped, of later rounds
        self._receives = False
        self._signals: PeripheralMailbox | None = None
        self._signalled = 0
        self._maps: deque[object] = deque()  # of the rounds that await their decisions
        fabric._borrowed[self._handle] = self._maps

    @property
    def round(self) -> int:
        """The number of the round that is open for signals: from 0, but for a rank that joined later."""
        return self._round

    @property
    def signals(self) -> PeripheralMailbox:
        """Where this rank's own kernels or code push mfab_signal_t records."""
        if self._signals is None:  # the rounds poll this mailbox only once it has been asked for
            mailbox = PeripheralMailbox.__new__(PeripheralMailbox)
            self._signals = mailbox._adopt(
                self._fabric.device, _native.rounds_signals(self._handle), _SIGNAL.size
            )
        return self._signals

    def signal(
        self, producer: int, scores: Iterable[float], *, observer: int = 0, first_tile: int = 0
    ) -> None:
        """Scores a run of any rank's tiles for the open round, from the host. -1 is no score."""
        listed = list(scores.tolist() if hasattr(scores, "tolist") else scores)
        records = bytearray()
        try:
            for first in range(0, len(listed), _SCORES_A_SIGNAL):
                run = listed[first : first + _SCORES_A_SIGNAL]
                head = (self._round % 2**32, producer, first_tile + first, len(run), observer, 1)
                records += _SIGNAL.pack(*head, *run, *[0] * (_SCORES_A_SIGNAL - len(run)))
        except (struct.error, OverflowError) as error:
            raise ArgumentError(
                f"the scores, producer, observer or tile cannot be a signal: {error}"
            ) from None
        self.signals.push_bulk(records)
        self._signalled += len(records) // _SIGNAL.size

    def close_round(
        self, signals: int = 0, *, scores: TensorLike = None, flags: int = 0, stream: StreamLike = None
    ) -> None:
        """Closes the open round, after the work now on the stream. Two may await their decisions.

        `signals` counts the records that were pushed for it other than by `signal` or a Vision. In place of
        all signals, `scores` is a float32 for each of this rank's tiles, in the order of `own()`, on
        the device. Leave it unchanged until the round is decided.
        """
        device = self._fabric.device
        scores_map = None
        given = signals + self._signalled
        if signals < 0 or (scores is not None and given > 0):
            raise ArgumentError("a round is closed with a count of signals, or with scores and no signals")
        if scores is not None:
            scores_map = device._import(scores, stream)
            require_dense("the tensor of scores", scores_map)
            if scores_map.dtype != "float32" or math.prod(scores_map.shape) != self._tiles:
                found = f"{scores_map.dtype} {scores_map.shape}"
                raise ArgumentError(f"the scores are {found}; this rank needs {self._tiles} of float32")
            given = scores_map.address
        if not _native.rounds_close_round(
            self._handle, scores is not None, given, flags, device._address(stream)
        ):
            raise StateError("two closed rounds await their decisions; take one first")
        self._maps.append((scores, scores_map))
        self._round += 1
        self._signalled = 0
        if self._round == self._changes_in:
            self._tiles = sum(self.own().values())

    def try_decide(self) -> Decision | None:
        """Makes progress, and takes the next decision if it is agreed."""
        if (taken := _native.rounds_try_decide(self._handle)) is None:
            return None
        self._maps.popleft()
        number, flags, rows, verdict = taken
        reconfiguration = read_verdict(*verdict) if verdict else None
        if reconfiguration and reconfiguration.round:
            self._changes_in = reconfiguration.round
        choices = tuple(map(Choice._make, rows))
        rank = self._fabric.rank
        outgoing = tuple(choice for choice in choices if choice.home == rank)
        incoming = tuple(choice for choice in choices if choice.rank == rank)
        return Decision(number, flags, choices, outgoing, incoming, reconfiguration)

    def decide(self) -> Decision:
        """Waits for the next decision, up to the fabric's deadline."""
        return Wait(math.inf, "a decision").until(self.try_decide)

    def hand_over(
        self,
        tensors: Iterable[TensorLike],
        *,
        tag: Ints = 0,
        on_end: OnEnd | None = None,
        stream: StreamLike = None,
    ) -> None:
        """Sends a tensor for each of the last decision's `outgoing`, in that order."""
        _native.rounds_hand_over(self._handle, offer_of(tensors, (tag, 0, 0.0, 0, 0), on_end, stream))

    def receive(
        self, decision: Decision, *, stream: StreamLike = None, timeout: float | None = None
    ) -> Batch:
        """Waits for the tiles that the decision gave this rank. When live, it takes what has come.

        It does not wait for those of a home that is lost, and also gives those that a lost worker had.
        """
        if self._live:
            self._fabric.progress()
            return self._fabric.focus.try_pop_bulk(_EVERY_LEASE, stream=stream)
        if self._fabric.tolerates_loss:
            return self._receive_through_losses(decision, stream, timeout)
        count = len(decision.incoming)
        return self._fabric.focus.pop_bulk(count, least=count, stream=stream, timeout=timeout)

    def _has_kept(self, rank: int, round: int) -> bool:
        seat = self.seat(rank)
        return seat.is_seated and seat.since <= round

    def _receive_through_losses(self, decision: Decision, stream: StreamLike, timeout: float | None) -> Batch:
        self._receives = True
        wait = self._fabric.device._wait(timeout, f"the tiles of round {decision.round}")
        awaited = {
            (decision.round, choice.producer, choice.tile): choice.home for choice in decision.incoming
        }
        came = self._early
        while True:
            self._fabric.progress()
            came += self._fabric.focus.try_pop_bulk(_EVERY_LEASE, stream=stream)
            for lease in came:
                if awaited.pop((lease.round, lease.producer, lease.tile), None) is not None:
                    wait.restart()
            if not any(self._has_kept(home, decision.round) for home in set(awaited.values())):
                self._early = [lease for lease in came if lease.round > decision.round]
                return Batch(self._fabric.device, (lease for lease in came if lease.round <= decision.round))
            wait.pause()

    def try_settle(self) -> bool:
        """Collective, after the last handover. True once every tile has ended, and is counted everywhere."""
        return _native.rounds_try_settle(self._handle)

    def settle(self) -> None:
        """Waits until every tile has ended, up to the deadline.

        Nothing pops this rank's tiles meanwhile, except that those of a lost worker which come after the last
        `receive` are released unseen.
        """

        def attempt() -> bool | None:
            ranks = range(self._fabric.ranks)
            if self._receives and not all(self._has_kept(rank, 0) for rank in ranks):
                self._fabric.focus.try_pop_bulk(_EVERY_LEASE).release()
            return self.try_settle() or None

        Wait(math.inf, "the tiles to end").until(attempt)

    def try_leave(self) -> bool:
        """Has this rank be given no more tiles. Go on with the rounds, with its producers moved or silent.

        Once it gives True, the rank may close the rounds, withdraw, and close the fabric, without loss.
        """
        return _native.rounds_try_leave(self._handle)

    def seat(self, rank: int) -> Seat:
        """Any rank's part in the rounds. Not collective."""
        return Seat(**_native.rounds_seat(self._handle, rank))

    def marked(self, producer: int) -> int:
        """The last mark of any rank's producer that a decision had, or 0."""
        return _native.rounds_mark(self._handle, producer)

    def propose(
        self,
        *,
        remove: Iterable[int] = (),
        add: Mapping[int, Producer | int] | None = None,
        update: Mapping[int, Producer | int] | None = None,
        note: bytes = b"",
        version: int = 0,
    ) -> None:
        """Proposes these changes, in this order; not collective. A later decision has the verdict.

        A number stands for a producer of so many tiles on this rank. `note` reaches every rank. With
        `version`, the proposal is refused unless it would make exactly that version.
        """
        rank = self._fabric.rank
        changes = [fields_of_change("remove", id, 0, rank) for id in remove]
        changes += [fields_of_change("add", id, given, rank) for id, given in (add or {}).items()]
        changes += [fields_of_change("update", id, given, rank) for id, given in (update or {}).items()]
        if not _native.rounds_propose(self._handle, changes, note, version):
            raise StateError("this rank's last proposal has no verdict yet; play more rounds first")

    def producers(self, round: int | None = None) -> dict[int, Producer]:
        """The job's producers in an undecided round, by default the open one, with their trust now."""
        rows = _native.rounds_producers(self._handle, self._round if round is None else round)
        return {row["id"]: read_producer(row) for row in rows}

    def own(self) -> dict[int, int]:
        """The tiles of each of this rank's producers in the open round, in the order of its scores."""
        rows = sorted(_native.rounds_producers(self._handle, self._round), key=lambda row: row["first"])
        return {row["id"]: row["tiles"] for row in rows if row["home"] == self._fabric.rank}

    def skills(self) -> list[float]:
        """What has been learnt of each observer, from -1 to 1."""
        return [row["skill"] for row in _native.rounds_skills(self._handle)[: self._observers]]

    def stats(self) -> RoundsStats:
        """The counts so far. It is cheap enough for every round."""
        return RoundsStats(**_native.rounds_stats(self._handle))

    def close(self) -> None:
        """Collective, unless `try_leave` has let this rank go. Tiles that are out still end as usual."""
        super().close()
        self._fabric._borrowed.pop(self._handle, None)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._fabric._leave(self, error)
