"""Takes class names from the subfolders of the data, if the network's answers confirm their order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from edge_gru.data.clips import labels_of, subfolders
from edge_gru_export.graph.graph import Graph
from edge_gru_export.measure import metrics
from edge_gru_export.measure.observing import observe_whole
from edge_gru_export.measure.samples import Samples
from edge_gru_export.passes.requested import describe_normalization, normalize_input
from edge_gru_export.pipeline import Options
from edge_gru_kernels.errors import EdgeGruError

_CLIPS = 16  # of each class, that are tried
_CLEAR_GAIN = 1.0  # in the classes' summed shares of right answers; two that are plainly swapped give 2


def with_classes(
    graph: Graph, samples: Samples, clips: Sequence[str], options: Options
) -> tuple[Samples, Options]:
    """The names come in sorted order, as data loaders number them."""
    names, port = sorted(set(subfolders(clips)) - {""}), graph.outputs[0].port
    # A signal of one or two channels may well come in two folders, such as clean and noisy.
    if not names or (port.is_sequence and port.width <= 2):
        return samples, options
    if len(names) != max(port.width, 2):
        note = (
            f"The data's {len(names)} subfolder(s) were not taken as classes, since the model has "
            f"{port.width} output(s). If it is a classifier, name its classes with --classes."
        )
        return samples, replace(options, notes=(note,))
    labels = labels_of(clips, names)
    assert labels is not None
    scaling = options.normalize and describe_normalization(graph, *options.normalize)
    shares = _predicted_shares(normalize_input(graph, scaling), samples, labels, len(names))
    order = _best_order(shares)
    if shares[order, np.arange(len(names))].sum() - shares.trace() >= _CLEAR_GAIN:
        raise EdgeGruError(
            "The network's answers show that its classes are not in the sorted order of the subfolders. They "
            f"seem to be: {', '.join(names[at] for at in order)}. Give training's order with --classes FILE."
        )
    if order != sorted(order) or not _tells_all_apart(shares, np.minimum(np.bincount(labels), _CLIPS)):
        note = (
            "The data's subfolders were not taken as classes, since the network's answers on these clips "
            "do not show their order. Give training's order with --classes FILE."
        )
        return samples, replace(options, notes=(note,))
    note = (
        "The classes are the data's subfolders, in sorted order. FP32 then names "
        f"{shares.trace() / len(names):.0%} of the clips that were tried rightly."
    )
    return replace(samples, labels=labels), replace(options, classes=names, notes=(note,))


def _predicted_shares(
    graph: Graph, samples: Samples, labels: NDArray[np.int64], count: int
) -> NDArray[np.float64]:
    """For each subfolder, the share of its clips that goes to each output."""
    picks = np.concatenate([np.flatnonzero(labels == label)[:_CLIPS] for label in range(count)])
    [(values, real)] = observe_whole(graph, samples.take(picks), [graph.outputs[0].node])
    last = values[np.arange(len(picks)), np.maximum(real.sum(1) - 1, 0)]
    counts = np.zeros((count, count))
    np.add.at(counts, (labels[picks], metrics.top1(last, metrics.output_form(last))), 1)
    return np.asarray(counts / counts.sum(1, keepdims=True))


def _tells_all_apart(shares: NDArray[np.float64], clips: NDArray[np.int64]) -> bool:
    """A sign test for each two classes: their own order must beat the swapped one by two standard errors."""
    right, wrong = np.add.outer(shares.diagonal(), shares.diagonal()), shares + shares.T
    is_clear = (right > wrong) & (
        (right - wrong) ** 2 * np.minimum.outer(clips, clips) >= 4 * (right + wrong)
    )
    return bool((is_clear | np.eye(len(shares), dtype=bool)).all())


def _best_order(shares: NDArray[np.float64]) -> list[int]:
    """A subfolder for each output, the clearest matches first."""
    found: dict[int, int] = {}
    for place in np.argsort(-shares, axis=None, kind="stable").tolist():
        folder, output = divmod(place, len(shares))
        if output not in found and folder not in found.values():
            found[output] = folder
    return [found[output] for output in range(len(shares))]
