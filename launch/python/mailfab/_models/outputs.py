"""Whatever a model returns, as arrays by name."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy

from .boxes import Array, torch_of
from .runner import ModelError

Outputs: TypeAlias = dict[str, Array]

_NAMES = {
    "boxes": ("boxes", "bboxes", "dets", "xyxy"),
    "scores": ("scores", "confidences", "confidence"),
    "labels": ("labels", "classes", "class_ids", "class_id"),
}


def _is_array(value: object) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple)


def describe(value: object, depth: int = 2) -> str:
    """Its shapes, for a message."""
    if _is_array(value):
        return str(list(getattr(value, "shape", ())))
    if isinstance(value, Mapping) and value and depth:
        return ", ".join(f"{name} {describe(part, depth - 1)}" for name, part in list(value.items())[:8])
    if isinstance(value, list | tuple) and value and depth:
        parts = ", ".join(describe(part, depth - 1) for part in value[:4])
        return f"a {type(value).__name__} of {len(value)} ({parts}{', ...' if len(value) > 4 else ''})"
    return (
        "None"
        if value is None
        else f"{'an empty' if _is_list(value) and not value else 'a'} {type(value).__name__}"
    )


def _array(value: Any) -> Array:
    if torch_of(value):
        return value.detach()
    array = numpy.asarray(value.get() if type(value).__module__.startswith("cupy") else value)
    if array.dtype.kind not in "fiub":
        raise ValueError("not numbers")
    return array


def _rows_of(found: Any) -> Array:
    """One picture's boxes as [rows, 6]."""
    if isinstance(found, Mapping):
        boxes, scores, labels = (
            next((found[n] for n in names if n in found), None) for names in _NAMES.values()
        )
        boxes, scores = _array(boxes).reshape(-1, 4), _array(scores).reshape(-1, 1)
        labels = scores * 0 if labels is None else _array(labels).reshape(-1, 1)
        if not len(boxes) == len(scores) == len(labels):
            raise ValueError("other lengths")
        if torch := torch_of(boxes):
            return torch.cat(
                [torch.as_tensor(part).to(boxes.device).float() for part in (boxes, scores, labels)], 1
            )
        return numpy.concatenate([boxes, scores, labels], 1)
    rows = _array([] if found is None else found)
    if rows.ndim > 0 and len(rows) == 0:
        return rows.reshape(0, 6)
    if rows.ndim != 2 or rows.shape[1] != 6:
        raise ValueError("not rows of 6")
    return rows


def _pad(pictures: Sequence[Array]) -> Array:
    """[n, rows, 6], where the rows that are added have no confidence."""
    if torch := next(filter(None, map(torch_of, pictures)), None):
        device = next(rows.device for rows in pictures if torch_of(rows))
        each = [torch.as_tensor(rows, dtype=torch.float32, device=device) for rows in pictures]
        return torch.nn.utils.rnn.pad_sequence(each, batch_first=True)
    padded = numpy.zeros((len(pictures), max(map(len, pictures)), 6), numpy.float32)
    for place, rows in zip(padded, pictures, strict=True):
        place[: len(rows)] = rows
    return padded


def _is_one_picture(value: Any) -> bool:
    if _is_array(value):
        return tuple(value.shape) == (0,) or tuple(value.shape[1:]) == (6,)
    if _is_list(value):
        return all(
            isinstance(row[0], numbers.Number) or _is_array(row[0])
            if _is_list(row) and row
            else _is_array(row) and len(row.shape) == 1
            for row in value
        )
    return value is None or isinstance(value, Mapping)


def _read(returned: Any, count: int) -> Outputs:
    if _is_array(returned):
        return {"output": _array(returned)}
    if isinstance(returned, Mapping):
        return {str(name): _array(part) for name, part in returned.items() if _is_array(part)}
    if not _is_list(returned):
        raise ValueError("no boxes")
    if all(map(_is_one_picture, returned)):
        if len(returned) != count:
            raise ModelError(f"it returned boxes for {len(returned)} pictures, and was given {count}")
        return {"rows": _pad([_rows_of(found) for found in returned])}
    # YOLO's modules add a list of their feature maps.
    names = getattr(returned, "_fields", [f"output{index}" for index in range(len(returned))])
    return {name: _array(part) for name, part in zip(names, returned, strict=True) if _is_array(part)}


def read_outputs(returned: Any, count: int) -> Outputs:
    """`count` is the number of pictures. Boxes that come picture by picture are joined, as "rows"."""
    try:
        if outputs := _read(returned, count):
            return outputs
    except ModelError:
        raise
    except (ValueError, TypeError, RuntimeError):  # a framework cannot make numbers of that shape of it
        pass
    raise ModelError(
        f"it returned {describe(returned)}; return for each picture rows of left, top, right, bottom, "
        "confidence and class, or a dict of boxes, scores and labels"
    )
