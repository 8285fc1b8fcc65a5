"""The camera engine behind `mailfab run`."""

import atexit
import contextlib
import importlib
import json
import logging
import os
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from types import TracebackType
from typing import IO, Any, Literal, Self, TypeAlias, get_args

from . import _native
from ._common import code_of, is_failure
from ._detector import Detector, Model, Path
from ._device import Backend, device_options
from ._errors import ArgumentError, ClosedError, Error, StateError, UnavailableError, error_for, text_of
from ._fabric import Transport
from ._models.host import Host

Decoder: TypeAlias = Literal["auto", "gpu", "cpu"]
MessageKind: TypeAlias = Literal["notice", "warning", "progress", "summary"]

_NO_FOCUS = 0xFFFFFFFF  # MFAB_SITE_NO_FOCUS
_WAITING_ROUNDS = 64  # that a slow reader may fall behind, before the rounds wait for it
_SIGNAL_POLL_S = 0.1  # a signal that lands on another thread does not end the main one's wait

# The parameters of `Site` that the C options have under the same names.
_POSITIVE_OPTIONS = ("passes", "frames", "tile", "confidence")
_PLAIN_OPTIONS = ("live", "pin", "ttl", "cap", "floor", "revisit", "verify", "service", "evict", "bind_cores")
_TEXT_OPTIONS = ("mask", "analyser", "truth", "token", "state")
_OUTPUT_OPTIONS = ("detections", "decisions", "summary", "report", "metrics", "overlay")


@dataclass(frozen=True)
class Source:
    """A file, a URL or a camera, with its name in the outputs. The dark parts of `mask` are excluded.

    `classes`, `cap` and `floor` default to the site's. `rate` is the most frames a second that are scored.
    With `is_secret`, messages have the name and no part of the location.
    """

    location: Path
    name: str | None = None
    mask: Path | None = None
    classes: str | Iterable[str | int] | None = None
    cap: int | None = None
    floor: int | None = None
    rate: float | None = None
    is_secret: bool = False


@dataclass(frozen=True)
class SourceStatus:
    """Only the rank `home` knows the health and the counts before the run is over."""

    name: str
    health: Literal["ok", "stalled", "frozen", "down", "ended"]
    decoder: Literal["none", "cpu", "gpu"]
    home: int
    width: int
    height: int
    frames: int
    dropped: int
    outages: int


@dataclass(frozen=True, slots=True)
class Detection:
    """An object in one frame, in that frame's pixels. `name` is the source's, and `id` follows the object.

    `time` is in seconds: since 1970 in a live run, and else since the source's first frame.
    """

    source: int
    name: str
    frame: int
    time: float
    id: int
    class_id: int
    label: str
    confidence: float
    x: float
    y: float
    width: float
    height: float


Sources: TypeAlias = Path | Source | Iterable[Path | Source] | Mapping[str, Path]


def load_engine() -> Any:
    try:
        engine = importlib.import_module("mailfab._engine")
    except ImportError as error:
        raise UnavailableError(f"the camera engine cannot be loaded: {error}") from error
    engine.set_error_hook(error_for)
    return engine


def _encode(text: Path | None) -> bytes | None:
    return None if text is None else os.fsencode(text)


def _join(items: str | Iterable[str | int] | None) -> str | None:
    return items if items is None or isinstance(items, str) else ",".join(map(str, items))


def _fields_of(source: Source) -> dict[str, object]:
    texts = {
        "location": source.location,
        "name": source.name,
        "mask": source.mask,
        "classes": _join(source.classes),
    }
    return vars(source) | {name: _encode(text) for name, text in texts.items()}


def _list_sources(given: Sources) -> list[dict[str, object]]:
    if isinstance(given, Mapping):
        given = [Source(location, name) for name, location in given.items()]
    each = [given] if isinstance(given, str | os.PathLike | Source) else given
    sources = [source if isinstance(source, Source) else Source(source) for source in each]
    return [_fields_of(source) for source in sources]


