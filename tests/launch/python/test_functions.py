"""Models that are functions: every layout, what people return, and what goes wrong."""

import sys
from collections import namedtuple

import numpy
import pytest
from conftest import need
from kit import BACKEND, native
from models import CASES, HEIGHT, OBJECT, WIDTH, YOLOX, Refusal, assert_rows, blank, hosted

SIZE = {"picture": (WIDTH, HEIGHT)}
ARRAYS = ["numpy", "torch"]


@pytest.fixture(params=ARRAYS)
def array(request):
    framework = need(request.param)
    return lambda values: native(framework, numpy.asarray(values))


def giving(outputs, array=numpy.asarray):
    return lambda batch: {name: array(values.repeat(len(batch), 0)) for name, values in outputs.items()}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("named", [False, True])
def test_each_layout_is_told_and_read(case, named, array):
    layout, labels, outputs = CASES[case]
    with hosted(giving(outputs, array), layout=layout if named else None, **SIZE) as model:
        assert model.runtime.endswith(f"layout {layout}") and len(model.labels) == labels
        assert_rows(model.detect(blank(2)), [[0, *OBJECT], [1, *OBJECT]])


@pytest.mark.parametrize(
    ("case", "bgr", "white", "third"),
    [
        ("yolox", True, [255] * 3, "car"),
        ("yolov5", False, [1] * 3, "car"),
        ("yolov8", False, [1] * 3, "car"),
        ("detr", False, [2.2489, 2.4286, 2.64], "bicycle"),
        ("rt-detr", False, [1] * 3, "car"),
    ],
)
def test_each_layout_has_its_colours_and_labels(case, bgr, white, third):
    with hosted(giving(CASES[case][2]), **SIZE) as model:
        assert (model.bgr, model.labels[2], model.labels[-1]) == (bgr, third, "toothbrush")
        assert numpy.multiply(model.gain, 255) + model.offset == pytest.approx(white, abs=1e-3)


def test_the_users_choices_prevail():
    facts = {"bgr": False, "scale": 0.5, "mean": (1, 2, 3), "std": 2, "padding": 7, "channels_last": True}
    with hosted(giving({"output": YOLOX}), dtype=numpy.float16, **facts, **SIZE) as model:
        assert (model.bgr, model.channels_last, model.sample, model.padding) == (False, True, 1, 7)
        assert (model.gain, model.offset) == ((0.25,) * 3, (-0.5, -1, -1.5))


def test_what_people_return_for_each_picture(array):
    box, nothing = numpy.float32([OBJECT]), numpy.zeros((0, 6), "f")

    def as_dict(rows):
        return {
            "boxes": array(rows[:, :4]),
            "scores": array(rows[:, 4]),
            "labels": array(rows[:, 5].astype(int)),
        }

    for some, none in (
        (array(box), array(nothing)),
        (array(box), None),
        (as_dict(box), as_dict(nothing)),
        ([OBJECT], []),
        ([tuple(OBJECT)], ()),
        (list(box), numpy.array([])),
        (
            {"boxes": [OBJECT[:4]], "scores": [0.72], "classes": [2]},
            {"boxes": [], "scores": [], "classes": []},
        ),
    ):
        with hosted(lambda batch: [none, some, some][: len(batch)], **SIZE) as model:  # noqa: B023
            assert_rows(model.detect(blank(3)), [[1, *OBJECT], [2, *OBJECT]])
            assert_rows(model.detect(blank(1)), [])


def test_tuples_of_outputs(array):
    boxes, scores, labels = (array([values]) for values in ([OBJECT[:4]], [0.72], [2]))
    for returned in (
        (boxes, scores, labels),
        (boxes[0], scores[0], labels[0]),
        namedtuple("Found", "labels scores boxes")(labels, scores, boxes),
        (array(YOLOX), [array(numpy.zeros((1, 8, 3, 5)))]),
        [array(YOLOX)],
    ):
        with hosted(lambda _: returned, batch=1, **SIZE) as model:  # noqa: B023
            assert_rows(model.detect(blank(1)), [0, *OBJECT])


