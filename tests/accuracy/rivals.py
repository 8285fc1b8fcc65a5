"""Finds people as users do without mailfab: in each frame shrunk to the model, or sliced at full size."""

import math

import cv2
import numpy

LEAST_CONFIDENCE, SAME_IOU, SLICE_OVERLAP = 0.05, 0.45, 96


class Yolox:
    padding = 114

    def __init__(self, path, size):
        import onnxruntime

        self.session = onnxruntime.InferenceSession(path)
        self.cells = numpy.array(
            [
                (x, y, stride)
                for stride in (8, 16, 32)
                for y, x in numpy.ndindex(size[1] // stride, size[0] // stride)
            ]
        )

    def __call__(self, bgr):
        """The middles, sizes and confidences of its boxes."""
        [[rows]] = self.session.run(
            None, {self.session.get_inputs()[0].name: bgr.transpose(2, 0, 1)[None].astype("f")}
        )
        strides = self.cells[:, 2:]
        return (
            (rows[:, :2] + self.cells[:, :2]) * strides,
            numpy.exp(rows[:, 2:4]) * strides,
            rows[:, 4] * rows[:, 5],
        )


class Detr:
    padding = 0

    def __init__(self, name, size):
        import transformers

        self.size = size
        self.processor = transformers.AutoImageProcessor.from_pretrained(name)
        self.model = transformers.AutoModelForObjectDetection.from_pretrained(name).requires_grad_(False)

    def __call__(self, bgr):
        found = self.model(**self.processor(bgr[..., ::-1].copy(), do_resize=False, return_tensors="pt"))
        boxes = found.pred_boxes[0].numpy()
        confidences = found.logits[0].softmax(-1)[:, self.model.config.label2id["person"]].numpy()
        return boxes[:, :2] * self.size, boxes[:, 2:] * self.size, confidences


def load(name, size):
    return Detr(name.removeprefix("hf:"), size) if name.startswith("hf:") else Yolox(name, size)


def whole(frame, size):
    """The passes for a frame, each as the corner and the scale of what it shows."""
    return [(0, 0, min(size[0] / frame.shape[1], size[1] / frame.shape[0]))]


def slices(frame, size):
    def corners(length, side):
        count = max(math.ceil((length - SLICE_OVERLAP) / (side - SLICE_OVERLAP)), 1)
        return numpy.linspace(0, max(length - side, 0), count).astype(int).tolist()

    return [(x, y, 1) for y in corners(frame.shape[0], size[1]) for x in corners(frame.shape[1], size[0])]


def detect(model, size, frame, passes):
    """Each person's confidence and box."""
    boxes, scores = [], []
    for x, y, scale in passes:
        part = cv2.resize(frame[y:, x:], None, fx=scale, fy=scale)[: size[1], : size[0]]
        picture = numpy.full((size[1], size[0], 3), model.padding, numpy.uint8)
        picture[: part.shape[0], : part.shape[1]] = part
        middles, sizes, confidences = model(picture)
        kept = confidences > LEAST_CONFIDENCE
        boxes += (numpy.hstack([middles - sizes / 2, sizes])[kept] / scale + (x, y, 0, 0)).tolist()
        scores += confidences[kept].tolist()
    return [(scores[i], boxes[i]) for i in cv2.dnn.NMSBoxes(boxes, scores, LEAST_CONFIDENCE, SAME_IOU)]
