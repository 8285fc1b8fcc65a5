"""The layouts of detectors' outputs: how to tell each from its shapes, what it takes, and how to read it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import numpy

from .boxes import Array, Best, Candidates, choose_best, for_engine, to_host, torch_of
from .outputs import Outputs, describe
from .runner import ModelError

Size: TypeAlias = tuple[int, int]  # width and height

_STRIDES = (8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32)
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Layout:
    name: str
    # None if the outputs have other shapes. It takes them, the number of pictures, and their size.
    find: Callable[[Outputs, int, Size], Candidates | None]
    # Left, top, right and bottom in pixels. It takes the number of rows too.
    corners: Callable[[Best, int, Size], Array]
    bgr: bool = False
    scale: float = 1 / 255
    mean: tuple[float, ...] = (0, 0, 0)
    std: tuple[float, ...] = (1, 1, 1)
    padding: int = 114  # the grey that YOLO is trained with

    def candidates(self, outputs: Outputs, count: int, size: Size) -> Candidates:
        if found := self.find(outputs, count, size):
            return found
        raise ModelError(f"{_shapes(outputs, count, size)}, which is not the layout {self.name}")

    def read(self, outputs: Outputs, count: int, size: Size) -> Array:
        """An array of BOX."""
        with numpy.errstate(all="ignore"):  # what overflows is reported as a box that is not finite
            found = self.candidates(outputs, count, size)
            best = choose_best(found)
            return for_engine(best, self.corners(best, found.places.shape[1], size))


def _shapes(outputs: Outputs, count: int, size: Size) -> str:
    return f"for {count} picture{'s' * (count > 1)} of {size[0]}x{size[1]} it returns {describe(outputs)}"


@cache
def _grid(rows: int, size: Size) -> Array:
    """The column, the line and the stride of each row of a head without anchors, or None."""
    for strides in _STRIDES:
        levels = [(math.ceil(size[0] / stride), math.ceil(size[1] / stride), stride) for stride in strides]
        if rows == sum(columns * lines for columns, lines, _ in levels):
            cells = [
                (x, y, stride)
                for columns, lines, stride in levels
                for y in range(lines)
                for x in range(columns)
            ]
            return numpy.array(cells, numpy.float32)
    return None


def _only_table(outputs: Outputs, count: int) -> Array:
    """The one output of [count, a, b], beside any feature maps that YOLOv5 adds; or None."""
    tables = [array for array in outputs.values() if array.ndim != 5]
    return tables[0] if len(tables) == 1 and tables[0].ndim == 3 and len(tables[0]) == count else None


def _find_with_objectness(outputs: Outputs, count: int, size: Size) -> Candidates | None:
    table = _only_table(outputs, count)
    if table is None or table.shape[2] < 6:
        return None
    return Candidates(table[..., :4], table[..., 5:], objectness=table[..., 4])


def _find_yolox(outputs: Outputs, count: int, size: Size) -> Candidates | None:
    found = _find_with_objectness(outputs, count, size)
    return found if found and _grid(found.places.shape[1], size) is not None else None


def _find_yolov8(outputs: Outputs, count: int, size: Size) -> Candidates | None:
    table = _only_table(outputs, count)
    if table is None:
        return None
    has_rows_first = _grid(table.shape[1], size) is not None and _grid(table.shape[2], size) is None
    table = table if has_rows_first else table.swapaxes(1, 2)
    return Candidates(table[..., :4], table[..., 4:]) if table.shape[2] > 4 else None


def _find_queries(outputs: Outputs, count: int) -> tuple[Array, Array] | None:
    """DETR's boxes and logits."""
    if "logits" in outputs and "pred_boxes" in outputs:
        boxes, logits = outputs["pred_boxes"], outputs["logits"]
    elif len(outputs) == 2:
        boxes, logits = (
            outputs[name]
            for name in sorted(
                outputs, key=lambda n: (outputs[n].shape[-1:] != (4,), "logit" in n, "box" not in n)
            )
        )
    else:
        return None
    fits = boxes.ndim == logits.ndim == 3 and tuple(boxes.shape) == (count, logits.shape[1], 4)
    return (boxes, logits) if fits and len(logits) == count and logits.shape[2] > 0 else None