def _name_of(detector: Detector | Model | None) -> Path | None:
    model = detector.model if isinstance(detector, Detector) else detector
    return getattr(model, "__name__", type(model).__name__) if callable(model) else model


def _is_plug_in(model: Model) -> bool:
    return not callable(model) and any(fnmatch(os.fspath(model), each) for each in ("*.so", "*.so.[0-9]*"))


def _read_config(engine: Any, path: Path) -> tuple[object, Detector | Model | None, str | None]:
    """The library's config, with its detector and its summary's file."""
    config, model, layout, picture, labels, summary = engine.read_config(os.fsencode(path))
    model, layout, labels, summary = (text and os.fsdecode(text) for text in (model, layout, labels, summary))
    if model is not None and not _is_plug_in(model):
        model = Detector(model, layout=layout, picture=picture if all(picture) else None, labels=labels)
    return config, model, summary


def _host_for(detector: Detector | Model | None) -> Host | None:
    """None for a plug-in, which the engine loads itself."""
    if isinstance(detector, Detector):
        return Host(detector)
    if detector is None or _is_plug_in(detector):
        return None
    return Host(Detector(detector))


def _engine_options(given: Mapping[str, Any]) -> dict[str, object]:
    """The parameters of `Site`, with the names and types of the C options."""
    for name in _POSITIVE_OPTIONS:
        if given[name] is not None and not given[name] > 0:  # the library takes 0 for its default
            raise ArgumentError(f"{name} must be above 0, and is {given[name]}")
    texts = {name: given[name] for name in _TEXT_OPTIONS + _OUTPUT_OPTIONS} | {
        "detector": _name_of(given["detector"]),
        "classes": _join(given["classes"]),
        "listen": None if given["listen"] is None else str(given["listen"]),
        "hosts": _join(given["hosts"]),
    }
    return {
        **device_options(given["backend"], given["gpu"], given["timeout"]),
        **{name: _encode(text) for name, text in texts.items()},
        **{name: given[name] for name in _POSITIVE_OPTIONS + _PLAIN_OPTIONS},
        **dict(zip(("crop_width", "crop_height"), given["crop"] or (), strict=False)),
        "work_us": given["work"],
        "focus": _NO_FOCUS if given["focus"] == 0 else given["focus"],
        "decoder": code_of("the decoder", given["decoder"], get_args(Decoder)),
        "transport": code_of("the transport", given["transport"], get_args(Transport)),
    }


def _log(kind: MessageKind, text: str) -> None:
    if kind != "progress":
        logging.getLogger("mailfab").log(logging.WARNING if kind == "warning" else logging.INFO, "%s", text)


