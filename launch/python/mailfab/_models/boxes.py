"""From a model's candidates, in NumPy or PyTorch, to the few on the host that the engine should see."""

import sys
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy

from .labels import MAX_CLASSES
from .runner import ModelError

Array: TypeAlias = Any  # of NumPy or PyTorch

# As in <mailfab/detector.h>.
MAX_BOXES, MIN_CONFIDENCE = 1024, 0.05
BOX = numpy.dtype(
    [("picture", "u4"), ("class_id", "u4"), ("confidence", "f4"), ("corners", "f4", 4), ("reserved", "u4")]
)


@dataclass(frozen=True)
class Candidates:
    """As many rows for each picture of a batch."""

    places: Array  # [n, rows, 4], as the layout has them
    scores: Array  # [n, rows, classes], or with `classes` [n, rows, 1]
    objectness: Array = None  # [n, rows]: a factor of the scores
    classes: Array = None  # [n, rows]


@dataclass(frozen=True)
class Best:
    """Some of the candidates, in NumPy, an element each."""

    pictures: Array
    rows: Array
    classes: Array
    confidences: Array
    places: Array


def torch_of(array: object) -> Any:
    """PyTorch, if the array is one of its own."""
    torch = sys.modules.get("torch")
    return torch if torch and isinstance(array, torch.Tensor) else None


def to_host(array: Array) -> Array:
    return array.detach().float().cpu().numpy() if torch_of(array) else array


def _is_useful(confidences: Array) -> Array:
    """NaN passes, so that it is reported."""
    return ~(confidences < numpy.float32(MIN_CONFIDENCE))


def _best_on_device(torch: Any, found: Candidates) -> Best:
    """The sizes do not depend on the data, so the one copy to the host is also the only wait."""
    confidences, classes = found.scores.max(-1)
    confidences = confidences.float()
    if found.objectness is not None:
        confidences = confidences * found.objectness
    if found.classes is not None:
        classes = found.classes
    confidences, rows = confidences.topk(min(MAX_BOXES, confidences.shape[1]))
    places = found.places.gather(1, rows[..., None].expand(-1, -1, 4))
    facts = torch.stack([rows.float(), classes.gather(1, rows).float(), confidences], -1)
    table = to_host(torch.cat([facts, places.float()], -1))
    pictures, ranks = numpy.nonzero(_is_useful(table[..., 2]))
    kept = table[pictures, ranks]
    # Ties come from topk in no fixed order.
    order = numpy.lexsort((kept[:, 0], -kept[:, 2], pictures))
    kept = kept[order]
    return Best(pictures[order], kept[:, 0].astype(int), kept[:, 1], kept[:, 2], kept[:, 3:])


def _best_on_host(found: Candidates) -> Best:
    scores = to_host(found.scores)
    confidences = scores.max(-1).astype(numpy.float32)
    if found.objectness is not None:
        confidences = confidences * to_host(found.objectness)
    pictures, rows = numpy.nonzero(_is_useful(confidences))
    order = numpy.lexsort((-numpy.nan_to_num(confidences[pictures, rows], nan=numpy.inf), pictures))
    pictures, rows = pictures[order], rows[order]
    is_kept = numpy.arange(len(pictures)) - numpy.searchsorted(pictures, pictures) < MAX_BOXES
    kept = pictures[is_kept], rows[is_kept]
    classes = scores[kept].argmax(-1) if found.classes is None else to_host(found.classes)[kept]
    return Best(*kept, classes, confidences[kept], to_host(found.places)[kept].astype(numpy.float32))


def choose_best(found: Candidates) -> Best:
    """Each picture's best MAX_BOXES from MIN_CONFIDENCE on, each with its likeliest class."""
    parts = [part for part in vars(found).values() if part is not None]
    torch = torch_of(found.scores)
    if torch and all(torch_of(part) and part.device == found.scores.device for part in parts):
        return _best_on_device(torch, found)
    return _best_on_host(found)


def for_engine(best: Best, corners: Array) -> Array:
    """An array of BOX. The engine checks the confidences and the corners."""
    classes = best.classes
    is_class = (classes >= 0) & (classes < MAX_CLASSES) & (classes == numpy.floor(classes))
    if not is_class.all():
        raise ModelError(
            f"it gave a box the class {classes[~is_class][0]:g}; a class is a whole number from 0 to "
            f"{MAX_CLASSES - 1}, and a row is left, top, right, bottom, confidence, class"
        )
    boxes = numpy.zeros(len(classes), BOX)
    boxes["picture"], boxes["class_id"] = best.pictures, classes
    boxes["confidence"], boxes["corners"] = best.confidences, corners
    return boxes
