"""A mailbox fabric for GPUs. Tensors go in and out by DLPack, without a copy.

Start at `Fabric` to pass tensors between ranks, `Router` for a mixture of experts, or `Site` to find objects
in videos. Devices, mailboxes and most other objects have `close()` and `closed`, and work in a `with` block.
Closing one also closes what was made on it, and ends other threads' waits on those.
"""

from . import _errors, _frameworks, _message, _native
from ._about import Setting, build_info, launcher_rank, settings
from ._about import version as _version
from ._attention import propose_tiles
from ._batch import Batch
from ._decision import Choice, Decision, Place
from ._detector import Detector
from ._device import Device, DeviceInfo, Stream
from ._errors import (
    ArgumentError,
    BackendError,
    ClosedError,
    DeadlineError,
    Error,
    EvictedError,
    LimitError,
    OutOfMemoryError,
    PeerError,
    StateError,
    UnavailableError,
)
from ._fabric import Fabric, Region
from ._focus import Demoted, FocusMailbox, FocusStats
from ._frame import Frame
from ._members import Member, MemberChange
from ._monitor import Monitor
from ._native import Block, Lease, Tensor
from ._offer import Outcome
from ._peripheral import PeripheralMailbox, PeripheralStats, Subscription, SubscriptionStats, Writer
from ._pool import Pool
from ._producers import Change, Producer, Reconfiguration, Terms
from ._rounds import Rounds, RoundsStats, Seat
from ._router import Answered, Routed, Router, RouteTraffic, Sent
from ._site import Detection, Site, Source, SourceStatus
from ._telemetry import (
    Backlog,
    FabricStats,
    LinkInfo,
    MailboxTelemetry,
    ProducerTelemetry,
    RankInfo,
    RankTelemetry,
    Telemetry,
)
from ._vision import Camera, CameraInfo, Vision

_native.set_hooks(
    _errors.error_for,
    ClosedError,
    _frameworks.choose_stream,
    _frameworks.ask_for_capsule,
    _frameworks.view_in,
    _message.unpack,
)

__version__ = _version()

__all__ = [
    "Answered",
    "ArgumentError",
    "BackendError",
    "Backlog",
    "Batch",
    "Block",
    "Camera",
    "CameraInfo",
    "Change",
    "Choice",
    "ClosedError",
    "DeadlineError",
    "Decision",
    "Demoted",
    "Detection",
    "Detector",
    "Device",
    "DeviceInfo",
    "Error",
    "EvictedError",
    "Fabric",
    "FabricStats",
    "FocusMailbox",
    "FocusStats",
    "Frame",
    "Lease",
    "LimitError",
    "LinkInfo",
    "MailboxTelemetry",
    "Member",
    "MemberChange",
    "Monitor",
    "OutOfMemoryError",
    "Outcome",
    "PeerError",
    "PeripheralMailbox",
    "PeripheralStats",
    "Place",
    "Pool",
    "Producer",
    "ProducerTelemetry",
    "RankInfo",
    "RankTelemetry",
    "Reconfiguration",
    "Region",
    "Rounds",
    "RoundsStats",
    "RouteTraffic",
    "Routed",
    "Router",
    "Seat",
    "Sent",
    "Setting",
    "Site",
    "Source",
    "SourceStatus",
    "StateError",
    "Stream",
    "Subscription",
    "SubscriptionStats",
    "Telemetry",
    "Tensor",
    "Terms",
    "UnavailableError",
    "Vision",
    "Writer",
    "build_info",
    "launcher_rank",
    "propose_tiles",
    "settings",
]
