"""The fabric, which joins the mailboxes of all ranks."""

import contextlib
import struct
import time
from collections.abc import Iterable, Sequence
from functools import partial
from types import ModuleType, TracebackType
from typing import Any, Literal, Self, TypeAlias, get_args

from . import _exit, _group, _native
from ._common import Resource, Wait, code_of, is_failure
from ._device import BACKENDS, Backend, Device, device_options
from ._errors import ArgumentError, Error, text_of
from ._focus import OVERFLOWS, FocusMailbox, Overflow
from ._frameworks import StreamLike, TensorLike
from ._members import Member, MemberChange, read_member, take_changes
from ._message import Message, Packed, is_message
from ._offer import Floats, Ints, Offer, OnEnd, deliver_all, offer_of
from ._peripheral import PeripheralMailbox, count_records, import_records
from ._telemetry import Backlog, FabricStats, LinkInfo, Progress, RankInfo, Telemetry, read_telemetry

Transport: TypeAlias = Literal["auto", "p2p", "nccl", "shm", "mpi"]


class _Default(int):
    """A number that the caller did not give."""


# The library shrinks its default among many ranks, but not a number that was given.
_MAILBOX_RECORDS = _Default(65536)
_PROGRESS_GAP_S = 0.001  # a burst of sends need not pay for progress at each one


def _contents(lease: _native.Lease, framework: ModuleType | None) -> Any:
    if framework is not None:
        return lease.to(framework)
    return lease.unpack() if lease.is_message else lease


