"""Rows routed to the ranks that own their experts."""

import itertools
import re
import sys
import weakref
from dataclasses import dataclass
from types import TracebackType
from typing import NamedTuple

from . import _native
from ._common import Resource
from ._errors import ArgumentError
from ._fabric import Fabric
from ._frameworks import DTypeLike, TensorLike, dtype_name
from ._routing import ANSWER_TYPES, FP8_BLOCK, ROUTINGS, Grouping, Routing, Sent, framework_of

__all__ = ["Answered", "RouteTraffic", "Routed", "Router", "Sent"]

_keys = itertools.count()


class Routed(NamedTuple):
    """What a dispatch has brought. `experts` count from the router's `first_expert`.

    By sender, `rows` is [ranks, max_rows, width], `experts` and `weights` are [ranks, max_rows, top_k], and
    `counts` is [ranks]. `origins` has each row's index at its sender.

    Grouped, `rows` is [capacity, width], `experts` and `weights` are [capacity], and `counts` and `starts` go
    by expert. `entries` has each row's index in the flattened `experts` of a dispatch by sender.
    """

    rows: TensorLike
    scales: TensorLike | None
    experts: TensorLike
    weights: TensorLike
    counts: TensorLike
    origins: TensorLike | None
    starts: TensorLike | None
    entries: TensorLike | None
    sent: Sent
    grouping: Grouping


class Answered(NamedTuple):
    """A combine that awaits its receive."""

    routed: Routed
    answers: TensorLike


@dataclass(frozen=True)
class RouteTraffic:
    """All that has crossed the link to one rank for this rank's rows."""

    rows: int
    bytes_out: int
    bytes_back: int


