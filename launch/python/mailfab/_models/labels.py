"""The names of a model's classes. A class without a name has an empty one."""

import ast
import codecs
import os
from collections.abc import Mapping, Sequence
from typing import Any

from .._detector import Path
from .runner import ModelError

MAX_CLASSES = 65536  # MFAB_MAX_CLASSES
_MOST_BYTES = 16 << 20

# By COCO's own numbers, some of which it never used.
_COCO = (
    ",person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,,stop sign,"
    "parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,,backpack,umbrella,,,"
    "handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,baseball glove,skateboard,"
    "surfboard,tennis racket,bottle,,wine glass,cup,fork,knife,spoon,bowl,banana,apple,sandwich,orange,"
    "broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,potted plant,bed,,dining table,,,toilet,,tv,"
    "laptop,mouse,remote,keyboard,cell phone,microwave,oven,toaster,sink,refrigerator,,book,clock,vase,"
    "scissors,teddy bear,hair drier,toothbrush"
)
_KNOWN = {91: _COCO.split(","), 80: list(filter(None, _COCO.split(",")))}
_BY_NAME = {"coco": _KNOWN[80], "coco91": _KNOWN[91]}


def literal(text: str) -> Any:
    """The value that Python or JSON wrote as `text`, or None."""
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None


def _by_number(names: Mapping[Any, Any]) -> list[str]:
    numbered = {str(number): str(name) for number, name in names.items()}
    count = max((int(key) + 1 for key in numbered if key.isdecimal() and len(key) < 10), default=0)
    return [numbered.get(str(number), "") for number in range(min(count, MAX_CLASSES))]


def read_names(metadata: Mapping[str, str]) -> list[str] | None:
    """Those in an ONNX file's metadata, as a list or by number."""
    for key in "names", "labels", "id2label":
        names = literal(metadata.get(key, ""))
        if isinstance(names, dict):
            return _by_number(names) or None
        if isinstance(names, list):
            return [str(name) for name in names] or None
    return None


def _read_file(path: str) -> list[str]:
    try:
        with open(path, "rb") as file:
            data = file.read(_MOST_BYTES + 1)
        if len(data) > _MOST_BYTES:
            raise ModelError(f"the labels in {path} take more than {_MOST_BYTES >> 20} MiB")
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except OSError as error:
        raise ModelError(f"the labels in {path} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ModelError(f"the labels in {path} are not text in UTF-8") from None
    if not text.strip():
        raise ModelError(f"there are no labels in {path}")
    return [line.strip() for line in text.rstrip().splitlines()]


def read_labels(given: Path | Sequence[str] | Mapping[int, str]) -> list[str]:
    if isinstance(given, str) and given in _BY_NAME and not os.path.isfile(given):
        return _BY_NAME[given]
    if isinstance(given, str | os.PathLike):
        names = _read_file(os.fspath(given))
    else:
        names = _by_number(given) if isinstance(given, Mapping) else [str(name) for name in given]
    if len(names) > MAX_CLASSES:
        raise ModelError(f"there are {len(names)} labels; the most is {MAX_CLASSES}")
    if any("\0" in name for name in names):
        raise ModelError("a label holds a NUL character")
    return ["" if name == "N/A" else name for name in names]


def usual_labels(classes: int | None) -> list[str]:
    return _KNOWN.get(classes or 0, [])
