"""Reads any source into the float graph. Readers load on first use, with the libraries that they need."""

from __future__ import annotations

import os
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import numpy as np

from edge_gru_export import limits
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.nodes import Dense, Gru, Node
from edge_gru_export.readers.recognise import WeightsKind, recognise
from edge_gru_export.readers.untrusted_files.damage import diverged
from edge_gru_export.source import ReadOptions, Source
from edge_gru_kernels.errors import EdgeGruError

if TYPE_CHECKING:
    from torch import nn


def read(source: str | os.PathLike[str] | nn.Module, options: ReadOptions) -> Source:
    """Reads a model file of any kind, or a live module."""
    with np.errstate(all="ignore"):  # non-finite weights are refused below, by layer
        found = (
            _read_file(Path(source), options)
            if isinstance(source, str | os.PathLike)
            else _read_live(source, options)
        )
    if options.fix and found.kind != "ONNX model":
        raise EdgeGruError(f"--fix is for an ONNX file's inputs, and this is a {found.kind}. Leave it out.")
    _check_graph(found.graph)
    if isinstance(source, str | os.PathLike):
        _refuse_wiped_out(source, found.graph)
    return found


def _read_file(path: Path, options: ReadOptions) -> Source:
    kind = recognise(path)
    if options.model and kind not in get_args(WeightsKind):
        raise EdgeGruError(f"--model is for PyTorch's weights, and {path} is not that. Leave it out.")
    if kind == "onnx":
        from edge_gru_export.readers.onnx import read_onnx

        return read_onnx(path, options)
    if kind == "keras":
        from edge_gru_export.readers.keras import read_keras

        return read_keras(path, options)
    if kind == "rtneural":
        from edge_gru_export.readers.rtneural import read_rtneural

        return read_rtneural(path, options)
    from edge_gru_export.readers.state_dict import open_checkpoint, read_checkpoint

    if options.model and options.layers:
        raise EdgeGruError("--model and --layers each give the forward pass. Leave one of them out.")
    with open_checkpoint(path, kind) as root:
        if not options.model:
            return read_checkpoint(path, kind, root, options)
        from edge_gru_export.readers.pytorch.from_source_file import read_with_class

        return read_with_class(path, root, options)


def _read_live(module: object, options: ReadOptions) -> Source:
    from torch import nn

    if not isinstance(module, nn.Module):
        raise EdgeGruError(
            f"An object of type {type(module).__name__} cannot be exported. Give a torch.nn.Module, "
            "or save the model and give the file's path."
        )
    from edge_gru_export.readers.pytorch import read_module

    return read_module(module, options)


def _check_graph(graph: Graph) -> None:
    limits.check_limit("The model", len(graph.nodes), limits.MAX_NODES, "operations")
    weights = 0
    for node in graph.nodes:
        layer = f"Layer '{node.label}'"
        limits.check_limit(layer, node.width, limits.MAX_WIDTH, "features")
        limits.check_limit(layer, _matrix_columns(node), limits.MAX_COLUMNS, "inputs")
        for value in (getattr(node, field.name) for field in fields(node)):
            if isinstance(value, np.ndarray):
                weights += value.size
                # NaN fails this comparison too.
                if not np.abs(value).max(initial=0) <= np.finfo(np.float32).max:
                    raise diverged(layer)
    limits.check_weights("The model", weights)


def _refuse_wiped_out(path: object, graph: Graph) -> None:
    """A cast to integers and back leaves floats, nearly all of them zero. Training never does."""
    recurrent = [node.gate_weight for node in graph.nodes if isinstance(node, Gru)]
    dense = [node for node in graph.nodes if isinstance(node, Dense)]
    cells = recurrent + [node.weight for node in dense if node.gates]
    for weights in (cells, recurrent + [node.weight for node in dense]):
        are_whole = all((each == each.round()).all() for each in weights)
        if are_whole and 2 * sum(map(np.count_nonzero, weights)) < sum(each.size for each in weights):
            raise EdgeGruError(
                f"The weights in {path} are whole numbers and mostly zero, as after a cast to integers. "
                "Export the floating-point checkpoint that they came from."
            )


def _matrix_columns(node: Node) -> int:
    if isinstance(node, Dense):
        return node.source.width
    return node.width if isinstance(node, Gru) else 0