def _value_bytes(dtype: str) -> int:
    known = re.fullmatch(r"bool|(?:u?int|b?float|complex)(\d+)(?:_\w+)?", dtype)
    if not known:
        raise ArgumentError(f"{dtype!r} is not a dtype")
    return -(-int(known[1] or 8) // 8)


def _is_traced(array: TensorLike) -> bool:
    """Whether PyTorch is recording, for gradients or for its compiler."""
    if "torch" not in sys.modules:
        return False
    import torch

    return isinstance(array, torch.Tensor) and (torch.is_grad_enabled() or torch.compiler.is_compiling())


def _gradients(rows: TensorLike, weights: TensorLike | None) -> int:
    if not _is_traced(rows):
        return 0
    from . import _router_torch

    return _router_torch.has_gradient(rows) + 2 * _router_torch.has_gradient(weights)


class Router(Resource):
    """Dispatch and combine among a fabric's ranks, on the framework's current stream.

    Making it and closing it are collective. Every rank makes the same calls in the same order: on each flight
    a dispatch, then a combine, and so on. `width`, `dtype` and the like only size its memory. Each call may
    bring any form that fits, the same on all ranks. A rank that keeps the others waiting for `timeout`
    seconds is left out from then on.
    """

    first_expert: int
    local_experts: int
    memory_bytes: int
    on_stream: bool  # no call waits, and all can be captured in a CUDA graph

    def __init__(
        self,
        fabric: Fabric,
        *,
        experts: int,
        top_k: int,
        max_rows: int,
        width: int,
        dtype: DTypeLike = "bfloat16",
        scale_count: int | None = None,
        answer_width: int | None = None,
        answer_dtype: DTypeLike = None,
        flights: int = 2,
        timeout: float | None = None,
    ) -> None:
        row_type = dtype_name(dtype)
        answer_type = dtype_name(answer_dtype or (row_type if row_type in ANSWER_TYPES else "bfloat16"))
        if answer_type not in ANSWER_TYPES or min(width, answer_width or 0) < 0:
            raise ArgumentError("answers must be bfloat16, float16 or float32, and no width can be negative")
        # Gradients travel the other way, so each direction has room for rows, answers and weights.
        most_bytes = max(
            width * _value_bytes(row_type), (answer_width or width) * _value_bytes(answer_type), 4 * top_k
        )
        options = {
            "experts": experts,
            "top_k": top_k,
            "max_rows": max_rows,
            "row_bytes": most_bytes,
            "scale_count": -(-width // FP8_BLOCK) if scale_count is None else scale_count,
            "answer_bytes": most_bytes,
            "flights": flights,
            "timeout_s": timeout,
        }
        self._fabric = fabric
        self._routing = Routing(fabric.device, fabric.ranks, options)
        self._handle = self._routing.handle
        info = _native.router_info(self._handle)
        self.first_expert, self.local_experts = info["first_expert"], info["local_experts"]
        self.memory_bytes, self.on_stream = info["memory_bytes"], info["on_stream"]
        self._key = next(_keys)
        self._sizes = (fabric.ranks, max_rows, top_k, self.local_experts)
        ROUTINGS[self._key] = self._routing
        weakref.finalize(self, ROUTINGS.pop, self._key).atexit = False  # type: ignore[misc]

    @property
    def absent(self) -> frozenset[int]:
        """The ranks that were lost or late, as far as the work that has finished tells."""
        bits = _native.router_info(self._handle)["absent"]
        return frozenset(rank for rank in range(self._routing.ranks) if bits >> rank & 1)

    def gate(
        self,
        logits: TensorLike,
        bias: TensorLike | None = None,
        *,
        groups: int = 1,
        top_groups: int | None = None,
        scale: float = 1.0,
        normalise: bool = True,
    ) -> tuple[TensorLike, TensorLike]:
        """The ids and weights [rows, top_k] for logits [rows, experts]. It is not collective.

        Experts are chosen by sigmoid plus bias, from the `top_groups` groups whose two best add up to most.
        A weight is the sigmoid alone, divided by the sum of those chosen, and then times `scale`.
        """
        if scale == 0 or groups == 0 or top_groups == 0:
            raise ArgumentError("the gate's scale, groups and top_groups cannot be 0")
        numbers = (groups, top_groups or groups, float(scale), normalise)
        if not _is_traced(logits):
            return self._routing.gate(logits, bias, *numbers)
        from . import _router_torch

        ids, weights = _router_torch.gate(self._key, self._sizes[2], logits, bias, *numbers)
        return ids, weights

    def dispatch(
        self,
        rows: TensorLike,
        ids: TensorLike,
        weights: TensorLike | None = None,
        *,
        scales: TensorLike | None = None,
        fp8: bool = False,
        align: int | None = None,
        capacity: int | None = None,
        scales_by_column: bool = False,
        flight: int = 0,
    ) -> Routed:
        """Sends each row once to every rank that owns any of its `ids`. An id of -1 is no destination.

        `fp8` casts bfloat16 rows to e4m3, with a scale for each 128 values. With `align`, the rows are
        grouped by expert, and each group starts at a multiple of it. The default `capacity` holds any
        routing. Rows that stay by sender are views that last until the combine, unless PyTorch is recording.
        """
        sent = Sent(rows, ids, weights, scales, fp8, flight, _gradients(rows, weights))
        return self._receive(sent, align, capacity, scales_by_column, True)

    def dispatch_send(
        self,
        rows: TensorLike,
        ids: TensorLike,
        weights: TensorLike | None = None,
        *,
        scales: TensorLike | None = None,
        fp8: bool = False,
        flight: int = 0,
    ) -> Sent:
        """The first half of `dispatch`."""
        sent = Sent(rows, ids, weights, scales, fp8, flight, _gradients(rows, weights))
        if _is_traced(rows):
            from . import _router_torch

            _router_torch.send_rows(self._key, sent)
        else:
            self._routing.dispatch_send(sent)
        return sent

    def dispatch_receive(
        self,
        sent: Sent,
        *,
        align: int | None = None,
        capacity: int | None = None,
        scales_by_column: bool = False,
    ) -> Routed:
        """The second half of `dispatch`."""
        return self._receive(sent, align, capacity, scales_by_column, False)

    def _receive(
        self, sent: Sent, align: int | None, capacity: int | None, by_column: bool, sends: bool
    ) -> Routed:
        ranks, max_rows, top_k, local_experts = self._sizes
        if align is None and (capacity is not None or by_column):
            raise ArgumentError("`capacity` and `scales_by_column` are for groups; give `align` too")
        if align is not None and (align < 1 or (capacity or 0) < 0):
            raise ArgumentError("`align` must be above 0, and `capacity` cannot be negative")
        if align is not None and capacity is None:
            capacity = (ranks * max_rows * top_k + local_experts * (align - 1)) // align * align
        grouping = Grouping(align or 0, capacity or 0, by_column)
        if _is_traced(sent.rows):
            from . import _router_torch

            parts = _router_torch.receive_rows(self._key, self._sizes, sent, grouping, sends)
        else:
            parts = self._routing.dispatch(sent, grouping, sends)
        scales = parts[1] if sent.fp8 or sent.scales is not None else None
        origins, starts, entries = (None, parts[5], parts[6]) if align else (parts[5], None, None)
        return Routed(
            parts[0], scales, parts[2], parts[3], parts[4], origins, starts, entries, sent, grouping
        )

    def answer_buffer(self, routed: Routed, width: int, dtype: DTypeLike = "bfloat16") -> TensorLike:
        """The router's own [ranks, max_rows, width]. Answers by sender need no copy from there.

        While PyTorch is recording it is a new tensor, since the router's would keep each step's history.
        """
        if _is_traced(routed.rows):
            import torch

            return routed.rows.new_zeros(
                *self._sizes[:2], width, dtype=getattr(torch, dtype) if isinstance(dtype, str) else dtype
            )
        framework = framework_of(routed.rows)
        return self._routing.view(
            framework, routed.sent.flight, "answers", dtype_name(dtype), self._sizes[1], width
        )

    def combine(
        self,
        routed: Routed,
        answers: TensorLike,
        *,
        out: TensorLike | None = None,
        missing: TensorLike | None = None,
    ) -> TensorLike:
        """The weighted sum of each row's answers, in `out` if that is given.

        `answers` has a row for each of `routed.rows`. The router applies the weights to grouped answers. An
        answer by sender must be the weighted sum over this rank's experts already. In `missing`, which is
        int32 [rows], bit k says that id k got no answer.

        It ends the flight, and then raises as `check` does, for the work that has finished so far. `out`
        and `missing` are filled even so, except within a compiled function.
        """
        return self._sum(Answered(routed, answers), out, missing, True)

    def combine_send(self, routed: Routed, answers: TensorLike) -> Answered:
        """The first half of `combine`."""
        if _is_traced(answers):
            from . import _router_torch

            _router_torch.send_answers(self._key, routed.sent, routed.grouping, answers)
        else:
            self._routing.combine(routed.sent.flight, routed.grouping, answers, True, None)
        return Answered(routed, answers)

    def combine_receive(
        self, answered: Answered, *, out: TensorLike | None = None, missing: TensorLike | None = None
    ) -> TensorLike:
        """The second half of `combine`."""
        return self._sum(answered, out, missing, False)

    def _sum(
        self, answered: Answered, out: TensorLike | None, missing: TensorLike | None, sends: bool
    ) -> TensorLike:
        routed, answers = answered
        sent = routed.sent
        if not _is_traced(answers):
            outputs = (sent.ids.shape[0], out, missing)
            return self._routing.combine(sent.flight, routed.grouping, answers, sends, outputs)
        from . import _router_torch

        return _router_torch.receive_sums(
            self._key, sent, routed.grouping, answers, routed.weights, out, missing, sends
        )

    def check(self) -> frozenset[int]:
        """Waits for the stream, raises the first fault that is yet to be raised, and gives `absent`.

        A bad id is an ArgumentError on its rank. More rows than `max_rows` or `capacity` are a LimitError on
        every rank. The router stays usable.
        """
        _native.router_check(self._handle, self._routing.stream())
        return self.absent

    def traffic(self, rank: int) -> RouteTraffic:
        """Waits for the stream, and gives the counts since the router was made."""
        return RouteTraffic(*_native.router_traffic(self._handle, rank, self._routing.stream()))

    def close(self) -> None:
        """Waits for the GPU, and up to the timeout for the other ranks. Raises a fault that no call has."""
        self._routing.views.clear()
        super().close()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._fabric._leave(self, error)
