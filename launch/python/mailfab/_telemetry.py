"""What a fabric tells of itself. <mailfab/telemetry.h> and <mailfab/fabric.h> explain each field."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from . import _native
from ._device import Backend

Progress: TypeAlias = Literal["manual", "thread", "barred by MPI"]


@dataclass(frozen=True)
class RankInfo:
    """`advice` says what would make the rank faster, if anything, and `progress` what moves its links."""

    backend: Backend
    ordinal: int
    host: str
    device: str
    cores: str
    advice: str
    lost: bool
    progress: Progress = "manual"


@dataclass(frozen=True)
class LinkInfo:
    """The link from one rank to another. `cost` is relative, from 0 for a rank itself up to 255."""

    kind: Literal["self", "p2p", "nccl", "shm", "mpi", "zmq"]
    cost: int
    reason: str


@dataclass(frozen=True)
class FabricStats:
    """What this rank has sent and received. The bytes are those of the tensors sent.

    `copies` counts the tensors that were copied rather than lent, by reason.
    """

    records_sent: int
    records_received: int
    tensors_sent: int
    tensors_received: int
    bytes_zero_copy: int
    bytes_device_copy: int
    bytes_through_host: int
    parcels_sent: int
    copies: dict[str, int] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Backlog:
    """The tensors sent to one rank that have yet to return. `text` says all of it in words.

    Of those, the unsent wait here, and the leased have been popped, if the peer has `reported` that yet.
    """

    tensors: int
    bytes: int
    unsent_tensors: int
    unsent_bytes: int
    leased_tensors: int
    leased_bytes: int
    most_tensors: int
    most_bytes: int
    reported: bool
    text: str


@dataclass(frozen=True)
class MailboxTelemetry:
    """`timed` counts the records or tensors behind the percentiles."""

    pushed: int
    popped: int
    refused: int
    depth: int
    capacity: int
    pushed_per_s: float
    popped_per_s: float
    timed: int
    latency_p50_us: float
    latency_p95_us: float
    latency_p99_us: float


@dataclass(frozen=True)
class ProducerTelemetry:
    """One producer's part in the rounds. `share` is of all chosen tiles."""

    home: int
    chosen: int
    share: float
    trust: float


@dataclass(frozen=True)
class RankTelemetry:
    """One rank's work in the rounds. `share` is of all analysed tiles."""

    analysed: int
    share: float
    trust: float


@dataclass(frozen=True)
class Telemetry:
    """The fields up to the attention, and `copies`, are this rank's. The rest are the job's."""

    seconds: float
    signals: MailboxTelemetry
    records: MailboxTelemetry
    inbox: MailboxTelemetry
    focus: MailboxTelemetry
    signals_heard: int
    signals_ignored: int
    focus_leased: int
    focus_expired: int
    focus_dropped: int
    focus_demoted: int
    bytes_zero_copy: int
    bytes_device_copy: int
    bytes_through_host: int
    gpu_share: float
    attention_mode: str
    attention_tile_width: int
    attention_tile_height: int
    rounds: int
    chosen: int
    analysed: int
    expired: int
    demoted_no_slot: int
    demoted_no_room: int
    lost: int
    in_flight: int
    churn: int
    observer_trust: tuple[float, ...]
    producers: dict[int, ProducerTelemetry]
    ranks: tuple[RankTelemetry, ...]
    copies: dict[str, int] = field(default_factory=dict)


def read_telemetry(fabric: object) -> Telemetry:
    fields, mailboxes, observers, producers, ranks = _native.fabric_telemetry(fabric)
    for name, mailbox in mailboxes.items():
        fields[name] = MailboxTelemetry(**mailbox)
    return Telemetry(
        observer_trust=tuple(observer["trust"] for observer in observers),
        producers={producer.pop("id"): ProducerTelemetry(**producer) for producer in producers},
        ranks=tuple(RankTelemetry(**rank) for rank in ranks),
        **fields,
    )
