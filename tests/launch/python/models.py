"""What the tests of models share: outputs in each layout, tiny ONNX files, and a host's calls."""

import contextlib
import ctypes
import os
from types import SimpleNamespace

import mailfab
import numpy
from kit import BACKEND, upload
from mailfab import _native
from mailfab._models.boxes import BOX
from mailfab._models.host import Host

# Not square, so that a width and a height cannot change places. Strides of 8, 16 and 32 give it 315 cells.
WIDTH, HEIGHT, CELLS = 160, 96, 315
# Every layout below has this one object: left, top, right, bottom, confidence and class.
OBJECT = [40, 20, 72, 84, 0.72, 2]
CENTRE = [56, 52, 32, 64]
SHARES = numpy.divide(CENTRE, [WIDTH, HEIGHT] * 2)


def table(rows, columns, row, values, rest=0):
    array = numpy.full((1, rows, columns), rest, numpy.float32)
    array[0, row, : len(values)] = values
    return array


def queries(columns, logit, no_object=None):
    logits = table(7, columns, 3, [-20, -20, logit], rest=-20)
    if no_object is not None:
        logits[..., -1] = no_object
    return {"logits": logits, "pred_boxes": table(7, 4, 3, SHARES, rest=0.5)}


def final(*names, boxes=OBJECT[:4]):
    """With a fourth name, a count, which hides a second box."""
    scores = numpy.float32([[OBJECT[4], 0.99 * (len(names) > 3)]])
    parts = table(2, 4, 0, boxes, rest=9), scores, numpy.int64([[2, 1]]), numpy.int32([[1]])
    return dict(zip(names, parts, strict=False))


# Row 273 is the cell (3, 3) at a stride of 16, after the 240 cells at a stride of 8.
YOLOX = table(CELLS, 85, 273, [0.5, 0.25, numpy.log(2), numpy.log(4), 0.9, 0.1, 0, 0.8])
YOLOV5 = table(3 * CELLS, 85, 700, [*CENTRE, 0.9, 0.1, 0, 0.8])
YOLOV8 = table(CELLS, 84, 100, [*CENTRE, 0.1, 0, 0.72])
ODDS = numpy.log(0.72 / 0.28)

# A case's layout, its number of labels, and its outputs for one picture.
CASES = {
    "yolox": ("yolox", 80, {"output": YOLOX}),
    "yolox, decoded": ("yolox-decoded", 80, {"output": table(CELLS, 85, 9, [*CENTRE, 0.9, 0.1, 0, 0.8])}),
    "yolox of three classes": ("yolox", 0, {"output": YOLOX[..., :8]}),
    "yolov5": ("yolov5", 80, {"output0": YOLOV5}),
    "yolov5 with its maps": ("yolov5", 80, {"output": YOLOV5, "345": numpy.zeros((1, 3, 3, 5, 85), "f")}),
    "yolov8": ("yolov8", 80, {"output0": YOLOV8.swapaxes(1, 2)}),
    "yolov8, rows first": ("yolov8", 80, {"output0": YOLOV8}),
    "yolov8 of three classes": ("yolov8", 0, {"output0": YOLOV8[..., :7].swapaxes(1, 2)}),
    "detr": ("detr", 91, queries(92, ODDS, no_object=0)),
    "detr of three classes": ("detr", 0, queries(4, ODDS, no_object=0)),
    "deformable-detr": ("deformable-detr", 91, queries(91, ODDS)),
    "rf-detr": (
        "deformable-detr",
        91,
        dict(zip(("labels", "dets"), queries(91, ODDS).values(), strict=True)),
    ),
    "rt-detr": ("rt-detr", 80, queries(80, ODDS)),
    "rows of six": ("boxes", 0, {"output0": table(300, 6, 5, OBJECT)}),
    "three outputs": ("boxes", 0, dict(reversed(final("boxes", "scores", "labels").items()))),
    "with a count": ("boxes", 0, final("det_boxes", "det_scores", "det_classes", "num_dets")),
    "nameless": ("boxes", 0, dict(reversed(final("a", "b", "c").items()))),
    "nameless, with a count": ("boxes", 0, final("a", "b", "c", "d")),
    "scores among the boxes": (
        "boxes",
        0,
        {"dets": table(1, 5, 0, OBJECT[:5]), "labels": numpy.int64([[2]])},
    ),
}
TENSORFLOW = final(
    *("detection_boxes", "detection_scores", "detection_classes", "num_detections"),
    boxes=[20 / HEIGHT, 40 / WIDTH, 84 / HEIGHT, 72 / WIDTH],
)