def _find_detr(outputs: Outputs, count: int, size: Size) -> Candidates | None:
    if not (found := _find_queries(outputs, count)) or found[1].shape[2] < 2:
        return None
    boxes, logits = found
    if torch_of(logits):
        chances = logits.float().softmax(-1)
    else:
        chances = numpy.exp(logits.astype(numpy.float32) - logits.max(-1, keepdims=True))
        chances /= chances.sum(-1, keepdims=True)
    return Candidates(boxes, chances[..., :-1])  # the last class is "no object"


def _find_sigmoid_detr(outputs: Outputs, count: int, size: Size) -> Candidates | None:
    if not (found := _find_queries(outputs, count)):
        return None
    boxes, logits = found
    return Candidates(
        boxes, logits.sigmoid() if torch_of(logits) else 1 / (1 + numpy.exp(-logits.astype("f")))
    )


def _take(outputs: Outputs, *hints: str) -> Array:
    """Removes and returns the first output whose name has one of the hints, or None."""
    return outputs.pop(
        next((name for name in outputs if any(hint in name.lower() for hint in hints)), ""), None
    )


def _is_whole(array: Array) -> bool:
    return "int" in str(array.dtype)


def _split_final(outputs: Outputs) -> tuple[Array, Array, Array, Array]:
    """The boxes, the scores, the labels and the counts, by their names or else in that order; or Nones."""
    rest = {name: array for name, array in outputs.items() if not name.startswith("raw_")}
    counts = _take(rest, "num", "count", "valid")
    scores = _take(rest, "score", "conf")
    labels = _take(rest, "label", "class")
    boxes = _take(rest, "box", "det")
    others = list(rest.values())
    if boxes is None and others:
        boxes = others.pop(max(range(len(others)), key=lambda index: others[index].ndim))
    if boxes is not None and boxes.shape[-1:] in ((5,), (6,)):
        scores = boxes[..., 4]
        labels = boxes[..., 5] if boxes.shape[-1] == 6 else labels
        boxes = boxes[..., :4]
    others.sort(key=lambda array: (scores is None and _is_whole(array), -array.ndim))
    scores, labels, counts = (
        others.pop(0) if known is None and others else known for known in (scores, labels, counts)
    )
    return (None,) * 4 if others else (boxes, scores, labels, counts)


def _find_final(outputs: Outputs, count: int, size: Size) -> Candidates | None:
    boxes, scores, labels, counts = _split_final(outputs)
    if boxes is None or scores is None or labels is None:
        return None
    if boxes.ndim == 2 and count == 1:
        boxes, scores, labels = boxes[None], scores[None], labels[None]
    rows = tuple(scores.shape)
    if len(rows) != 2 or rows[0] != count or tuple(boxes.shape) != (*rows, 4) or tuple(labels.shape) != rows:
        return None
    if counts is not None:
        if math.prod(counts.shape) != count:
            return None
        if torch := torch_of(scores):
            limits = torch.as_tensor(counts, device=scores.device).reshape(-1, 1)
            scores = scores.masked_fill(torch.arange(rows[1], device=scores.device) >= limits, 0)
        else:
            scores = numpy.where(numpy.arange(rows[1]) < to_host(counts).reshape(-1, 1), scores, 0)
    return Candidates(boxes, scores[..., None], classes=labels)


def _around(centres: Array, sides: Array) -> Array:
    return numpy.concatenate([centres - sides / 2, centres + sides / 2], 1)


def _from_cells(best: Best, rows: int, size: Size) -> Array:
    cells = _grid(rows, size)[best.rows]
    strides = cells[:, 2:]
    return _around((best.places[:, :2] + cells[:, :2]) * strides, numpy.exp(best.places[:, 2:]) * strides)


