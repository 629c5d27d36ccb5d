"""Opens an ONNX file with its external data, which is only ever taken from the model's own folder."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import inliner

from edge_gru_export import limits
from edge_gru_export.readers.untrusted_files.damage import damaged
from edge_gru_kernels.errors import EdgeGruError


def open_model(path: Path) -> tuple[onnx.ModelProto, set[Path]]:
    """The model, and the files that held its external data."""
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError as error:
        raise damaged(path, "it does not parse as ONNX") from error
    if not (model.graph.output and model.opset_import):
        raise damaged(path, "its graph is incomplete")
    limits.check_limit(path, _inlined_size(model), limits.MAX_NODES, "operations")
    if model.functions:
        model = inliner.inline_local_functions(model)
    try:
        _sort_nodes(model.graph)
    except CycleError as error:
        raise damaged(path, "its operators feed each other in a circle") from error
    stored = list(tensors(model.graph))
    limits.check_weights(path, sum(abs(math.prod(tensor.dims)) for tensor in stored))
    external = (tensor for tensor in stored if tensor.data_location == onnx.TensorProto.EXTERNAL)
    return model, {_load_external(path, tensor) for tensor in external}


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """These nodes and those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [graph for entry in node.attribute for graph in (entry.g, *entry.graphs) if graph.ByteSize()]


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and the tensors around it that its subgraphs read."""
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        own = {entry.name for entry in graph.input} | {tensor.name for tensor in graph.initializer}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in names_read(inner)]
        yield from (name for name in (*read, *(output.name for output in graph.output)) if name not in own)


def _sort_nodes(graph: onnx.GraphProto) -> None:
    """Tools that edit a graph often append their nodes. The file's order is kept as far as it can be."""
    makers = {name: place for place, node in enumerate(graph.node) for name in node.output}
    sorter = TopologicalSorter[int]()
    for place, node in enumerate(graph.node):
        sorter.add(place, *(makers[name] for name in names_read(node) if name in makers))
        for inner in subgraphs(node):
            _sort_nodes(inner)
    sorter.prepare()
    ready, ranks = list[int](), dict[tuple[str, ...], int]()
    while sorter.is_active():
        for place in sorter.get_ready():
            heapq.heappush(ready, place)
        sorter.done(place := heapq.heappop(ready))
        ranks[tuple(graph.node[place].output)] = len(ranks)
    graph.node.sort(key=lambda node: ranks[tuple(node.output)])


def _inlined_size(model: onnx.ModelProto) -> int:
    """Functions that call each other can stand for exponentially many nodes."""
    functions = {
        (function.domain, function.name, function.overload): function for function in model.functions
    }
    sizes: dict[tuple[str, str, str], int] = {}

    def size(node: onnx.NodeProto) -> int:
        key = (node.domain, node.op_type, node.overload)
        if key in functions and key not in sizes:
            sizes[key] = limits.MAX_NODES + 1  # what a function that calls itself comes to
            sizes[key] = sum(map(size, all_nodes(functions[key].node)))
        return sizes.get(key, 1)

    return sum(map(size, all_nodes(model.graph.node)))


def tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    sparse = list(graph.sparse_initializer)
    yield from graph.initializer
    for node in graph.node:
        for entry in node.attribute:
            yield from (entry.t, *entry.tensors)
            sparse += (entry.sparse_tensor, *entry.sparse_tensors)
        for subgraph in subgraphs(node):
            yield from tensors(subgraph)
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def _load_external(path: Path, tensor: onnx.TensorProto) -> Path:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location = fields.get("location", "")
    data = (path.parent / location).resolve()
    if not data.is_relative_to(path.parent.resolve()):
        raise EdgeGruError(
            f"{path} keeps '{tensor.name}' in '{location}', which leads outside the model's folder and was "
            "not read. Put the data file itself beside the model, or save the model as one file."
        )
    if not data.is_file():
        raise EdgeGruError(
            f"{path} keeps its weights in '{location}', which is missing. Put that file beside the model."
        )
    offset = int(fields.get("offset", 0))
    length = math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    if min(offset, length) < 0 or offset + length > data.stat().st_size:
        raise damaged(data, f"it ends before '{tensor.name}' does")
    with data.open("rb") as file:
        file.seek(offset)
        tensor.raw_data = file.read(length)
    tensor.data_location = onnx.TensorProto.DEFAULT
    del tensor.external_data[:]
    return data
