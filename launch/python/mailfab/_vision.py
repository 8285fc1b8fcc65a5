"""Turns camera frames into signals, and cuts the chosen tiles out in colour."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from . import _native
from ._common import ON_HOST, WRITES, Resource
from ._decision import Decision, Place
from ._device import Device
from ._errors import ArgumentError, ClosedError
from ._frame import Described, Frame, describe, pitch_of
from ._frameworks import StreamLike, TensorLike, is_on_host
from ._native import Block, Tensor
from ._peripheral import PeripheralMailbox
from ._pool import Pool
from ._rounds import Rounds

_WEIGHTS, _MIN_SCORE, _KEPT_ROUNDS, _ = _native.vision_defaults()
_TILE_ALIGNMENT = 256
# A block holds one round's tiles, and those of five rounds may be out at once.
_POOL_BLOCKS = 6
_LEAST_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class Camera:
    """`producer` is its id in the job. `mask` is [H, W] of uint8 or bool on the host; 0 excludes."""

    producer: int
    width: int
    height: int
    mask: TensorLike = None


@dataclass(frozen=True)
class CameraInfo:
    """Tiles count along rows of `columns`, from the top left. Each frame pushes `records` signals."""

    width: int
    height: int
    tiles: int
    columns: int
    tile_width: int
    tile_height: int
    records: int


class _Observed(NamedTuple):
    """A round, with the object and the cameras that it had."""

    handle: object
    cameras: dict[int, CameraInfo]
    frames: dict[int, tuple[int, Described]]  # by camera, each with its number


class Vision(Resource):
    """Scores the tiles of this rank's cameras: squares of side `tile`, or (width, height) crops of objects.

    `weights` and `min_score` are what its four observers need of the rounds.
    """

    cameras: dict[int, CameraInfo]
    weights: dict[str, float]
    min_score: float

    def __init__(
        self,
        device: Device,
        cameras: Iterable[Camera],
        *,
        tile: int = 64,
        crop: tuple[int, int] | None = None,
    ) -> None:
        self._device = device
        self._shape = tile, crop or (0, 0)
        self._handle, self.cameras = self._create(cameras)
        self.weights = dict(_WEIGHTS)
        self.min_score = _MIN_SCORE
        self._last_numbers: dict[int, int] = {}
        self._kept: dict[int, _Observed] = {}  # by round
        self._pools: list[Pool] = []

    def _create(self, cameras: Iterable[Camera]) -> tuple[object, dict[int, CameraInfo]]:
        masks: list[Tensor] = []
        described = [self._describe_camera(camera, masks) for camera in cameras]
        handle = _native.vision_create(self._device._handle, described, *self._shape)
        producers = [camera["producer"] for camera in described]
        return handle, {id: CameraInfo(**_native.vision_camera(handle, id)) for id in producers}

    def set_cameras(
        self, cameras: Iterable[Camera], *, fresh: Iterable[int] = (), stream: StreamLike = None
    ) -> None:
        """Replaces the cameras from the next `observe`. The tiles of earlier rounds can still be cut.

        A camera keeps what it has learnt, unless its size or mask changes or its producer is in `fresh`.
        """
        if self.closed:
            raise ClosedError("the vision object is closed")
        address = self._device._address(stream)
        handle, listed = self._create(cameras)
        for producer in (listed.keys() & self.cameras.keys()) - set(fresh):
            with suppress(ArgumentError):  # the state does not fit
                _native.vision_inherit(handle, self._handle, producer, address)
        self._device._retain(self._handle, stream)
        self._handle, self.cameras = handle, listed

    def export_state(self, producer: int, *, stream: StreamLike = None) -> bytes:
        """All that a camera has learnt. It waits for the stream."""
        return _native.vision_export(self._handle, producer, self._device._address(stream))

    def import_state(self, producer: int, state: bytes, *, stream: StreamLike = None) -> None:
        """Raises ArgumentError if the state is damaged, or of another size, mask, tile or crop."""
        _native.vision_import(self._handle, producer, state, self._device._address(stream))

    def _describe_camera(self, camera: Camera, masks: list[Tensor]) -> dict[str, int]:
        fields = {"producer": camera.producer, "width": camera.width, "height": camera.height}
        if camera.mask is not None:
            what = f"the mask of camera {camera.producer}"
            masks.append(mask := self._device._import(camera.mask, None, ON_HOST))
            if not is_on_host(mask):
                raise ArgumentError(f"{what} is on the wrong device: it must be in host memory")
            fields |= {
                "mask_pitch": pitch_of(what, mask, (camera.height, camera.width)),
                "mask": mask.address,
            }
        return fields

    def observe(
        self,
        frames: Sequence[Frame | TensorLike | None],
        into: Rounds | PeripheralMailbox,
        *,
        round: int | None = None,
        stream: StreamLike = None,
    ) -> int:
        """Scores a frame, or None, for each camera in order, and returns the number of signals.

        The signals count for the open round of `into`, or go to a mailbox as those of `round`. Frames of the
        last four rounds are kept; leave one unchanged until its tiles are cut. Use one stream for all calls.
        """
        signals = into.signals if isinstance(into, Rounds) else into
        if isinstance(into, Rounds) == (round is not None):
            raise ArgumentError("a mailbox needs `round`, and the rounds know their own")
        round = into.round if isinstance(into, Rounds) else round or 0
        if signals._device is not self._device:
            raise ArgumentError("the mailbox or the rounds are on the wrong device")
        if len(frames) != len(self.cameras):
            raise ArgumentError(f"there are {len(frames)} frames for {len(self.cameras)} cameras")
        seen = {}
        for (producer, camera), given in zip(self.cameras.items(), frames, strict=True):
            if given is not None:
                frame = given if isinstance(given, Frame) else Frame(given)
                number = self._last_numbers.get(producer, -1) + 1 if frame.number is None else frame.number
                what = f"the frame of camera {producer}"
                if number < 0:
                    raise ArgumentError(f"the number of {what} is negative")
                seen[producer] = (
                    number,
                    describe(self._device, what, frame, camera.width, camera.height, stream),
                )
        listed = [seen[producer][1].fields if producer in seen else {} for producer in self.cameras]
        records = _native.vision_observe(
            self._handle, listed, round, signals._handle, self._device._address(stream)
        )
        self._device._retain(seen, stream)
        self._kept = {at: kept for at, kept in self._kept.items() if 0 < round - at < _KEPT_ROUNDS} | {
            round: _Observed(self._handle, self.cameras, seen)
        }
        self._last_numbers |= {producer: number for producer, (number, _) in seen.items()}
        if isinstance(into, Rounds):
            into._signalled += records
        return records

    def check(self) -> None:
        """Raises once a mailbox has refused one of its signals. A GPU shows that after the work has run."""
        for handle in {self._handle, *(observed.handle for observed in self._kept.values())}:
            _native.vision_check(handle)

    def _locate(self, producer: int, tile: int, round: int) -> tuple[Place, int]:
        handle, _, frames = self._kept.get(round) or _Observed(self._handle, self.cameras, {})
        # Another observer may score a camera that has no frame.
        number = frames[producer][0] if producer in frames else self._last_numbers.get(producer, 0)
        rect, label = _native.vision_locate(handle, producer, tile, round, number)
        return Place(producer, number, *rect), label

    def locate(self, producer: int, tile: int, round: int) -> Place:
        """Where a tile of one of its cameras lay in one of the last four rounds."""
        return self._locate(producer, tile, round)[0]

    def label(self, producer: int, tile: int, round: int) -> int:
        """The tile's place as a label for the rounds, from which Place.of reads it on any rank."""
        return self._locate(producer, tile, round)[1]

    def cut(self, tiles: Decision | Iterable[Place], *, stream: StreamLike = None) -> list[Tensor]:
        """Cuts a decision's `outgoing`, or any places of the kept frames, into uint8 RGB [3, h, w].

        The tiles lie in this object's pools, which grow only until they hold all that are out at once.
        """
        if isinstance(tiles, Decision):
            tiles = [self.locate(choice.producer, choice.tile, tiles.round) for choice in tiles.outgoing]
        places = list(tiles)
        if not places:
            return []
        kept = {
            (source, number): observed
            for observed in self._kept.values()
            for source, (number, _) in observed.frames.items()
        }
        offsets = [0]
        for place in places:
            self._check_place(place, kept.get(place[:2]))
            offsets.append(offsets[-1] - 3 * place.width * place.height // -_TILE_ALIGNMENT * _TILE_ALIGNMENT)
        block = self._acquire(offsets.pop(), stream)
        start = self._device._import(block, stream, WRITES).address
        by_handle: dict[object, list[tuple[Described, Place, int]]] = {}
        for place, offset in zip(places, offsets, strict=True):
            handle, _, frames = kept[place[:2]]
            by_handle.setdefault(handle, []).append((frames[place.source][1], place, start + offset))
        for handle, cuts in by_handle.items():
            self._cut(handle, cuts, stream)
        return [
            _native.block_part(block, offset, (3, place.height, place.width), "uint8")
            for place, offset in zip(places, offsets, strict=True)
        ]

    def _cut(self, handle: object, cuts: list[tuple[Described, Place, int]], stream: StreamLike) -> None:
        frames = {place[:2]: frame for frame, place, _ in cuts}
        index = {key: at for at, key in enumerate(frames)}
        _native.vision_cut(
            handle,
            [frame.fields for frame in frames.values()],
            [(index[place[:2]], place.source, place[2:], address) for _, place, address in cuts],
            self._device._address(stream),
        )
        self._device._retain((handle, frames), stream)

    def _check_place(self, place: Place, observed: _Observed | None) -> None:
        if observed is None:
            raise ArgumentError(
                f"camera {place.source} had no frame {place.frame} in the last {_KEPT_ROUNDS} rounds"
            )
        camera = observed.cameras[place.source]
        if not (
            0 <= place.x < place.x + place.width <= camera.width
            and 0 <= place.y < place.y + place.height <= camera.height
        ):
            raise ArgumentError(f"{place} does not lie inside its frame of {camera.width} by {camera.height}")

    def _acquire(self, size: int, stream: StreamLike) -> Block:
        for pool in self._pools:
            if (
                pool.block_bytes >= size
                and (block := pool.try_acquire(size, "uint8", stream=stream)) is not None
            ):
                return block
        pool = Pool(self._device, max(1 << (size - 1).bit_length(), _LEAST_BLOCK_BYTES), _POOL_BLOCKS)
        self._pools.append(pool)
        return pool.acquire(size, "uint8", stream=stream)

    def close(self) -> None:
        """Waits for its queued work. Tiles that it has cut stay readable until they end."""
        if not self.closed:
            self._device._finish_retained()
        super().close()
        self._kept.clear()
        self._pools.clear()  # each closes once its tiles have ended
