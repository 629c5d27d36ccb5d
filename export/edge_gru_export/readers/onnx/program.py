"""An ONNX model, ready to be followed: its inputs, its constants and the operators that its outputs need."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edge_gru_export import tracing as s
from edge_gru_export.readers.onnx.constants import FOLDABLE, AnyArray, fold
from edge_gru_export.readers.onnx.files import all_nodes, names_read, subgraphs
from edge_gru_export.readers.onnx.ids import vocabularies
from edge_gru_export.readers.onnx.names import RECURRENT, layer_name, recurrent_layers
from edge_gru_export.readers.onnx.patterns import fuse_layers
from edge_gru_export.readers.untrusted_files.damage import diverged
from edge_gru_kernels.errors import EdgeGruError

OLDEST_OPSET = 7
FROM_KERAS = "If it came from Keras, give the Keras file, which keeps its masks and loops."
_MAX_LISTED = 16
_WITHOUT_IT = "Save the model without that part, and compute it in your own code."
_SPARE_NUMBERS, _COPIES_OF_WEIGHTS = 2**24, 12


@dataclass(frozen=True)
class Declared:
    name: str
    dims: tuple[int, ...]  # 0 for a size that the file leaves open
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class Program:
    path: Path
    model: onnx.ModelProto
    opset: int
    constants: Mapping[str, AnyArray]
    nodes: Sequence[onnx.NodeProto]
    recurrent: Mapping[str, onnx.NodeProto]  # by the name that --only takes
    vocabularies: Mapping[str, int]  # how many ids there are, for each tensor that holds some
    allowance: int  # for a Budget

    @property
    def outputs(self) -> list[str]:
        return list(dict.fromkeys(output.name for output in self.model.graph.output))

    @property
    def way_forward(self) -> str:
        """What a refusal advises."""
        names = [*self.recurrent][:_MAX_LISTED] + ["..."] * (len(self.recurrent) > _MAX_LISTED)
        if names:
            return f"{s.ONE_LAYER} The names for --only are: {', '.join(names)}"
        return f"{_WITHOUT_IT} {FROM_KERAS}" if self.is_from_tensorflow else _WITHOUT_IT

    @property
    def is_from_tensorflow(self) -> bool:
        return bool(self.model.producer_name in ("tf2onnx", "keras2onnx"))

    def inputs(self) -> list[Declared]:
        read = {name for node in self.nodes for name in names_read(node)} - set(self.constants)
        return [self._declared(entry) for entry in self.model.graph.input if entry.name in read]

    def parameters(self) -> int:
        inner = (graph for node in all_nodes(self.nodes) for graph in subgraphs(node))
        read = {name for node in self.nodes for name in names_read(node)}
        arrays = [value for name, value in self.constants.items() if name in read]
        arrays += [value for graph in inner for value in initializers(graph).values()]
        return sum(value.size for value in arrays if value.ndim and value.dtype.kind not in "iub")

    def _declared(self, entry: onnx.ValueInfoProto) -> Declared:
        tensor = entry.type.tensor_type
        dims = tuple(max(dim.dim_value, 0) for dim in tensor.shape.dim)
        for name, node in self.recurrent.items():
            if entry.name in node.input[1:4]:
                raise EdgeGruError(
                    f"Layer '{name}' takes its weights from the input '{entry.name}', so {self.path} does "
                    "not hold them. Save the model with its weights (in PyTorch, export_params=True)."
                )
            if entry.name == node.input[0] and node.input[1] in self.constants:
                dims = (*(dims or (0, 0))[:2], self.constants[node.input[1]].shape[-1])
        is_numeric = tensor.elem_type not in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING)
        if is_numeric and not dims and tensor.HasField("shape"):
            raise EdgeGruError(
                f"The input '{entry.name}' of {self.path} is a single number, which an export cannot leave "
                f"open. Give its value with --fix {shlex.quote(f'{entry.name}=VALUE')}."
            )
        if not (dims and is_numeric):
            raise EdgeGruError(
                f"The input '{entry.name}' of {self.path} is not an array of numbers with a stated shape. "
                f"Make it one, or fix its value in the model. {self.way_forward}"
            )
        return Declared(entry.name, dims, np.dtype(helper.tensor_dtype_to_np_dtype(tensor.elem_type)))


def prepare(path: Path, model: onnx.ModelProto) -> Program:
    opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
    if opset < OLDEST_OPSET:
        raise EdgeGruError(f"{path} uses operator set {opset}. Export it with set {OLDEST_OPSET} or later.")
    constants = initializers(model.graph)
    for name, value in constants.items():
        if value.ndim and value.dtype.kind == "f" and not np.isfinite(value).all():
            raise diverged(f"'{name}'")
    allowance = _SPARE_NUMBERS + _COPIES_OF_WEIGHTS * (
        sum(map(np.size, constants.values())) + _inline_size(model)
    )
    outputs, budget, nodes = [output.name for output in model.graph.output], s.Budget(allowance), []
    for node in needed(model.graph.node, outputs):
        if is_foldable(node) and all(name in constants for name in node.input if name):
            with s.blame(layer_name(node), _WITHOUT_IT):
                results = fold(node, [constants.get(name) for name in node.input], opset, budget)
            constants.update(zip(node.output, results, strict=True))
        else:
            nodes.append(node)
    nodes = needed(fuse_layers(nodes, constants), outputs)
    return Program(
        path,
        model,
        opset,
        constants,
        nodes,
        recurrent_layers(nodes),
        vocabularies(nodes, constants),
        allowance,
    )


def initializers(graph: onnx.GraphProto) -> dict[str, AnyArray]:
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}


def is_foldable(node: onnx.NodeProto) -> bool:
    return not node.domain and node.op_type in FOLDABLE


def needed(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.output):
            kept.append(node)
            wanted.update(names_read(node))
    return kept[::-1]


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    def decoded(value: Any) -> Any:
        if isinstance(value, list):
            return [decoded(item) for item in value]
        return value.decode() if isinstance(value, bytes) else value

    return {entry.name: decoded(helper.get_attribute_value(entry)) for entry in node.attribute}


def takes_time_first(program: Program, name: str) -> bool:
    """Whether an input goes straight into a recurrent operator that has time on its first axis."""
    readers = (node for node in program.nodes if node.op_type in RECURRENT and node.input[0] == name)
    return any(not attributes(node).get("layout") for node in readers)


def _inline_size(model: onnx.ModelProto) -> int:
    """At least how many numbers the operators themselves hold."""
    return sum(node.ByteSize() for node in model.graph.node) // 4
