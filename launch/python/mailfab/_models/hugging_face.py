"""Detectors of the transformers library, by their name on Hugging Face or their folder."""

import dataclasses
from typing import Any

from .._detector import Detector
from .._device import Device
from . import functions
from .runner import DEFAULT_PICTURE, ModelError, Runner, count_threads, fill, need

_PACKAGES = "torch transformers timm"


def _picture_of(processor: Any) -> tuple[int, int]:
    size = {key: value for key, value in dict(getattr(processor, "size", None) or {}).items() if value}
    width = size.get("width") or size.get("max_width") or size.get("shortest_edge")
    height = size.get("height") or size.get("max_height") or size.get("shortest_edge")
    return (width, height) if width and height else DEFAULT_PICTURE


def load(name: str, detector: Detector, device: Device) -> Runner:
    torch, transformers, _ = (need(module, _PACKAGES, "hf") for module in _PACKAGES.split())
    torch.set_num_threads(count_threads())
    transformers.logging.disable_progress_bar()  # each rank would draw its own
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # what matters of its report is checked below
    try:
        model, report = transformers.AutoModelForObjectDetection.from_pretrained(
            name, output_loading_info=True
        )
        processor = transformers.AutoImageProcessor.from_pretrained(name)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(f"{name} cannot be loaded as an object detector: {cause}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)
    if missing := sorted(report["missing_keys"]):
        raise ModelError(f"{name} is no trained detector: it lacks weights such as {missing[0]}")

    names = model.config.id2label
    normalises = getattr(processor, "do_normalize", False)
    detector = fill(
        detector,
        picture=_picture_of(processor),
        labels=[names.get(number, "") for number in range(max(names) + 1)],
        scale=processor.rescale_factor if getattr(processor, "do_rescale", False) else 1,
        mean=processor.image_mean if normalises else 0,
        std=processor.image_std if normalises else 1,
    )
    runner = functions.load(model.float(), dataclasses.replace(detector, framework=torch), device)

    def run(batch: Any) -> dict[str, Any]:
        outputs = runner.run(batch)
        return {"logits": outputs["logits"], "pred_boxes": outputs["pred_boxes"]}

    return Runner(run, runner.facts, runner.runtime)