class Fabric(Resource):
    """Joins the ranks of mpirun, srun, torchrun, MAILFAB_PEERS or torch.distributed, or this process alone.

    To choose others, give an mpi4py communicator or a process group. Or give `name`, `rank` and `ranks`, for
    one user's processes on one host. Or give `peers` ("host:port" for each rank), `rank` and `secret`.

    Opening and closing are collective. The options are those of mfab_fabric_options_t; None takes the
    MAILFAB_* setting. If its `with` block raises, it stops the fabric on every rank and waits for none.

    Without MPI, `evict` makes it heal: a rank that is silent for that many seconds is evicted, a rank that
    opens while the job runs joins as a guest, and a rank that raises stops only itself.
    """

    rank: int
    ranks: int
    tolerates_loss: bool
    heals: bool
    device: Device
    outbox: PeripheralMailbox
    inbox: PeripheralMailbox
    focus: FocusMailbox

    def __init__(
        self,
        comm: Any = None,
        *,
        group: Any = None,
        name: str | None = None,
        peers: str | Sequence[str] | None = None,
        rank: int | None = None,
        ranks: int | None = None,
        secret: str | None = None,
        backend: Backend = "auto",
        gpu: int | None = None,
        timeout: float | None = None,
        transport: Transport = "auto",
        record_bytes: int = 128,
        mailbox_records: int = _MAILBOX_RECORDS,
        lane_bytes: int | None = None,
        staging_bytes: int | None = None,
        focus_capacity: int = 1024,
        focus_bytes: int | None = None,
        focus_producer_cap: int = 0,
        focus_overflow: Overflow = "refuse",
        copy_tensors: bool = False,
        bind_cores: bool = False,
        abstain: str | None = None,
        evict: float | None = None,
        starts_with_majority: bool = False,
    ) -> None:
        whom = _group.whom((comm, group), name, peers, rank, ranks, secret, timeout)
        try:
            options = device_options(backend, gpu, timeout) | {
                "transport": code_of("the transport", transport, get_args(Transport)),
                "record_bytes": record_bytes,
                "mailbox_records": None if mailbox_records is _MAILBOX_RECORDS else mailbox_records,
                "lane_bytes": lane_bytes,
                "staging_bytes": staging_bytes,
                "focus_capacity": focus_capacity,
                "focus_bytes": focus_bytes,
                "focus_producer_cap": focus_producer_cap,
                "focus_overflow": code_of("focus_overflow", focus_overflow, OVERFLOWS),
                "copy_tensors": copy_tensors,
                "bind_cores": bind_cores,
                "evict": evict,
                "starts_with_majority": starts_with_majority,
            }
            _native.fabric_check_options(options)
        except (ArgumentError, TypeError) as error:  # the rank still joins, to tell the others why
            options, abstain = {"evict": evict} if isinstance(evict, int | float) else {}, str(error)
        opened = _native.fabric_open(options, abstain and text_of(abstain), whom)
        self._handle, device, outbox, inbox, focus, self.rank, self.ranks, self.tolerates_loss = opened
        self.heals = _native.fabric_heals(self._handle)
        if self.ranks > 1:
            _exit.watch(self._handle)
        self.device = Device.__new__(Device)._adopt(device, self)
        self.outbox = PeripheralMailbox.__new__(PeripheralMailbox)._adopt(self.device, outbox, record_bytes)
        self.inbox = PeripheralMailbox.__new__(PeripheralMailbox)._adopt(self.device, inbox, record_bytes)
        self.focus = FocusMailbox.__new__(FocusMailbox)._adopt(self.device, focus)
        self._borrowed: dict[object, object] = {}  # memory that the library reads until it is told to stop
        self._through_host: dict[int, bool] = {}
        self._progress_due = 0.0
        self.device._needs_polls = self.rank_info(self.rank).progress != "thread"
        self.inbox._watch = partial(_native.fabric_watch_inbox, self._handle)

    def progress(self) -> None:
        """Drives the links and the rounds, and runs `on_end` callbacks, as every wait does."""
        _native.fabric_progress(self._handle)

    def _end_returned(self) -> None:
        """A sender that always finds room never waits, and would keep the tensors that have come back."""
        if time.monotonic() >= self._progress_due:
            _native.fabric_try_progress(self.device._handle)
            self._progress_due = time.monotonic() + _PROGRESS_GAP_S

    def _send(self, rank: int, offer: Offer) -> int:
        self._end_returned()
        sent = _native.fabric_send(self.device._handle, rank, offer)
        if sent < len(offer[0]):
            _native.fabric_progress(self._handle)
        return sent

    def _pack(self, rank: int, message: object, stream: StreamLike) -> Packed:
        """Only between CPU ranks can a tensor in host memory be lent, or arrive in host memory."""
        if rank not in self._through_host or self.heals:  # a rank may come back with another backend
            self._through_host[rank] = "cuda" in (self.device.info.backend, self.rank_info(rank).backend)
        return Packed(message, self.device, stream, self._through_host[rank])

    def _send_packed(self, rank: int, packed: Packed, offer: Offer) -> bool:
        self._end_returned()
        sent = _native.message_send(
            self.device._handle, rank, (tuple(packed.tensors), *offer[1:]), packed.envelope
        )
        if not sent:
            _native.fabric_progress(self._handle)
        return sent

    def _wait_for_room(self, rank: int, timeout: float | None) -> Wait:
        return self.device._wait(timeout, f"rank {rank} to release tensors", lambda: self.backlog(rank).text)

    def try_send(
        self,
        rank: int,
        tensor: TensorLike | Message,
        *,
        tag: int = 0,
        label: int = 0,
        score: float = 0.0,
        producer: int = 0,
        ttl: int = 0,
        on_end: OnEnd | None = None,
        stream: StreamLike = None,
    ) -> bool:
        """As FocusMailbox.try_push, into the focus mailbox of `rank`, which may be this one.

        Leave the tensor unchanged until it ends. It is lent in place from a Pool or a Region, and on a p2p
        link also if it is dense or in a message. Otherwise it is copied, and arrives dense.

        A dict, list or tuple is a message, of tensors on the GPU or the host, None, bools, numbers, strings,
        bytes and more such containers. It is sent whole or not at all, and `on_end` hears of it once.
        """
        offer = ((tensor,), tag, label, score, producer, ttl, on_end, stream)
        if is_message(tensor):
            return self._send_packed(rank, self._pack(rank, tensor, stream), offer)
        return self._send(rank, offer) == 1

    def send(
        self,
        rank: int,
        tensor: TensorLike | Message,
        *,
        tag: int = 0,
        label: int = 0,
        score: float = 0.0,
        producer: int = 0,
        ttl: int = 0,
        on_end: OnEnd | None = None,
        stream: StreamLike = None,
        timeout: float | None = None,
    ) -> None:
        """As `try_send`, but waits for room. After a DeadlineError nothing has been sent."""
        offer = ((tensor,), tag, label, score, producer, ttl, on_end, stream)
        if is_message(tensor):
            packed = self._pack(rank, tensor, stream)
            if not self._send_packed(rank, packed, offer):
                self._wait_for_room(rank, timeout).until(
                    lambda: self._send_packed(rank, packed, offer) or None
                )
        elif not self._send(rank, offer):
            deliver_all(offer, partial(self._send, rank), self._wait_for_room(rank, timeout))

    def recv(
        self,
        framework: ModuleType | None = None,
        /,
        *,
        tag: int | None = None,
        origin: int | None = None,
        stream: StreamLike = None,
        timeout: float | None = None,
    ) -> Any:
        """Pops the next message, as FocusMailbox.pop does, and returns the dict, list or tuple itself.

        Its tensors are views in `framework`, or else in the one that each was sent from. The sender has them
        back once all of them are gone. A tensor that was sent alone is a view too, or else its Lease.
        """
        return _contents(self.focus.pop(tag=tag, origin=origin, stream=stream, timeout=timeout), framework)

    async def recv_async(
        self,
        framework: ModuleType | None = None,
        /,
        *,
        tag: int | None = None,
        origin: int | None = None,
        stream: StreamLike = None,
        timeout: float | None = None,
    ) -> Any:
        """As `recv`, while asyncio runs other tasks. If it is cancelled, it has taken nothing."""
        lease = await self.focus.pop_async(tag=tag, origin=origin, stream=stream, timeout=timeout)
        return _contents(lease, framework)

    def try_send_bulk(
        self,
        rank: int,
        tensors: Iterable[TensorLike],
        *,
        tag: Ints = 0,
        label: Ints = 0,
        score: Floats = 0.0,
        producer: Ints = 0,
        ttl: Ints = 0,
        on_end: OnEnd | None = None,
        stream: StreamLike = None,
    ) -> int:
        """Takes the first tensors that fit, and returns how many. Each field is one value, or one each."""
        return self._send(rank, offer_of(tensors, (tag, label, score, producer, ttl), on_end, stream))

    def send_bulk(
        self,
        rank: int,
        tensors: Iterable[TensorLike],
        *,
        tag: Ints = 0,
        label: Ints = 0,
        score: Floats = 0.0,
        producer: Ints = 0,
        ttl: Ints = 0,
        on_end: OnEnd | None = None,
        stream: StreamLike = None,
        timeout: float | None = None,
    ) -> None:
        """Sends all of the tensors, and waits for room. A DeadlineError's `partial` is how many went."""
        offer = offer_of(tensors, (tag, label, score, producer, ttl), on_end, stream)
        deliver_all(offer, partial(self._send, rank), self._wait_for_room(rank, timeout))

    def _send_records(
        self, rank: int, records: _native.Tensor, first: int, count: int, stream: StreamLike
    ) -> int:
        address = records.address + first * self.inbox.record_bytes
        sent = _native.fabric_send_records(
            self._handle, rank, address, count - first, self.device._address(stream)
        )
        if sent > 0:
            self.device._retain(records, stream)
        self.progress()
        return sent

    def try_send_records(self, rank: int, records: TensorLike, *, stream: StreamLike = None) -> int:
        """Sends the first whole records that fit to one rank's inbox, and returns how many."""
        tensor = import_records(self.device, records, stream)
        count = count_records(tensor, self.inbox.record_bytes)
        return count and self._send_records(rank, tensor, 0, count, stream)

    def send_records(
        self, rank: int, records: TensorLike, *, stream: StreamLike = None, timeout: float | None = None
    ) -> None:
        """Sends all of the records, and waits for room. A DeadlineError's `partial` is how many went."""
        tensor = import_records(self.device, records, stream)
        count = count_records(tensor, self.inbox.record_bytes)
        wait = self.device._wait(timeout, f"rank {rank} to take records into its inbox")
        wait.until_all(count, lambda done: self._send_records(rank, tensor, done, count, stream))

    def flush(self, *, stream: StreamLike = None) -> None:
        """Waits until the records so far are in their inboxes, and every tensor sent has ended."""
        _native.fabric_flush(self._handle, self.device._address(stream))

    def attach_peer(self, rank: int) -> bytes:
        """The mfab_pbm_view_t by which a kernel pushes records to one rank's inbox."""
        return _native.fabric_attach_peer(self._handle, rank)

    def attach_lane(self, peer: int) -> bytes:
        """The mfab_lane_view_t by which a kernel reaches a p2p peer."""
        return _native.fabric_attach_lane(self._handle, peer)

    def allgather(self, mine: bytes) -> list[bytes]:
        """Collective. Every rank's bytes, of any length, in rank order; none for a rank that is lost."""
        mine = bytes(memoryview(mine))
        sizes = struct.unpack(
            f"{self.ranks}Q", _native.fabric_allgather(self._handle, struct.pack("Q", len(mine)))
        )
        longest = max(*sizes, 1)
        joined = _native.fabric_allgather(self._handle, mine.ljust(longest))
        return [joined[rank * longest :][:size] for rank, size in enumerate(sizes)]

    def agree(self, error: BaseException | str | None = None) -> None:
        """Collective: a barrier. If any rank brings an error, all raise the lowest one's as a PeerError."""
        _native.fabric_agree(self._handle, None if error is None else text_of(error))

    def abort(self, cause: BaseException | str) -> None:
        """Stops the fabric on every rank, where calls then raise a PeerError with the cause."""
        self._stop(cause, stops_all=True)

    def _stop(self, cause: BaseException | str, *, stops_all: bool) -> None:
        if self.ranks > 1 and not self.closed:
            _exit.note_abort()
        _native.fabric_abort(self._handle, text_of(cause), stops_all)

    def member(self, rank: int) -> Member:
        """Where a rank stands in the job, as far as this one knows. It works after a failure too."""
        return read_member(self._handle, rank)

    def changes(self) -> list[MemberChange]:
        """The changes of members since the last call, oldest first. The fabric keeps the last 4,096."""
        return take_changes(self._handle)

    def admit(self) -> None:
        """A guest waits here. For the admitted ranks it is collective, and admits the guests that wait."""
        _native.fabric_admit(self._handle)

    def confirm_membership(self) -> None:
        """Returns only at a moment when the others cannot have evicted this rank, or raises EvictedError.

        Call it just before an act that only a member may do, such as a write to a shared file.
        """
        _native.fabric_confirm_membership(self._handle)

    def try_withdraw(self) -> bool:
        """Starts to leave a fabric that heals. True once all that the peers had sent is in the mailboxes.

        The peers refuse further sends to this rank, and its close is not collective.
        """
        return _native.fabric_try_withdraw(self._handle)

    def rank_info(self, rank: int) -> RankInfo:
        """Where any rank runs, and whether it is lost. Not collective."""
        fields, lost = _native.fabric_rank_info(self._handle, rank)
        named = {"backend": BACKENDS[fields["backend"]], "progress": get_args(Progress)[fields["progress"]]}
        return RankInfo(**fields | named, lost=lost)

    def link_info(self, source: int, target: int) -> LinkInfo:
        """The link between any two ranks, and why it was chosen. Not collective."""
        return LinkInfo(*_native.fabric_link_info(self._handle, source, target))

    def stats(self) -> FabricStats:
        """This rank's traffic since the open."""
        return FabricStats(**_native.fabric_stats(self._handle))

    def backlog(self, rank: int) -> Backlog:
        """What holds the space to `rank`. It does not wait, so what is leased may be unknown at first."""
        return Backlog(**_native.fabric_backlog(self._handle, rank))

    def telemetry(self) -> Telemetry:
        """Not collective. Take it before the rounds close, and a few times a second at most."""
        return read_telemetry(self._handle)

    def report_attention(self, mode: str, tile: int | tuple[int, int]) -> None:
        """Records in the telemetry how this rank attends to its tiles: a side, or (width, height)."""
        _native.fabric_report_attention(
            self.device._handle, mode, *(tile if isinstance(tile, tuple) else (tile, tile))
        )

    def close(self) -> None:
        """Collective. Ends this rank's leases, and waits for the other ranks to end theirs."""
        if _exit.is_inherited(self._handle):
            return
        try:
            self.device._finish_retained()
            super().close()
        finally:
            if self.closed:
                self._borrowed.clear()
                _exit.forget(self._handle)

    def _leave(self, part: Resource, error: BaseException | None) -> None:
        """Ends the `with` block of the fabric or its rounds. After an error, it waits for no rank."""
        if _exit.is_inherited(self._handle):
            return
        if error is None or not is_failure(error):
            part.close()
            return
        with contextlib.suppress(Error):  # a second error would hide the cause
            if self.ranks > 1:
                self._stop(error, stops_all=False)
            part.close()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._leave(self, error)


class Region:
    """Lets p2p and shm peers read a tensor of any strides, and its views, in place.

    The tensor is kept until this is closed. On the CPU backend only memory from Device.zeros can be shared.
    Any other is accepted, and copied.
    """

    def __init__(self, fabric: Fabric, tensor: TensorLike) -> None:
        memory = fabric.device._import(tensor, None)
        self._address, span = _native.tensor_span(memory)
        _native.fabric_register(fabric._handle, self._address, span)
        self._fabric = fabric
        fabric._borrowed[self] = memory

    @property
    def closed(self) -> bool:
        """Whether it, or its fabric, has been closed."""
        return self not in self._fabric._borrowed

    def close(self) -> None:
        """Waits until the region's tensors have ended, and the peers have unmapped it."""
        if not self.closed:
            _native.fabric_unregister(self._fabric._handle, self._address)
            self._fabric._borrowed.pop(self, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if not is_failure(error):  # after a failure the region closes with the fabric, without a wait
            self.close()
