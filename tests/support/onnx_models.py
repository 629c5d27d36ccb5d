"""Writes ONNX files by hand and from PyTorch, and runs them on ONNX Runtime."""

import warnings

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

GATES = {"GRU": 3, "LSTM": 4, "RNN": 1}


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


class Sketch:
    """A graph under construction. `sketch.Add(a, b)` adds a node, and stores the inputs that are arrays."""

    def __init__(self, seed=0, prefix=""):
        self.random, self.prefix = np.random.default_rng(seed), prefix
        self.nodes, self.stored, self.inputs = [], [], []

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, **attributes):
            names = [f"{self.prefix}v{len(self.nodes)}_{place}" for place in range(outputs)]
            self.nodes.append(helper.make_node(operator, list(map(self.named, inputs)), names, **attributes))
            return names if outputs > 1 else names[0]

        return add

    def named(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.stored.append(numpy_helper.from_array(array, f"{self.prefix}c{len(self.stored)}"))
        return self.stored[-1].name

    def input(self, name, shape, kind=onnx.TensorProto.FLOAT):
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def weights(self, *shape):
        return (self.random.normal(size=shape) / np.sqrt(shape[-1])).astype(np.float32)

    def cell(self, operator, features, hidden, sides=1):
        rows = GATES[operator] * hidden
        shapes = (sides, rows, features), (sides, rows, hidden)
        return *(self.weights(*shape) for shape in shapes), 3 * self.weights(sides, 2 * rows)

    def gru(self, x=None, features=3, hidden=4, **attributes):
        """(time, batch, hidden), from an input of its own by default."""
        x = x or self.input("x", ["time", "batch", features])
        y = self.GRU(x, *self.cell("GRU", features, hidden), hidden_size=hidden, **attributes)
        return self.Squeeze(y, [1])

    def graph(self, *outputs):
        ends = [helper.make_empty_tensor_value_info(name) for name in outputs]
        return helper.make_graph(self.nodes, f"{self.prefix}graph", self.inputs, ends, self.stored)

    def save(self, folder, *outputs, opset=17, **options):
        versions = [helper.make_opsetid("", opset)]
        model = helper.make_model(self.graph(*outputs), opset_imports=versions, ir_version=9)
        onnx.save(model, folder / "model.onnx", **options)
        return folder / "model.onnx"


def run_onnx(path, *inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, {end.name: x for end, x in zip(session.get_inputs(), inputs, strict=True)})


def from_torch(module, inputs, folder, dynamo=False, open_axes=(0, 1), **options):
    """`open_axes` are declared dynamic in the first input, and the batch's in the others."""
    import torch

    names = options.setdefault("input_names", ["x", "second", "third"][: len(inputs)])
    if open_axes and not dynamo and "dynamic_axes" not in options:
        options["dynamic_axes"] = {name: [max(x.ndim - 2, 0)] for name, x in zip(names, inputs, strict=True)}
        options["dynamic_axes"][names[0]] = list(open_axes)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        example = tuple(map(torch.as_tensor, inputs))
        torch.onnx.export(
            module.eval(), example, folder / "model.onnx", dynamo=dynamo, verbose=False, **options
        )
    return folder / "model.onnx"
