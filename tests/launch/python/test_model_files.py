"""Models from ONNX files and from Hugging Face: tiny ones, a stand-in for a GPU's provider, and real ones."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import mailfab
import numpy
import pytest
from conftest import need
from kit import upload
from mailfab._models import onnx_file, runner
from models import CASES, HEIGHT, OBJECT, TENSORFLOW, WIDTH, Refusal, assert_rows, blank, hosted, write_onnx

ROWS = CASES["rows of six"][2]
TENSORRT, CUDA, CPU = "TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"


@pytest.fixture
def path(tmp_path):
    need("onnx"), need("onnxruntime")
    return tmp_path / "tiny.onnx"


@pytest.mark.parametrize("case", CASES)
def test_each_layout_is_told_and_read(case, path):
    layout, labels, outputs = CASES[case]
    with hosted(write_onnx(path, outputs)) as model:
        assert model.runtime.endswith(f"layout {layout}") and len(model.labels) == labels
        assert (model.width, model.height) == (WIDTH, HEIGHT)
        assert_rows(model.detect(blank(2)), [[0, *OBJECT], [1, *OBJECT]])


@pytest.mark.parametrize("batch", ["n", 1, 2, 8])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
def test_each_kind_of_input_gets_each_picture(path, batch, channels_last, dtype):
    shape = (HEIGHT, WIDTH, 3) if channels_last else (3, HEIGHT, WIDTH)
    with hosted(write_onnx(path, ROWS, (batch, *shape), dtype), passes=3) as model:
        assert (model.width, model.height, bool(model.channels_last)) == (WIDTH, HEIGHT, channels_last)
        found = model.detect(blank(3, shape) + numpy.arange(1, 4).reshape(-1, 1, 1, 1))
        assert_rows(found, [[n, OBJECT[0] + n + 1, *OBJECT[1:]] for n in range(3)])


def test_tensorflows_boxes_are_shares_with_the_top_first(path):
    with hosted(write_onnx(path, TENSORFLOW, (1, HEIGHT, WIDTH, 3), "uint8"), labels="coco91") as model:
        assert_rows(model.detect(blank(1, (HEIGHT, WIDTH, 3))), [0, *OBJECT])
        assert model.labels[:3] == ["0", "person", "bicycle"]


@pytest.mark.parametrize(
    "second", [("pixel_mask", "int64", ("n", 64, 64)), ("orig_target_sizes", "int64", ("n", 2))]
)
def test_the_second_inputs_of_detr_are_given(path, second):
    with hosted(write_onnx(path, CASES["detr"][2], inputs=[second])) as model:
        assert len(model.detect(blank(3))) == 3


def test_a_size_that_is_free_comes_from_the_user_or_else_the_metadata(path):
    free = "n", 3, "height", "width"
    for metadata, facts, size in (
        ({}, {}, (640, 640)),
        ({"imgsz": "[96, 160]"}, {}, (160, 96)),
        ({"imgsz": "[96, 160]"}, {"picture": (128, 64)}, (128, 64)),
    ):
        with hosted(write_onnx(path, ROWS, free, **metadata), **facts) as model:
            assert (model.width, model.height) == size


@pytest.mark.parametrize(
    "names", ["{0: 'a', 2: 'ü', 1: 'b'}", '{"0": "a", "1": "b", "2": "ü"}', '["a", "b", "ü"]']
)
def test_labels_come_from_the_metadata(path, names):
    rows_first = {"output0": CASES["yolov8, rows first"][2]["output0"][..., :7]}
    with hosted(write_onnx(path, rows_first, names=names)) as model:
        assert model.labels == ["a", "b", "ü"] and model.runtime.endswith("yolov8")
    with hosted(str(path), labels=["x", "y", "z"]) as model:
        assert model.labels == ["x", "y", "z"]


@pytest.mark.parametrize(
    ("made", "facts", "message"),
    [
        ({"outputs": {"scores": numpy.zeros((1, 1000), "f")}}, {}, r"it returns scores \[1, 1000\]"),
        ({"shape": (1, 1, 96, 160)}, {}, r"its inputs are images float32 \[1, 1, 96, 160\]"),
        ({"dtype": "float64"}, {}, "its inputs are images float64"),
        ({"inputs": [("text", "int64", (1, 9))]}, {}, r"text int64 \[1, 9\]; a detector has one"),
        ({"shape": (1, 3, 32, 32)}, {}, r"its picture is \(32, 32\)"),
        ({"task": "segment"}, {}, "its task is segment"),
        ({}, {"picture": (64, 64)}, r"96, 160\], so its picture cannot be \(64, 64\)"),
    ],
)
def test_a_model_that_is_not_understood_is_described(path, made, facts, message):
    write_onnx(path, **{"outputs": ROWS} | made)
    with pytest.raises(Refusal, match=f"^-1: .*{message}"), hosted(path, **facts):
        pass


def test_a_file_that_is_missing_or_damaged_is_refused(path):
    with pytest.raises(Refusal, match=r"^-1: .*No such file"), hosted(path):
        pass
    path.write_bytes(Path(write_onnx(path, ROWS)).read_bytes()[:200])
    with pytest.raises(Refusal, match=r"^-1: .*ONNX Runtime cannot load it"), hosted(path):
        pass


@pytest.mark.parametrize(
    ("model", "missing", "extra"), [(None, "onnxruntime", "onnx"), ("hf:a/b", "torch", "hf")]
)
def test_a_missing_package_is_named(path, monkeypatch, model, missing, extra):
    model = model or write_onnx(path, ROWS)
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(Refusal, match=rf"^-3: .*pip install '?{missing}.*mailfab\[{extra}"), hosted(model):
        pass


def test_ranks_share_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(12))
    for ranks, threads in (1, 12), (3, 4), (24, 1):
        monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_SIZE", str(ranks))
        assert runner.count_threads() == threads


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("working", "chosen"), [([TENSORRT, CUDA], "TensorRT"), ([CUDA], "CUDA"), ([], "the CPU")]
)
def test_a_gpus_provider_is_given_the_batch_by_its_address(path, monkeypatch, device, working, chosen):
    """The stand-in lists both providers, as the real package does, and binds host memory as GPU 3's."""
    runtime, bound, sessions = sys.modules["onnxruntime"], [], []
    bind_input = runtime.IOBinding.bind_input

    class Session(runtime.InferenceSession):
        def __init__(self, path, options, providers, **others):
            *on_gpu, last = providers
            assert last == CPU and all(given["device_id"] == 3 for _, given in on_gpu)
            if any(name not in working for name, _ in on_gpu):
                raise RuntimeError("a library is missing")
            super().__init__(path, options, providers=[CPU], **others)
            self.get_providers = lambda: [*(name for name, _ in on_gpu), CPU]
            sessions.append(options.get_session_config_entry("session.intra_op.allow_spinning"))

    def bind(binding, name, kind, ordinal, dtype, shape, address):
        bound.append((kind, ordinal, address))
        bind_input(binding, name, "cpu", 0, dtype, shape, address)

    monkeypatch.setattr(runtime, "InferenceSession", Session)
    monkeypatch.setattr(runtime, "get_available_providers", lambda: [TENSORRT, CUDA, CPU])
    monkeypatch.setattr(runtime, "preload_dlls", lambda: None)
    monkeypatch.setattr(runtime.IOBinding, "bind_input", bind)
    gpu = SimpleNamespace(info=SimpleNamespace(ordinal=3), copy=device.copy, finish=device.finish)
    loaded = onnx_file.load(write_onnx(path, ROWS), mailfab.Detector(path), gpu, 4)
    batch = upload(device, blank(2).astype("f") + 7)
    assert loaded.run(batch)["output0"][:, 5, 0].tolist() == [47, 47]
    assert loaded.runtime.endswith(f"on {chosen}") and sessions == ["0"]
    assert bound == ([("cuda", 3, batch.address)] if working else [])


