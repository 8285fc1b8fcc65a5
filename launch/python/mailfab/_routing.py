"""A router's calls on arrays of PyTorch, CuPy or NumPy, as they stand: no gradients, and no copies."""

import contextlib
import math
import sys
import zlib
from types import ModuleType
from typing import Any, NamedTuple

from . import _native
from ._common import WRITES, is_dense
from ._device import Device
from ._errors import ArgumentError, LimitError
from ._frameworks import TensorLike, allocate, dtype_name

ANSWER_TYPES = ("bfloat16", "float16", "float32")
FP8, FP8_BLOCK = "float8_e4m3fn", 128
_ANY = -1  # for a side


class Grouping(NamedTuple):
    """`align` is 0 for rows that stay by sender."""

    align: int = 0
    capacity: int = 0
    scales_by_column: bool = False
    zeroed: bool = False  # the padding, which only PyTorch asks for


class Sent(NamedTuple):
    """A dispatch that awaits its receive."""

    rows: TensorLike
    ids: TensorLike
    weights: TensorLike | None
    scales: TensorLike | None
    fp8: bool
    flight: int
    gradients: int = 0  # a bit each for the rows and the weights, on which the ranks must agree


class _Layout(NamedTuple):
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str


def framework_of(array: TensorLike) -> ModuleType:
    for name, kind in (("torch", "Tensor"), ("cupy", "ndarray"), ("numpy", "ndarray")):
        if (module := sys.modules.get(name)) and isinstance(array, getattr(module, kind)):
            return module
    raise TypeError(f"a router takes arrays of PyTorch, CuPy or NumPy, and not {type(array).__name__}")


def _dense_copy(array: TensorLike) -> TensorLike:
    return array.contiguous() if hasattr(array, "contiguous") else array.copy(order="C")


