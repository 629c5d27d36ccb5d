"""The two changes to a model's function that a user can ask for."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from edge_gru_export.graph import layers
from edge_gru_export.graph.cells import UPDATE_GATE
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.nodes import Array, Gru, GruStep, Input, Node, Sweep
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.record import NormalizeRecord

_FLOAT32 = np.finfo(np.float32)


def _is_gru(node: Node) -> TypeGuard[Gru | GruStep | Sweep]:
    return isinstance(node, Gru | GruStep | Sweep) and node.candidate_bias is not None


def clamp_update_gates(graph: Graph, low: float, high: float) -> Graph:
    if not 0 <= low < high <= 1:
        raise EdgeGruError(
            f"--gate-clamp {low:g},{high:g} is not a range within 0 to 1. Give one such as 0.01,0.99."
        )
    if not any(_is_gru(node) or node.name.endswith(UPDATE_GATE) for node in graph.nodes):
        raise EdgeGruError("--gate-clamp bounds a GRU's update gate, and this model has none. Leave it out.")

    def change(_: Node, node: Node) -> Node:
        if _is_gru(node):
            return replace(node, clamp=(low, high))
        return layers.clip(node, low, high) if node.name.endswith(UPDATE_GATE) else node

    return graph.rewrite(change)


def describe_normalization(graph: Graph, mean: ArrayLike, std: ArrayLike) -> NormalizeRecord:
    """Checks the values against the model."""
    port = graph.inputs[0].port
    if port.tokens:
        raise EdgeGruError("--normalize scales float inputs, and this model takes token ids. Leave it out.")
    if isinstance(first := graph.inputs[0].node, Input) and first.exact:
        raise EdgeGruError(
            "--normalize would change the value that this model's Masking layer looks for. "
            "Leave it out, and scale the inputs before padding them."
        )
    means, stds = (np.asarray(values, np.float64).reshape(-1) for values in (mean, std))
    if not {len(means), len(stds)} <= {1, port.width}:
        raise EdgeGruError(
            f"--normalize gives {len(means)} means and {len(stds)} standard deviations, but the model has "
            f"{port.width} input features. Give one of each for every feature."
        )
    return describe_scaling(means, stds, "--normalize")


def describe_scaling(means: Array, stds: Array, option: str) -> NormalizeRecord:
    """Keeps the digits that are over a millionth of the spread."""
    if not ((np.abs(np.append(means, stds)) <= _FLOAT32.max).all() and (stds >= _FLOAT32.tiny).all()):
        raise EdgeGruError(
            f"{option} needs finite means, and standard deviations above zero. Use 1 where one is 0."
        )
    places = 6 - np.floor(np.log10(stds if len(stds) == len(means) else np.full(len(means), stds.min())))
    return {
        "mean": [round(float(value), int(kept)) for value, kept in zip(means, places, strict=True)],
        "std": [float(f"{value:.7g}") for value in stds],
    }


def normalize_input(graph: Graph, normalization: NormalizeRecord | None) -> Graph:
    if normalization is None:
        return graph
    mean, std = layers.floats(normalization["mean"]), layers.floats(normalization["std"])
    first = graph.inputs[0].node
    return graph.rewrite(
        lambda old, node: layers.affine(node, 1 / std, -mean / std) if old is first else node
    )
