"""ONNX files, through ONNX Runtime."""

import os
import sys
from types import ModuleType
from typing import Any

from .._detector import Detector
from .._device import Device
from .._frameworks import dtype_name
from .._native import Tensor
from .labels import literal, read_names
from .runner import DEFAULT_PICTURE, ModelError, Runner, batch_shape, count_threads, fill, need, on_host

_TENSORRT, _CUDA, _CPU = "TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"
_FATAL = 4  # the severity of a log's line
_DTYPES = {"float": "float32", "double": "float64"}
_MASK, _SIZES = "pixel_mask", "orig_target_sizes"  # the second inputs of DETR's and RT-DETR's exports


def _open_session(runtime: ModuleType, path: str, ordinal: int) -> Any:
    options = runtime.SessionOptions()
    options.intra_op_num_threads = count_threads()
    options.log_severity_level = _FATAL  # an error comes as an exception too
    # Spinning would take the cores from the decoders, and from other ranks.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # An exhaustive search would stall the rounds at each new size of batch.
    on_gpu = [
        (_TENSORRT, {"device_id": ordinal}),
        (_CUDA, {"device_id": ordinal, "cudnn_conv_algo_search": "HEURISTIC"}),
    ]
    wanted = [each for each in on_gpu if ordinal >= 0 and each[0] in runtime.get_available_providers()]
    if wanted:
        runtime.preload_dlls()  # finds the CUDA and cuDNN that pip installed
        runtime.set_default_logger_severity(_FATAL)  # or it prints an error wherever TensorRT is missing
    # A provider is listed even if its libraries are missing. The runtime's own fallback forgets the GPU's id.
    while True:
        try:
            return runtime.InferenceSession(path, options, providers=[*wanted, _CPU], enable_fallback=False)
        except Exception as error:  # the runtime's errors share no other base
            if not wanted:
                raise ModelError(f"ONNX Runtime cannot load it: {error}") from error
            del wanted[0]


def _dtype_of(node: Any) -> str:
    name: str = node.type.removeprefix("tensor(").removesuffix(")")
    return _DTYPES.get(name, name)


def _sides_of(node: Any) -> list[int | None]:
    return [side if isinstance(side, int) and side > 0 else None for side in node.shape or ()]


def _find_pictures(session: Any) -> Any:
    """The input that takes them."""
    found = [node for node in session.get_inputs() if node.name not in (_MASK, _SIZES)]
    if len(found) == 1 and _dtype_of(found[0]) in ("float32", "float16", "uint8"):
        sides = _sides_of(found[0])
        if len(sides) == 4 and (3 in sides[1::2] or sides[1] is None):
            return found[0]
    shapes = ", ".join(f"{node.name} {_dtype_of(node)} {node.shape}" for node in session.get_inputs())
    raise ModelError(
        f"its inputs are {shapes or 'none'}; a detector has one, [n, 3, height, width] or "
        "[n, height, width, 3], of float32, float16 or uint8"
    )


def _read_facts(session: Any, pictures: Any, detector: Detector) -> Detector:
    metadata = session.get_modelmeta().custom_metadata_map
    if metadata.get("task") in ("segment", "pose", "obb", "classify"):  # whose shapes can look like YOLOv8's
        raise ModelError(f"its task is {metadata['task']}; export a model whose task is detect")
    sides = _sides_of(pictures)
    channels_last = sides[1] != 3 and sides[3] == 3
    height, width = sides[1:3] if channels_last else sides[2:]
    match literal(metadata.get("imgsz", "")):
        case [int(trained_height), int(trained_width)]:
            chosen = detector.picture or (trained_width, trained_height)
        case _:
            chosen = detector.picture or DEFAULT_PICTURE
    fixed = {
        "picture": (width or chosen[0], height or chosen[1]),
        "dtype": _dtype_of(pictures),
        "channels_last": channels_last,
        "batch": sides[0] or detector.batch,
    }
    detector = fill(detector, labels=read_names(metadata), **fixed)
    for name, value in fixed.items():
        given = getattr(detector, name)
        if (dtype_name(given) if name == "dtype" else given) != value:
            raise ModelError(
                f"its input is {_dtype_of(pictures)} {pictures.shape}, so its {name} cannot be {given}"
            )
    return detector


def _other_inputs(session: Any, facts: Detector, count: int) -> dict[str, Any]:
    numpy, inputs = sys.modules["numpy"], {}
    width, height = facts.picture or DEFAULT_PICTURE
    for node in session.get_inputs():
        if node.name == _MASK:
            sides = [side or ours for side, ours in zip(_sides_of(node)[1:], (height, width), strict=True)]
            inputs[node.name] = numpy.ones((count, *sides), _dtype_of(node))
        elif node.name == _SIZES:
            inputs[node.name] = numpy.array([(width, height)] * count, _dtype_of(node))
    return inputs


def load(path: str, detector: Detector, device: Device, passes: int) -> Runner:
    try:
        open(path, "rb").close()
    except OSError as error:
        raise ModelError(f"it cannot be read: {os.strerror(error.errno or 0)}") from None
    ordinal = device.info.ordinal
    runtime = need(
        "onnxruntime",
        *(("onnxruntime", "onnx") if ordinal < 0 else ("'onnxruntime-gpu[cuda,cudnn]'", "onnx-gpu")),
    )
    numpy = sys.modules["numpy"]
    session = _open_session(runtime, path, ordinal)
    pictures = _find_pictures(session)
    facts = _read_facts(session, pictures, detector)
    names = [node.name for node in session.get_outputs()]
    provider = session.get_providers()[0]

    def run_on_host(batch: Any) -> list[Any]:
        outputs: list[Any] = session.run(
            names, {pictures.name: batch} | _other_inputs(session, facts, len(batch))
        )
        return outputs

    def run_in_place(batch: Tensor) -> list[Any]:
        binding = session.io_binding()
        binding.bind_input(
            pictures.name, "cuda", ordinal, getattr(numpy, batch.dtype), batch.shape, batch.address
        )
        others = _other_inputs(session, facts, batch.shape[0])
        for name, values in others.items():
            binding.bind_cpu_input(name, values)
        for name in names:
            binding.bind_output(name, "cpu")
        session.run_with_iobinding(binding)
        outputs: list[Any] = binding.copy_outputs_to_cpu()
        return outputs

    def run(batch: Tensor) -> dict[str, Any]:
        outputs = run_on_host(on_host(device, batch)) if provider == _CPU else run_in_place(batch)
        return dict(zip(names, outputs, strict=True))

    # TensorRT takes minutes over a batch outside the sizes that it has seen, and here there is no deadline.
    if provider == _TENSORRT:
        for count in {facts.batch or passes, facts.batch or 1}:
            run_on_host(numpy.zeros(batch_shape(facts, count), _dtype_of(pictures)))
    where = {_TENSORRT: "TensorRT", _CUDA: "CUDA"}.get(provider, "the CPU")
    return Runner(run, facts, f"ONNX Runtime {runtime.__version__} on {where}")