def arriving_form(sent: Sent) -> tuple[int, int]:
    """The values and the scales of a row, as it arrives."""
    width = sent.rows.shape[1]
    return width, -(-width // FP8_BLOCK) if sent.fp8 else 0 if sent.scales is None else sent.scales.shape[1]


def _form_of(sent: Sent) -> object:
    return *arriving_form(sent), FP8 if sent.fp8 else dtype_name(sent.rows.dtype)


class Routing:
    def __init__(self, device: Device, ranks: int, options: dict[str, Any]) -> None:
        self.handle = _native.router_open(device._handle, options)
        self.device = device
        self.ranks = ranks
        self.max_rows: int = options["max_rows"]
        self.top_k: int = options["top_k"]
        self.experts: int = options["experts"]
        self.answer_bytes: int = options["answer_bytes"]
        self.local_experts: int = _native.router_info(self.handle)["local_experts"]
        self.views: dict[tuple[object, ...], TensorLike] = {}
        self._forms: dict[tuple[int, str], object] = {}  # of each flight's last calls
        self._place = "cpu" if device.info.ordinal < 0 else f"cuda:{device.info.ordinal}"

    def stream(self) -> int:
        return self.device._address(None)

    def _describe(self, what: str, array: TensorLike, flags: int = 0) -> _Layout:
        """PyTorch's tensors are read directly, since DLPack is slower and refuses gradients."""
        if framework_of(array).__name__ != "torch":
            tensor = self.device._import(array, None, flags)
            return _Layout(tensor.address, tensor.shape, tensor.strides, tensor.dtype)
        if str(array.device) != self._place:
            raise ArgumentError(f"{what} must be on {self._place}, and not on {array.device}")
        if array.is_conj() or array.is_neg():
            raise ArgumentError(f"{what} are conjugated or negated lazily; call resolve_conj or resolve_neg")
        return _Layout(array.data_ptr(), tuple(array.shape), array.stride(), dtype_name(array.dtype))

    def _read(
        self,
        what: str,
        array: TensorLike,
        shape: tuple[int, ...],
        dtypes: tuple[str, ...] = (),
        flags: int = 0,
    ) -> _Layout:
        layout = self._describe(what, array, flags)
        fits = len(shape) == len(layout.shape) and all(
            wanted in (_ANY, side) for wanted, side in zip(shape, layout.shape, strict=True)
        )
        if not fits:
            sides = ", ".join("any" if side == _ANY else str(side) for side in shape)
            raise ArgumentError(f"{what} must have the shape [{sides}], and not {list(layout.shape)}")
        if dtypes and layout.dtype not in dtypes:
            raise ArgumentError(f"{what} must be {' or '.join(dtypes)}, and not {layout.dtype}")
        return layout

    def _read_dense(
        self,
        what: str,
        array: TensorLike,
        shape: tuple[int, ...],
        dtypes: tuple[str, ...],
        copies: list[object],
    ) -> _Layout:
        """`copies` keeps a dense copy until the call. The framework then frees it in stream order."""
        layout = self._read(what, array, shape, dtypes)
        if is_dense(layout.shape, layout.strides):
            return layout
        copies.append(_dense_copy(array))
        return self._describe(what, copies[-1])

    def _output(self, what: str, array: TensorLike, shape: tuple[int, ...], dtypes: tuple[str, ...]) -> int:
        layout = self._read(what, array, shape, dtypes, WRITES)
        if not is_dense(layout.shape, layout.strides):
            raise ArgumentError(f"{what} must be dense, and has the strides {layout.strides}")
        return layout.address

    def empty(self, framework: ModuleType, shape: tuple[int, ...], dtype: str) -> TensorLike:
        array = allocate(framework, shape, dtype, self.device.info.ordinal)[0]
        if array is None:
            raise ArgumentError(f"{framework.__name__} cannot make an array of {dtype} on {self._place}")
        return array

    def _rows(self, sent: Sent, copies: list[object]) -> tuple[object, ...]:
        rows = self._read("the rows", sent.rows, (_ANY, _ANY), ("bfloat16",) * sent.fp8)
        count, width = rows.shape
        if rows.strides[1] != 1 or rows.strides[0] < width:
            rows = self._read_dense("the rows", sent.rows, rows.shape, (), copies)
        ids = self._read_dense("the ids", sent.ids, (count, self.top_k), ("int32", "int64"), copies)
        weights = scales = _Layout(0, (0, 0), (0, 0), "")
        if sent.weights is not None:
            weights = self._read_dense("the weights", sent.weights, ids.shape, ("float32",), copies)
        if sent.scales is not None:
            scales = self._read("the scales", sent.scales, (count, _ANY), ("float32",))
            if min(scales.strides) <= 0:
                scales = self._read_dense("the scales", sent.scales, scales.shape, (), copies)
        size = sent.rows.dtype.itemsize
        return (
            *(rows.address, count, width * size, rows.strides[0] * size if count > 1 else 0),
            *(ids.address, ids.dtype == "int64", weights.address),
            *(scales.address, scales.shape[1], tuple(max(stride, 0) for stride in scales.strides), sent.fp8),
            zlib.crc32((FP8 if sent.fp8 else rows.dtype).encode()) ^ sent.gradients,
        )

    def view(self, framework: ModuleType, flight: int, part: str, dtype: str, *sides: int) -> TensorLike:
        """A part of the arrivals, as [ranks, *sides]."""
        key = (framework, flight, part, dtype, sides)
        if (view := self.views.get(key)) is not None:
            return view
        arrivals = _native.router_arrivals(self.handle, flight)
        size = self.empty(framework, (0,), dtype).dtype.itemsize
        used = math.prod(sides)
        if part == "answers" and sides[-1] * size > self.answer_bytes:
            raise ArgumentError(
                f"an answer has {sides[-1] * size} bytes, and the router holds {self.answer_bytes}"
            )
        stride = {"rows": arrivals["row_stride"] // size, "scales": arrivals["scale_stride"]}.get(part, used)
        shares = _native.router_view(self.handle, arrivals[part], (self.ranks, stride), dtype)
        # A view that was made in inference mode could not be written outside of it.
        with getattr(framework, "inference_mode", contextlib.nullcontext)(False):
            view = self.views[key] = shares.to(framework)[:, :used].reshape(self.ranks, *sides)
        return view

    def _require_last(self, flight: int, part: str, form: object) -> None:
        """The library writes by the flight's own sizes, so a handle of an earlier step would overrun."""
        if self._forms.get((flight, part), form) != form:
            raise ArgumentError(f"the {part} are not those that flight {flight} has now")

    def _note_rows(self, sent: Sent) -> None:
        self._forms[sent.flight, "ids"] = sent.ids.shape[0]
        self._forms[sent.flight, "rows"] = _form_of(sent)

    def dispatch_send(self, sent: Sent) -> None:
        copies: list[object] = []
        _native.router_dispatch(self.handle, sent.flight, self._rows(sent, copies), None, self.stream())
        self._note_rows(sent)

    def dispatch(self, sent: Sent, grouping: Grouping, sends: bool) -> list[TensorLike]:
        """The rows, scales, experts, weights and counts; then the origins, or the starts and the entries."""
        copies: list[object] = []
        rows = self._rows(sent, copies) if sends else None
        framework = framework_of(sent.rows)
        dtype = FP8 if sent.fp8 else dtype_name(sent.rows.dtype)
        width, scales = arriving_form(sent)
        if not sends:
            self._require_last(sent.flight, "rows", _form_of(sent))
        parts = self._make_groups(framework, grouping, dtype, width, scales) if grouping.align else []
        addresses = [self._describe("the groups", part).address for part in parts]
        groups = (*grouping[:3], *addresses) if parts else ()
        _native.router_dispatch(self.handle, sent.flight, rows, groups, self.stream())
        if sends:
            self._note_rows(sent)
        self._forms[sent.flight, "groups"] = grouping[:2]
        if parts:
            return parts
        forms = (
            ("rows", dtype, self.max_rows, width),
            ("scales", "float32", self.max_rows, scales),
            ("experts", "int32", self.max_rows, self.top_k),
            ("weights", "float32", self.max_rows, self.top_k),
            ("counts", "int32"),
            ("origins", "int32", self.max_rows),
        )
        return [self.view(framework, sent.flight, *form) for form in forms]

    def _make_groups(
        self, framework: ModuleType, grouping: Grouping, dtype: str, width: int, scales: int
    ) -> list[TensorLike]:
        capacity = grouping.capacity
        forms = (
            ((capacity, width), dtype),
            ((scales, capacity) if grouping.scales_by_column else (capacity, scales), "float32"),
            ((capacity,), "int32"),
            ((capacity,), "float32"),
            ((self.local_experts,), "int32"),
            ((self.local_experts + 1,), "int32"),
            ((capacity,), "int32"),
        )
        parts = [self.empty(framework, *form) for form in forms]
        for part in parts[: 2 * grouping.zeroed]:
            part.zero_()
        if grouping.scales_by_column:
            parts[1] = parts[1].T
        return parts

    def combine(
        self,
        flight: int,
        grouping: Grouping,
        answers: TensorLike,
        sends: bool,
        outputs: tuple[int, TensorLike | None, TensorLike | None] | None,
        gradients: bool = False,
    ) -> TensorLike:
        """`outputs` are the number of rows, `out` and `missing`. Without them it only sends."""
        copies: list[object] = []
        self._require_last(flight, "groups", grouping[:2])
        shape = (grouping.capacity, _ANY) if grouping.align else (self.ranks, self.max_rows, _ANY)
        given = self._read_dense("the answers", answers, shape, ANSWER_TYPES, copies)
        form = width, dtype = given.shape[-1], given.dtype
        described = (given.address, width, dtype, gradients) if sends else None
        if not sends:
            self._require_last(flight, "answers", form)
        if outputs is None:
            _native.router_combine(self.handle, flight, described, None, self.stream())
            self._forms[flight, "answers"] = form
            return None
        count, out, missing = outputs
        self._require_last(flight, "ids", count)
        if out is None:
            out = self.empty(framework_of(answers), (count, width), dtype)
        addresses = (
            self._output("`out`", out, (count, width), (dtype,)),
            0 if missing is None else self._output("`missing`", missing, (count,), ("int32", "uint32")),
        )
        try:
            _native.router_combine(self.handle, flight, described, addresses, self.stream())
        except (ArgumentError, LimitError) as error:
            if not _native.router_info(self.handle)["in_flight"] >> flight & 1:
                error.partial = (out, missing)  # a fault in the data: the flight has run to its end
            raise
        return out

    def end_flight(self, flight: int) -> None:
        """A combine of nothing."""
        _native.router_combine(self.handle, flight, (0, 0, "float32", 0), (0, 0), self.stream())

    def gate(
        self,
        logits: TensorLike,
        bias: TensorLike | None,
        groups: int,
        top_groups: int,
        scale: float,
        normalise: bool,
    ) -> tuple[TensorLike, TensorLike]:
        copies: list[object] = []
        given = self._read_dense("the logits", logits, (_ANY, self.experts), ANSWER_TYPES, copies)
        added = _Layout(0, (), (), "float32")
        if bias is not None:
            added = self._read_dense("the bias", bias, (self.experts,), ANSWER_TYPES, copies)
        count = given.shape[0]
        ids, weights = (
            self.empty(framework_of(logits), (count, self.top_k), kind) for kind in ("int32", "float32")
        )
        _native.route_gate(
            self.device._handle,
            (given.address, given.dtype, count, self.experts),
            (added.address, added.dtype),
            (self.top_k, groups, top_groups, scale, normalise),
            self._describe("the ids", ids).address,
            self._describe("the weights", weights).address,
            self.stream(),
        )
        return ids, weights


# By key, since PyTorch's operators take no objects.
ROUTINGS: dict[int, Routing] = {}
