"""What the readers that check a followed graph against its source have in common."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph.nodes import Embedding, Graph, Node

SHORT, MEDIUM = 6, 131  # lengths to check at, besides the one that was followed
_TOLERANCE = 1e-3  # of an output's spread; FP32 rounding stays far below, and INT8 rounding above


class DoesNotRun(Exception):
    """The source itself failed, so it does not take these inputs."""


def allowed_error(wanted: NDArray[Any], rounding: float) -> float:
    """`rounding` is a share of the output's size, for one that hardly varies."""
    spread = wanted.std(dtype=np.float64) if wanted.size else 0
    return float(_TOLERANCE * spread + rounding * np.abs(wanted).max(initial=0.1))


def falling_lengths(full: int, batch: int) -> NDArray[np.int64]:
    """From `full` down to half of it, so that sorting a batch by them changes nothing."""
    return np.linspace(full, (full + 1) // 2, batch).round().astype(np.int64)


def pad(rows: NDArray[Any], lengths: NDArray[np.int64], value: int) -> None:
    """In place. The shorter sequences also repeat their first step, so that some features stay below zero.

    Random steps soon rise above it, which hides a maximum that takes in the padding.
    """
    if len(rows) > 1 or rows.shape[1] == SHORT:
        steady = (lengths <= np.median(lengths)) & (rows[:, 0] != value).any(-1)
        rows[steady] = rows[steady, :1]
    rows[np.arange(rows.shape[1]) >= lengths[:, None]] = value


def masked_id(node: Node) -> tuple[Node, int] | None:
    """The input, and the one id that is set apart, if the node is a mask such as `ids != pad`."""
    if not isinstance(node, Embedding) or node.width != 1:
        return None
    odd = np.flatnonzero(node.table[:, 0] != np.median(node.table))
    return (node.source, int(odd[0])) if len(odd) == 1 else None


def filler(graph: Graph) -> int:
    """What the first input is padded with: a source that masks an id expects that one."""
    masked = filter(None, map(masked_id, graph.nodes))
    return next((token for source, token in masked if source is graph.inputs[0].node), 0)
