#!/usr/bin/env python3
"""Runs YOLOX's ONNX file in PyTorch: on a GPU in float16, as one CUDA graph.

For a machine without the package onnx, run `torch_yolox.py FILE.onnx` elsewhere, and copy the FILE.npz
that it writes.
"""

import json
import sys
from pathlib import Path

import numpy
import torch
from torch.nn import functional


def read_onnx(path):
    import onnx

    graph = onnx.load(path).graph
    nodes = [
        (
            node.op_type,
            list(node.input),
            node.output[0],
            {each.name: list(each.ints) or each.i for each in node.attribute},
        )
        for node in graph.node
    ]
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    return {"graph": numpy.array(json.dumps([graph.input[0].name, nodes, graph.output[0].name]))} | constants


def slice_of(x, starts, ends, axes, steps):
    return x[(slice(None),) * axes[0] + (slice(starts[0], min(ends[0], x.shape[axes[0]]), steps[0]),)]


# Each takes a node's attributes, and then its inputs.
OPERATORS = {
    "Conv": lambda a, x, *weights: functional.conv2d(
        x, *weights, stride=a["strides"], padding=a["pads"][:2], groups=a["group"]
    ),
    "Sigmoid": lambda a, x: x.sigmoid(),
    "Mul": lambda a, x, y: x * y,
    "Add": lambda a, x, y: x + y,
    "Concat": lambda a, *parts: torch.cat(parts, a["axis"]),
    "MaxPool": lambda a, x: functional.max_pool2d(x, a["kernel_shape"], a["strides"], a["pads"][:2]),
    "Resize": lambda a, x, _, scales: functional.interpolate(x, scale_factor=tuple(scales[2:])),
    "Slice": lambda a, *inputs: slice_of(*inputs),
    "Reshape": lambda a, x, shape: x.reshape(len(x), *shape[1:]),  # the file's batch is fixed at 1
    "Transpose": lambda a, x: x.permute(a["perm"]),
}


def load(path, batch, on_gpu):
    """A function from `batch` pictures of 416x416 to the undecoded rows."""
    arrays = dict(numpy.load(path)) if path.suffix == ".npz" else read_onnx(path)
    first, nodes, last = json.loads(str(arrays.pop("graph")))
    place = {"device": "cuda", "dtype": torch.float16} if on_gpu else {}
    weights = {name for kind, inputs, *_ in nodes if kind == "Conv" for name in inputs}
    constants = {
        name: torch.tensor(array, **place) if name in weights else array.tolist()
        for name, array in arrays.items()
    }

    def forward(pictures):
        values = constants | {first: pictures}
        for kind, inputs, output, attributes in nodes:
            values[output] = OPERATORS[kind](attributes, *(values[name] for name in inputs))
        return values[last]

    if not on_gpu:
        return forward
    given, graph = torch.zeros(batch, 3, 416, 416, **place), torch.cuda.CUDAGraph()
    forward(given)  # cuDNN chooses its kernels, which a capture cannot
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        rows = forward(given)

    def replay(pictures):
        given.copy_(pictures)
        graph.replay()
        return rows

    replay.weights = constants  # the graph holds only their addresses
    return replay


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    numpy.savez(Path(Path(sys.argv[1]).name).with_suffix(".npz"), **read_onnx(sys.argv[1]))