def _from_centres(best: Best, rows: int, size: Size) -> Array:
    return _in_pixels(_around(best.places[:, :2], best.places[:, 2:]))


def _from_shares(best: Best, rows: int, size: Size) -> Array:
    return _around(best.places[:, :2], best.places[:, 2:]) * (size * 2)


def _from_corners(best: Best, rows: int, size: Size) -> Array:
    return _in_pixels(best.places)


def _from_tensorflow(best: Best, rows: int, size: Size) -> Array:
    return best.places[:, [1, 0, 3, 2]] * (size * 2)


def _in_pixels(corners: Array) -> Array:
    if corners.size and corners.min() > -0.5 and 0 < corners.max() < 1.5:
        raise ModelError(
            "all its boxes lie within the first pixel; return pixels, and not shares of the picture"
        )
    return corners


LAYOUTS = {
    layout.name: layout
    for layout in (
        Layout("yolox", _find_yolox, _from_cells, bgr=True, scale=1),
        Layout("yolox-decoded", _find_with_objectness, _from_centres, bgr=True, scale=1),
        Layout("yolov5", _find_with_objectness, _from_centres),
        Layout("yolov8", _find_yolov8, _from_centres),
        # DETR takes a border of mid-grey for the masked padding of its training, and stretches its boxes.
        Layout("detr", _find_detr, _from_shares, mean=_IMAGENET_MEAN, std=_IMAGENET_STD, padding=0),
        Layout(
            "deformable-detr",
            _find_sigmoid_detr,
            _from_shares,
            mean=_IMAGENET_MEAN,
            std=_IMAGENET_STD,
            padding=0,
        ),
        Layout("rt-detr", _find_sigmoid_detr, _from_shares, padding=0),
        Layout("boxes", _find_final, _from_corners),
        Layout("tensorflow", _find_final, _from_tensorflow),
    )
}


def layout_named(name: str) -> Layout:
    if name not in LAYOUTS:
        raise ModelError(f"there is no layout {name!r}; the layouts are {', '.join(LAYOUTS)}")
    return LAYOUTS[name]


def _tell_yolo(table: Array, size: Size, classes: int) -> str | None:
    _, rows, columns = table.shape
    if _grid(rows, size) is not None:
        if columns == 4 + (classes or 80) or columns == 5:
            return "yolov8"
        # Before decoding, a centre is an offset from its cell, and a side is a logarithm.
        places = to_host(table[..., :4])
        return (
            "yolox-decoded"
            if places[..., :2].max() > min(size) / 2 or places[..., 2:].max() > 10
            else "yolox"
        )
    if rows % 3 == 0 and _grid(rows // 3, size) is not None:
        return "yolov5"
    return "yolov8" if _grid(columns, size) is not None else None


def _tell_detr(boxes: Array, logits: Array, classes: int) -> str | None:
    if numpy.abs(to_host(boxes)).max(initial=0) > 2:  # pixels, and not shares
        return None
    columns = logits.shape[2]
    if columns == classes or (not classes and columns in (80, 91)):
        return "deformable-detr" if columns == 91 else "rt-detr"
    return "detr"


def tell_layout(outputs: Outputs, count: int, size: Size, classes: int, channels_last: bool) -> Layout:
    """`classes` is the number of the model's labels, or 0."""
    name = None
    table = _only_table(outputs, count)
    if table is not None and "rows" not in outputs:
        name = _tell_yolo(table, size, classes)
    elif queries := _find_queries(outputs, count):
        name = _tell_detr(*queries, classes)
    elif channels_last and any(each.startswith("detection_boxes") for each in outputs):
        name = "tensorflow"
    layout = LAYOUTS[name or "boxes"]
    if layout.find(outputs, count, size):
        return layout
    raise ModelError(
        f"{_shapes(outputs, count, size)}, which is no layout that mailfab knows. If its pictures have "
        f"another size, give --picture. Else give --layout, one of {', '.join(LAYOUTS)}; or wrap it in a "
        "function that returns boxes"
    )