def need_file(variable, name):
    path = Path(os.environ.get(variable) or "/nonexistent", name)
    if not path.exists():
        pytest.skip(f"{variable} names no folder with {name}")
    return path


def find_people(model):
    """Checks a real model, with its own colours, scaling and padding, on a frame with true boxes."""
    cv2 = need("cv2")
    _, frame = cv2.VideoCapture(str(need_file("MAILFAB_FOOTAGE", "walkers.avi"))).read()
    truth = numpy.genfromtxt(need_file("MAILFAB_FOOTAGE", "walkers.csv"), delimiter=",", names=True)
    scale = 0.85 * model.width / frame.shape[1]
    part = cv2.resize(frame[..., :: 1 if model.bgr else -1], None, fx=scale, fy=scale)
    picture = numpy.full((model.height, model.width, 3), model.padding)
    picture[: part.shape[0], : part.shape[1]] = part
    found = model.detect([(picture * model.gain + model.offset).transpose(2, 0, 1)])
    people = found[(found[:, 5] > 0.6) & (found[:, 6] == model.labels.index("person")), 1:5]
    people /= scale
    first = truth[truth["frame"] == 0]
    assert len(first) == 3
    for box in first:
        corners = numpy.array([box["x"], box["y"], box["x"] + box["w"], box["y"] + box["h"]])
        common = numpy.minimum(people[:, 2:], corners[2:]) - numpy.maximum(people[:, :2], corners[:2])
        common, areas = common.clip(0).prod(1), (people[:, 2:] - people[:, :2]).prod(1)
        assert (common / (areas + box["w"] * box["h"] - common)).max() > 0.5  # as AP counts a match


def test_yolox_nano_finds_people(path):
    with hosted(need_file("MAILFAB_MODELS", "yolox_nano.onnx")) as model:
        find_people(model)


@pytest.mark.cpu
def test_detr_from_hugging_face_finds_people():
    need("transformers"), need("timm")
    try:
        need("huggingface_hub").hf_hub_download("facebook/detr-resnet-50", "model.safetensors")
    except OSError as error:
        pytest.skip(f"DETR cannot be fetched: {str(error).splitlines()[0]}")
    with hosted("hf:facebook/detr-resnet-50", picture=(640, 480)) as model:
        find_people(model)


@pytest.mark.cpu
def test_a_folder_of_transformers_gives_its_own_size_scaling_and_labels(tmp_path):
    transformers = need("transformers")
    need("timm")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.YolosConfig(image_size=[96, 160], id2label={0: "N/A", 1: "cat"}, **sizes)
    processor = transformers.YolosImageProcessor(
        size={"height": HEIGHT, "width": WIDTH}, image_mean=[0.5] * 3, image_std=[0.25] * 3
    )
    processor.save_pretrained(tmp_path)
    transformers.YolosForObjectDetection(config).save_pretrained(tmp_path)
    with hosted(f"hf:{tmp_path}") as model:
        assert (model.width, model.height, model.labels, model.offset) == (
            WIDTH,
            HEIGHT,
            ["0", "cat"],
            (-2,) * 3,
        )
        assert len(model.detect(blank(2))) == 2 * config.num_detection_tokens

    transformers.YolosModel(config).save_pretrained(tmp_path)
    with pytest.raises(Refusal, match="is no trained detector"), hosted(f"hf:{tmp_path}"):
        pass
    with (
        pytest.raises(Refusal, match=r"^-1: .*cannot be loaded as an object detector"),
        hosted(f"hf:{tmp_path}/none"),
    ):
        pass