def test_the_best_boxes_of_each_picture_are_kept(array):
    rows = numpy.tile(numpy.float32(OBJECT), (2, 3000, 1))
    rows[0, :, 4] = numpy.random.default_rng(0).permutation(3000) / 3000
    rows[1, :, 4] = numpy.resize([0.05, 0.0499, 0], 3000)
    with hosted(lambda batch: array(rows[: len(batch)]), **SIZE) as model:
        found = model.detect(blank(2))
    assert numpy.round(found[found[:, 0] == 0, 5] * 3000).tolist() == list(range(2999, 1975, -1))
    assert found[found[:, 0] == 1, 5].tolist() == [numpy.float32(0.05)] * 1000


def test_a_confidence_that_is_no_number_reaches_the_engine(array):
    rows = numpy.tile(numpy.float32(OBJECT), (1, 2000, 1))
    rows[0, 1500, 4] = numpy.nan
    with hosted(lambda _: array(rows), **SIZE) as model:
        assert numpy.isnan(model.detect(blank(1))[:, 5]).sum() == 1


@pytest.mark.parametrize(
    ("batch", "passes", "sizes"), [(None, 5, [5]), (1, 5, [1] * 5), (2, 5, [2] * 3), (8, 5, [8])]
)
def test_a_fixed_batch_is_filled_and_its_padding_is_ignored(batch, passes, sizes):
    seen = []

    def find(pictures):
        seen.append(len(pictures))
        return [[[0, 0, 9, 9, 0.5, picture[2, -1, -1]]] for picture in pictures]

    with hosted(find, passes, batch=batch, layout="boxes", framework=numpy, **SIZE) as model:
        found = model.detect(blank(5) + numpy.arange(10, 15).reshape(-1, 1, 1, 1))
        assert found[:, [0, 6]].tolist() == [[n, 10 + n] for n in range(5)] and seen == sizes
        assert len(model.detect(blank(1))) == 1


def test_a_module_of_pytorch_is_moved_and_reads_the_batch_in_place(torch):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.rows = torch.nn.Parameter(torch.tensor([OBJECT], dtype=torch.float16))

        def forward(self, batch):
            self.saw = (
                batch.data_ptr(),
                batch.dtype,
                batch.device.type,
                self.training,
                torch.is_grad_enabled(),
            )
            return self.rows.expand(len(batch), 1, 6) + batch[:, :1, 0, :6]

    with hosted(module := Model(), **SIZE) as model:
        assert_rows(model.detect(blank(1)), [0, *OBJECT])
        assert module.saw == (model.address, torch.float16, BACKEND, False, False)


@pytest.mark.gpu
def test_a_batch_on_the_gpu_costs_one_copy_to_the_host(torch):
    raw = torch.tensor(YOLOX, device="cuda").expand(8, -1, -1)
    facts = SIZE | {"layout": "yolox", "labels": "coco", "batch": 8}
    with hosted(lambda _: raw, 8, **facts) as model, torch.profiler.profile() as profile:
        assert len(model.detect(blank(8))) == 8
    assert sum("DtoH" in event.name for event in profile.events()) == 1


def raising(batch):
    raise KeyError("anchors")