def write_onnx(path, outputs, shape=("n", 3, HEIGHT, WIDTH), dtype="float32", inputs=(), **metadata):
    """A model that gives each picture these outputs, with its top-left sample added to the first."""
    from onnx import TensorProto, helper, numpy_helper, save

    def declare(name, dtype, shape):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(numpy.dtype(dtype)), shape)

    constants = {
        "zeros": numpy.int64([0, 0, 0]),
        "ones": numpy.int64([1, 1, 1]),
        "axes": numpy.int64([1, 2, 3]),
    }
    nodes = [
        helper.make_node("Slice", ["images", "zeros", "ones", "axes"], ["corner"]),
        helper.make_node("Cast", ["corner"], ["sample"], to=TensorProto.FLOAT),
    ]
    for index, (name, values) in enumerate(outputs.items()):
        constants[f"{name}.values"] = values.astype("f")
        constants[f"{name}.shape"] = numpy.int64([-1] + [1] * (values.ndim - 1))
        constants[f"{name}.mask"] = numpy.zeros(values.shape, "f")
        constants[f"{name}.mask"][..., 0] = index == 0
        nodes += [
            helper.make_node("Reshape", ["sample", f"{name}.shape"], [f"{name}.each"]),
            helper.make_node("Mul", [f"{name}.each", f"{name}.mask"], [f"{name}.added"]),
            helper.make_node("Add", [f"{name}.added", f"{name}.values"], [f"{name}.sum"]),
            helper.make_node(
                "Cast", [f"{name}.sum"], [name], to=helper.np_dtype_to_tensor_dtype(values.dtype)
            ),
        ]
    graph = helper.make_graph(
        nodes,
        "tiny",
        [declare("images", dtype, shape), *(declare(*each) for each in inputs)],
        [declare(name, values.dtype, None) for name, values in outputs.items()],
        [numpy_helper.from_array(values, name) for name, values in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata)
    save(model, path)
    return str(path)


class Refusal(Exception):
    pass


@contextlib.contextmanager
def hosted(model, passes=4, **facts):
    """Calls a host as the engine does. Gives its description, and `detect` on pictures in NumPy."""
    library, owner = ctypes.CDLL(_native.__file__), ctypes.c_void_p()
    assert library.mfab_device_open(None, ctypes.byref(owner)) == 0
    host = Host(mailfab.Detector(model, **facts))

    def call(method, *arguments):
        try:
            return method(*arguments)
        except BaseException as error:
            status, text = host.explain(error)
            raise Refusal(f"{status}: {text.decode()}") from error

    def detect(pictures):
        """Rows of picture, left, top, right, bottom, confidence and class."""
        pictures = numpy.asarray(pictures, ("float32", "float16", "uint8")[open_model.sample])
        batch = upload(device, numpy.resize(pictures, (passes, *pictures.shape[1:])))
        device.finish()
        open_model.address = batch.address
        boxes = numpy.frombuffer(call(host.detect, batch.address, len(pictures)), BOX)
        return numpy.column_stack([boxes[name] for name in ("picture", "corners", "confidence", "class_id")])

    try:
        with mailfab.Device(BACKEND) as device:
            parts, padding, gain, offset, labels = call(
                host.open, owner.value, device.info.ordinal, 20, passes
            )
            open_model = SimpleNamespace(**parts, padding=padding, gain=gain, offset=offset, detect=detect)
            open_model.labels, open_model.runtime = list(map(os.fsdecode, labels)), parts["runtime"].decode()
            yield open_model
    finally:
        host.close()
        library.mfab_device_close(owner)


def blank(count, shape=(3, HEIGHT, WIDTH)):
    return numpy.zeros((count, *shape))


def assert_rows(found, expected):
    numpy.testing.assert_allclose(found, numpy.reshape(expected, (-1, 7)), atol=2e-3)