class Site:
    """Plays sources, finds their objects, and writes the outputs, alone or on the launcher's ranks.

    The options are those of `mailfab run`, and None is an option's default. Opening, playing and closing are
    collective. A site plays once: by `run`, or while it is iterated over. One rank gets all the detections.
    A `config` file gives the sources, and each option that is left at its default. A `service` plays until
    it is stopped, as `mailfab serve` does, and its cameras can change.

    `on_message(kind, text)` is called from the engine's thread; the default logs to the logger "mailfab".
    """

    rank: int
    ranks: int
    sources: tuple[SourceStatus, ...]
    summary: dict[str, Any] | None

    def __init__(
        self,
        sources: Sources = (),
        detector: Detector | Model | None = None,
        *,
        passes: int | None = None,
        classes: str | Iterable[str | int] | None = None,
        confidence: float | None = None,
        frames: int | None = None,
        live: bool = False,
        decoder: Decoder = "auto",
        mask: Path | None = None,
        tile: int | None = None,
        crop: tuple[int, int] | None = None,
        focus: int | None = None,
        pin: int = 0,
        ttl: int = 0,
        cap: int = 0,
        floor: int = 0,
        revisit: int = 0,
        weights: Sequence[float] | None = None,
        analyser: Path | None = None,
        truth: Path | None = None,
        work: int = 0,
        verify: bool = False,
        detections: Path | None = None,
        decisions: Path | None = None,
        summary: Path | None = None,
        report: Path | None = None,
        metrics: Path | None = None,
        overlay: Path | None = None,
        listen: str | int | None = None,
        token: str | None = None,
        hosts: str | Iterable[str] | None = None,
        state: Path | None = None,
        config: Path | None = None,
        service: bool = False,
        backend: Backend = "auto",
        gpu: int | None = None,
        transport: Transport = "auto",
        timeout: float | None = None,
        evict: float | None = None,
        bind_cores: bool = False,
        on_message: Callable[[MessageKind, str], None] = _log,
    ) -> None:
        given = dict(locals())  # first, so that it holds only the parameters
        self.summary, self.sources = None, ()
        self._on_message = on_message
        self._scratch: IO[bytes] | None = None
        self._player: threading.Thread | None = None
        self._is_playing = self._is_abandoned = self._is_closed = self._is_writer = False
        self._rounds: deque[list[dict[str, Any]]] = deque()
        self._changed = threading.Condition()
        self._failure: BaseException | None = None
        self._process = os.getpid()
        try:
            self._prepare(given)
        except (Error, TypeError, ValueError) as error:
            self._drop_scratch()
            with contextlib.suppress(Error):  # the rank still joins, to tell the others why
                _native.fabric_open({}, text_of(error))
            raise
        self._open()

    def _prepare(self, given: Mapping[str, Any]) -> None:
        """Hands the parameters of `Site` to the engine, which joins no rank yet."""
        self._engine = load_engine()
        sources = _list_sources(given["sources"])
        config, its_detector, its_summary = None, None, None
        if given["config"] is not None:
            if sources:
                raise ArgumentError("the sources are the cameras of the config file, so give no others")
            config, its_detector, its_summary = _read_config(self._engine, given["config"])
        detector = its_detector if given["detector"] is None else given["detector"]
        summary = its_summary if given["summary"] is None else given["summary"]
        self._host = _host_for(detector)
        self._summary_path = self._choose_summary(summary)
        options = _engine_options({**given, "detector": detector, "summary": self._summary_path})
        if config:  # an option that is left at its default is the file's
            options = {name: value for name, value in options.items() if value}
        self._handle = self._engine.site_new(options, sources, given["weights"], self._host, config)

    def _choose_summary(self, path: Path | None) -> Path | None:
        if path is not None or not self._engine.writes_json():
            return path
        self._scratch = tempfile.TemporaryFile()  # noqa: SIM115
        return f"/dev/fd/{self._scratch.fileno()}"

    def _drop_scratch(self) -> None:
        if self._scratch:
            self._scratch.close()

    def _open(self) -> None:
        try:
            with self._naming_the_cause():
                self.rank, self.ranks = self._engine.site_open(self._handle, self._tell)
            self._read_sources()
            self._raise_failure()
        except BaseException as error:
            self._close(error)
            raise
        atexit.register(self._close_at_exit)

    @contextlib.contextmanager
    def _naming_the_cause(self) -> Iterator[None]:
        """Joins the model's own exception, with its traceback, to the engine's."""
        try:
            yield
        except Error as error:
            cause = self._host.error if self._host else None
            raise error from cause.__cause__ if isinstance(cause, Error) else cause

    def _read_sources(self) -> None:
        self.sources = tuple(SourceStatus(**status) for status in self._engine.site_sources(self._handle))

    def _read_summary(self) -> None:
        path = self._summary_path
        if self._is_writer and path not in (None, "-") and path and os.path.isfile(path):
            with open(path, "rb") as file, contextlib.suppress(ValueError):  # a file that others write to
                self.summary = json.load(file)

    def _raise_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    # These three run on the player's thread, within the engine.

    def _tell(self, code: int, text: str) -> None:
        kind = get_args(MessageKind)[code]
        self._is_writer |= kind == "summary"
        try:
            self._read_sources()
            self._on_message(kind, text)
        except BaseException as error:
            self._failure = self._failure or error
            self.stop()

    def _keep_round(self, found: list[dict[str, Any]]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: len(self._rounds) < _WAITING_ROUNDS or self._is_abandoned)
            if not self._is_abandoned:
                self._rounds.append(found)
                self._changed.notify_all()

    def _play(self, keeps_rounds: bool) -> None:
        try:
            try:
                with self._naming_the_cause():
                    self._engine.site_run(
                        self._handle, self._tell, self._keep_round if keeps_rounds else None
                    )
            finally:
                self._read_sources()
                self._read_summary()
        except BaseException as error:
            self._failure = self._failure or error
        with self._changed:
            self._is_playing = False
            self._changed.notify_all()

    def _next_round(self) -> list[dict[str, Any]] | None:
        with self._changed:
            while self._is_playing and not self._rounds:
                self._changed.wait(_SIGNAL_POLL_S)
            self._changed.notify_all()
            return self._rounds.popleft() if self._rounds else None

    def _finish(self) -> None:
        """Ends the run in order, if it is still on. Its outputs are then complete."""
        with self._changed:
            self._is_abandoned = True
            self._changed.notify_all()
            self.stop()
            while self._is_playing and self._player and self._player.is_alive():
                self._changed.wait(_SIGNAL_POLL_S)

    def _each_round(self, keeps_rounds: bool) -> Generator[list[Detection], None, None]:
        with self._changed:
            if self._is_closed:
                raise ClosedError("the site is closed")
            if self._player:
                raise StateError("a site plays once; close it, and open another")
            self._player = threading.Thread(
                target=self._play, args=(keeps_rounds,), name="mailfab", daemon=True
            )
            self._is_playing = True
            self._player.start()
        try:
            while (found := self._next_round()) is not None:
                yield [Detection(**fields) for fields in found]
        finally:
            self._finish()
        self._raise_failure()

    def __iter__(self) -> Iterator[Detection]:
        """Plays, and gives each object of each frame. Leaving the loop ends the run in order."""
        with contextlib.closing(self._each_round(True)) as rounds:
            for found in rounds:
                yield from found

    def run(self, on_detections: Callable[[list[Detection]], object] | None = None) -> dict[str, Any] | None:
        """Plays to the end, and returns `summary`. The callback gets each round's objects, on this thread."""
        with contextlib.closing(self._each_round(on_detections is not None)) as rounds:
            for found in rounds:
                if on_detections:
                    on_detections(found)
        return self.summary

    def stop(self) -> None:
        """Asks the run to end in order on every rank, and does not wait. Any thread or signal handler may."""
        self._engine.site_stop(self._handle)

    def set_sources(self, sources: Sources) -> None:
        """Gives a service these cameras, in place of all that it has. One that is unchanged plays on.

        Call it on every rank. After an error nothing changes. Any thread may call.
        """
        if self._is_closed:
            raise ClosedError("the site is closed")
        self._engine.site_set_sources(self._handle, _list_sources(sources))

    def reload(self) -> None:
        """Has a service read its config file again, and open its outputs again. It is called as `stop` is."""
        self._engine.site_reload(self._handle)

    def leave(self) -> None:
        """Has this rank of a service give its cameras to the others, and end. It is called as `stop` is."""
        self._engine.site_leave(self._handle)

    @property
    def closed(self) -> bool:
        """Whether the site has been closed."""
        return self._is_closed

    def _close(self, error: BaseException | None) -> None:
        if threading.current_thread() is self._player:
            raise StateError("on_message cannot close the site; call stop")
        self._finish()
        with self._changed:
            if self._is_closed:
                return
            self._is_closed = True
        atexit.unregister(self._close_at_exit)
        self._drop_scratch()
        # A run has ended on every rank. Before one, the others have to be told.
        cause = text_of(error) if error and not self._player else None
        with contextlib.suppress(*[Error] if error else []):
            self._engine.site_close(self._handle, cause)
            self._raise_failure()  # of a run whose loop was left early

    def _close_at_exit(self) -> None:
        if os.getpid() == self._process:
            self._close(StateError("it exited without closing the site"))

    def close(self) -> None:
        """Ends the run in order if it is still on, and frees the site."""
        self._close(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._close(error if is_failure(error) else None)