@pytest.mark.parametrize(
    ("function", "facts", "message"),
    [
        (
            raising,
            {},
            r"^-4: it raised KeyError: 'anchors' \(.*test_functions.py, line \d+\)$",
        ),
        (lambda _: sys.exit(), {}, "it raised SystemExit"),
        (lambda _: None, {}, "^-1: .*it returned None; return for each picture"),
        (lambda _: "boxes", {}, "it returned a str"),
        (lambda _: [], {}, "boxes for 0 pictures, and was given 1"),
        (lambda _: [[OBJECT], [OBJECT]], {}, "boxes for 2 pictures, and was given 1"),
        (lambda _: [[OBJECT[:5]]], {}, r"it returned a list of 1 \(a list of 1"),
        (lambda _: [[["a"] * 6]], {}, "it returned a list"),
        (lambda _: [{"boxes": [OBJECT[:4]]}], {}, "it returned a list of 1 .boxes"),
        (lambda _: [{"boxes": [OBJECT[:4]], "scores": [1, 1]}], {}, "it returned a list"),
        (
            lambda _: numpy.zeros((1, 1000)),
            {},
            r"of 160x96 it returns output \[1, 1000\], which is no layout",
        ),
        (lambda _: numpy.zeros((1, 77, 85)), {}, r"\[1, 77, 85\].*--picture.*--layout"),
        (lambda _: numpy.float32(1), {}, "which is no layout"),
        (lambda _: YOLOX, {"layout": "detr"}, r"\[1, 315, 85\], which is not the layout detr"),
        (lambda _: YOLOX, {"layout": "yolo"}, "no layout 'yolo'; the layouts are yolox, "),
        (lambda _: YOLOX, {"labels": ["cat"]}, "it has 80 classes, and there are 1 labels"),
        (lambda _: YOLOX, {"picture": (32, 64)}, "from 64 to 2048"),
        (lambda _: YOLOX, {"padding": 256}, "its padding is 256"),
        (lambda _: YOLOX, {"batch": 0}, "its batch is 0"),
        (lambda _: YOLOX, {"dtype": "float64"}, "float32, float16, uint8"),
        (lambda _: YOLOX, {"std": (1, 0, 1)}, "its std cannot be"),
        (lambda _: YOLOX, {"mean": (1, 1)}, "its mean cannot be"),
        (lambda _: YOLOX, {}, r"^-4: .*for 2 pictures of 160x96 it returns output \[1, 315, 85\]"),
        (lambda b: [[[1, 1, 9, 9, 2, 0.5]]] * len(b), {}, "the class 0.5; a class is a whole number"),
        (lambda b: [[[1, 1, 9, 9, 0.5, -1]]] * len(b), {}, "the class -1"),
        (lambda b: [[[1, 1, 9, 9, 0.5, numpy.nan]]] * len(b), {}, "the class nan"),
        (lambda b: [[[0.1, 0.1, 0.9, 0.9, 0.5, 0]]] * len(b), {}, "return pixels, and not shares"),
        ("weights.pt", {}, "^-1: .*a model is FILE.onnx, hf:NAME, module:function or FILE.so"),
        ("absent_module:find", {}, "^-1: .*there is no module absent_module"),
        ("absent.py:find", {}, "there is no file absent.py"),
        ("os:absent", {}, "os.py has no absent"),
        ("os:sep", {}, "sep is a str, and not a function"),
    ],
)
def test_what_goes_wrong_is_named(function, facts, message):
    with pytest.raises(Refusal, match=message), hosted(function, **SIZE | facts) as model:
        model.detect(blank(2))


def test_a_module_may_hold_a_detector_and_the_commands_options_prevail(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "own_detector.py").write_text(
        "import mailfab\nmine = mailfab.Detector(lambda batch: [[]], picture=(64, 64), bgr=True)\n"
    )
    (tmp_path / "needs_more.py").write_text("import absent_package\n")
    for name in "own_detector:mine", f"{tmp_path}/own_detector.py:mine":
        with hosted(name, **SIZE) as model:
            assert (model.width, model.height, model.bgr) == (WIDTH, HEIGHT, True)
    with (
        pytest.raises(Refusal, match=r"needs_more imports absent_package, which .* lacks"),
        hosted("needs_more:f"),
    ):
        pass


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_labels_read_as_people_save_them(tmp_path, encoding, newline):
    (path := tmp_path / "labels.txt").write_text('vélo \n\n"a, b"\n\n', encoding, newline=newline)
    with hosted(lambda _: YOLOX[..., :8], labels=path, **SIZE) as model:
        assert model.labels == ["vélo", "1", '"a, b"']


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "No such file"),
        (b"\n", "no labels"),
        (b"v\xe9lo", "UTF-8"),
        (b"a\0", "NUL"),
        (b"a\n" * 65537, "65536"),
    ],
    ids=range(5),
)
def test_bad_labels_are_refused(tmp_path, data, message):
    if data:
        (tmp_path / "labels").write_bytes(data)
    with pytest.raises(Refusal, match=f"^-1: .*{message}"), hosted(raising, labels=tmp_path / "labels"):
        pass


def test_the_limits_are_the_headers():
    from kit import ROOT
    from mailfab._models import boxes, labels, loading

    header = (ROOT / "launch/include/mailfab/detector.h").read_text()
    assert (
        f"MFAB_MAX_BOXES {boxes.MAX_BOXES} " in header
        and f"MFAB_MAX_CLASSES {labels.MAX_CLASSES}\n" in header
    )
    assert f"MFAB_MIN_PICTURE {loading._SIDES[0]} " in header
    assert f"MFAB_MAX_PICTURE {loading._SIDES[-1]}\n" in header
    assert f"MFAB_MIN_CONFIDENCE {boxes.MIN_CONFIDENCE}F" in header
