"""A router's calls as operators of PyTorch. This module is imported only once a router is given a tensor.

The same ids always give the same slots and groups. So the gradient of a combine is a dispatch, and that of a
dispatch is a combine. Each makes a whole flight of its own, and so needs nothing of the forward pass but ids.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._errors import ArgumentError, Error, UnavailableError
from ._routing import ROUTINGS, Grouping, Sent, arriving_form

_DIFFERENTIABLE = (torch.bfloat16, torch.float16, torch.float32)
_CAN_BE_ORDERED = hasattr(torch.library.CustomOpDef, "register_effect")


def _operator(function: Any) -> Any:
    """A collective call, which the compiler must neither move nor drop."""
    operator: Any = torch.library.custom_op(
        f"mailfab::{function.__name__.lstrip('_')}", function, mutates_args=()
    )
    if _CAN_BE_ORDERED:
        from torch._library.effects import EffectType

        operator.register_effect(EffectType.ORDERED)
    return operator


def _masked_copy(part: Tensor, counts: Tensor, filler: int) -> Tensor:
    """The slots past a sender's count hold anything, and a NaN there would spoil the experts' gradients."""
    slots = torch.arange(part.shape[1], device=part.device) < counts[:, None]
    slots = slots[:, :, None] if part.dim() == 3 else slots
    if part.element_size() == 1 and part.shape[-1] > 0:  # FP8 has few operators
        return (part.view(torch.uint8) * slots).contiguous().view(part.dtype)
    return torch.where(slots, part, part.new_full((), filler)).contiguous()


def _fetch(key: int, sent: Sent, grouping: Grouping, sends: bool) -> list[Tensor]:
    parts: list[Tensor] = ROUTINGS[key].dispatch(sent, grouping, sends)
    if grouping.align:
        return parts
    rows, scales, experts, weights, counts, origins = parts
    fillers = ((rows, 0), (scales, 0), (experts, -1), (weights, 0))
    copies = [_masked_copy(part, counts, filler) for part, filler in fillers]
    return [*copies, counts.clone(), _masked_copy(origins, counts, -1), counts.new_empty(0)]


@_operator
def _dispatch_send(
    key: int,
    rows: Tensor,
    ids: Tensor,
    weights: Tensor | None,
    scales: Tensor | None,
    fp8: bool,
    flight: int,
    gradients: int,
) -> None:
    ROUTINGS[key].dispatch_send(Sent(rows, ids, weights, scales, fp8, flight, gradients))


@_operator
def _dispatch(
    key: int,
    rows: Tensor,
    ids: Tensor,
    weights: Tensor | None,
    scales: Tensor | None,
    fp8: bool,
    flight: int,
    gradients: int,
    align: int,
    capacity: int,
    by_column: bool,
    zeroed: bool,
    sends: bool,
    sizes: Sequence[int],
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    sent = Sent(rows, ids, weights, scales, fp8, flight, gradients)
    return tuple(_fetch(key, sent, Grouping(align, capacity, by_column, zeroed), sends))


def _dispatch_shapes(*given: Any) -> tuple[Tensor, ...]:
    sent = Sent(*given[1:8])
    align, capacity, by_column, _, _, (ranks, max_rows, top_k, local_experts) = given[8:]
    width, scales = arriving_form(sent)
    slots = (capacity,) if align else (ranks, max_rows)
    ids = slots if align else (*slots, top_k)

    def empty(shape: tuple[int, ...], dtype: torch.dtype = torch.int32) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=sent.rows.device)

    return (
        empty((*slots, width), torch.float8_e4m3fn if sent.fp8 else sent.rows.dtype),
        empty((scales, capacity), torch.float32).T if by_column else empty((*slots, scales), torch.float32),
        empty(ids),
        empty(ids, torch.float32),
        empty((local_experts if align else ranks,)),
        empty((local_experts + 1,) if align else slots),
        empty((capacity,)),
    )


@_operator
def _combine_send(key: int, answers: Tensor, flight: int, align: int, capacity: int, gradients: bool) -> None:
    ROUTINGS[key].combine(flight, Grouping(align, capacity), answers, True, None, gradients)


@_operator
def _combine(
    key: int,
    answers: Tensor,
    weights: Tensor,
    ids: Tensor,
    flight: int,
    align: int,
    capacity: int,
    sends: bool,
    gradients: bool,
) -> tuple[Tensor, Tensor]:
    """`weights` are those that arrived. The router has them, and they are here for their gradient."""
    missing = ids.new_empty(ids.shape[0], dtype=torch.int32)
    outputs = (ids.shape[0], None, missing)
    return ROUTINGS[key].combine(
        flight, Grouping(align, capacity), answers, sends, outputs, gradients
    ), missing


def _combine_shapes(
    _key: int, answers: Tensor, _weights: Tensor, ids: Tensor, *_: Any
) -> tuple[Tensor, Tensor]:
    return answers.new_empty(ids.shape[0], answers.shape[-1]), ids.new_empty(ids.shape[0], dtype=torch.int32)


@_operator
def _spread(
    key: int, rows: Tensor, ids: Tensor, flight: int, align: int, capacity: int, slots: Sequence[int]
) -> Tensor:
    """A flight that only dispatches."""
    sent = Sent(rows, ids, None, None, False, flight)
    arrived = _fetch(key, sent, Grouping(align, capacity, zeroed=True), True)[0]
    ROUTINGS[key].end_flight(flight)
    return arrived


@_operator
def _collect(key: int, answers: Tensor, ids: Tensor, flight: int, align: int, capacity: int) -> Tensor:
    """A flight that only combines, with no weights."""
    grouping = Grouping(align, capacity)
    ROUTINGS[key].dispatch(
        Sent(answers.new_empty(ids.shape[0], 0), ids, None, None, False, flight), grouping, True
    )
    sums: Tensor = ROUTINGS[key].combine(flight, grouping, answers, True, (ids.shape[0], None, None))
    return sums


def _remember_dispatch(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.key, ctx.route = inputs[0], (inputs[6], *inputs[8:10])
    ctx.save_for_backward(inputs[2], output[2], output[6])
    ctx.mark_non_differentiable(output[1], *[output[0]] * (not inputs[1].requires_grad))


def _dispatch_backward(ctx: Any, row_grads: Tensor, _s: Any, _e: Any, weight_grads: Tensor, *_: Any) -> Any:
    ids, experts, entries = ctx.saved_tensors
    grads: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
    if ctx.needs_input_grad[1]:
        grads[1] = _collect(ctx.key, row_grads, ids, *ctx.route)
    if ctx.needs_input_grad[3]:
        if experts.dim() == 1:
            top_k = ids.shape[1]
            own = entries[:, None] % top_k == torch.arange(top_k, device=ids.device)
            weight_grads = weight_grads[:, None]
        else:
            own = experts >= 0
        grads[3] = _collect(ctx.key, torch.where(own, weight_grads, 0), ids, *ctx.route)
    return tuple(grads)


def _remember_combine(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.key, answers, weights, ids = inputs[:4]
    ctx.route, ctx.slots = inputs[4:7], answers.shape[:-1]
    ctx.save_for_backward(ids, *(answers, weights) if ctx.route[1] else ())


def _combine_backward(ctx: Any, sum_grads: Tensor, _missing: Any) -> Any:
    ids, *grouped = ctx.saved_tensors
    arrived = _spread(ctx.key, sum_grads, ids, *ctx.route, list(ctx.slots))
    if not grouped:
        return None, arrived, *[None] * 7
    answers, weights = grouped
    weight_grads = (arrived.float() * answers).sum(1) if ctx.needs_input_grad[2] else None
    return None, (arrived * weights[:, None]).to(arrived.dtype), weight_grads, *[None] * 6


def _gate(
    key: int,
    top_k: int,
    logits: Tensor,
    bias: Tensor | None,
    groups: int,
    top_groups: int,
    scale: float,
    normalise: bool,
) -> tuple[Tensor, Tensor]:
    return ROUTINGS[key].gate(logits, bias, groups, top_groups, scale, normalise)


def _gate_shapes(_key: int, top_k: int, logits: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return tuple(
        logits.new_empty(logits.shape[0], top_k, dtype=kind) for kind in (torch.int32, torch.float32)
    )


def _remember_gate(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.scale, ctx.normalise = inputs[6:]
    ctx.save_for_backward(inputs[2], output[0])


def _gate_backward(ctx: Any, _ids: Any, weight_grads: Tensor) -> Any:
    """The bias only chooses, and so has no gradient."""
    logits, ids = ctx.saved_tensors
    scores = logits.gather(1, ids.long()).float().clamp(-87, 87).sigmoid()  # as the gate clamps them
    grads = weight_grads * ctx.scale
    if ctx.normalise:
        shares = scores / scores.sum(1, keepdim=True)
        grads = (grads - (grads * shares).sum(1, keepdim=True)) * shares
    else:
        grads = grads * scores
    chosen = (grads * (1 - scores)).to(logits.dtype)
    return None, None, torch.zeros_like(logits).scatter(1, ids.long(), chosen), *[None] * 5


gate = torch.library.custom_op("mailfab::gate", _gate, mutates_args=())
_dispatch_send.register_fake(lambda *_: None)
_combine_send.register_fake(lambda *_: None)
_dispatch.register_fake(_dispatch_shapes)
_combine.register_fake(_combine_shapes)
_spread.register_fake(lambda _key, rows, *rest: rows.new_empty(*rest[-1], rows.shape[1]))
_collect.register_fake(lambda _key, answers, ids, *_: answers.new_empty(ids.shape[0], answers.shape[-1]))
gate.register_fake(_gate_shapes)
_dispatch.register_autograd(_dispatch_backward, setup_context=_remember_dispatch)
_combine.register_autograd(_combine_backward, setup_context=_remember_combine)
gate.register_autograd(_gate_backward, setup_context=_remember_gate)


def has_gradient(tensor: Tensor | None) -> bool:
    return bool(torch.is_grad_enabled() and getattr(tensor, "requires_grad", False))


def _check_recording(sent: Sent) -> None:
    if torch.compiler.is_compiling() and not _CAN_BE_ORDERED:
        raise UnavailableError(
            "this PyTorch cannot keep a router's calls in order when it compiles; 2.11 can"
        )
    plain = sent.rows.dtype in _DIFFERENTIABLE and not sent.fp8
    lost = (sent.rows.requires_grad and not plain) or (sent.scales is not None and sent.scales.requires_grad)
    if lost and torch.is_grad_enabled():
        raise ArgumentError(
            "only uncast rows of bfloat16, float16 or float32 have gradients, and no scales; detach them"
        )


def send_rows(key: int, sent: Sent) -> None:
    _check_recording(sent)
    with torch.no_grad():
        _dispatch_send(key, *sent)


def receive_rows(key: int, sizes: Sequence[int], sent: Sent, grouping: Grouping, sends: bool) -> list[Tensor]:
    _check_recording(sent)
    return list(_dispatch(key, *sent, *grouping[:3], torch.is_grad_enabled(), sends, list(sizes)))


def send_answers(key: int, sent: Sent, grouping: Grouping, answers: Tensor) -> None:
    gradients = has_gradient(answers)
    with torch.no_grad():
        _combine_send(key, answers, sent.flight, grouping.align, grouping.capacity, gradients)


def receive_sums(
    key: int,
    sent: Sent,
    grouping: Grouping,
    answers: Tensor,
    weights: Tensor,
    out: Tensor | None,
    missing: Tensor | None,
    sends: bool,
) -> Tensor:
    count = sent.ids.shape[0]
    if out is not None and (out.shape != (count, answers.shape[-1]) or out.dtype != answers.dtype):
        raise ArgumentError(
            f"`out` must have the shape [{count}, {answers.shape[-1]}], and be {answers.dtype}"
        )
    if missing is not None and (
        missing.shape != (count,) or missing.dtype not in (torch.int32, torch.uint32)
    ):
        raise ArgumentError(f"`missing` must have the shape [{count}], and be int32")
    given = (key, answers, weights, sent.ids, sent.flight, *grouping[:2], sends, has_gradient(answers))
    if torch.compiler.is_compiling():
        return _deliver(_combine(*given), out, missing)
    try:
        return _deliver(_combine(*given), out, missing)
    except Error as error:
        if error.partial is not None:
            _deliver(error.partial, out, missing)
        raise


def _deliver(results: Any, out: Tensor | None, missing: Tensor | None) -> Tensor:
    sums, lacking = results
    if missing is not None:
        missing.copy_(lacking)
    return sums if out is None else out.copy_(sums)
