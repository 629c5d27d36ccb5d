"""Judges a probability by the scores behind it.

Nearly all of a probability's error is made on its few close calls, and new data has other ones. The error of
its scores shows on every sequence.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from edge_gru_export.graph.nodes import Array, Graph, Node
from edge_gru_export.measure.error_meter import ErrorMeter, Target
from edge_gru_export.measure.heads import scores_behind
from edge_gru_export.measure.observing import observe_whole
from edge_gru_export.writer import named_layers
from edge_gru_kernels.model import Model

_STEEPEST = 1 / 4  # slope of a probability against its score
_CLOSE_CALLS = 0.05  # the share of new data that is taken to lie there
_LEAST_SIGNAL = 0.1  # the variance of a probability on such data


@dataclass(frozen=True, eq=False)
class ScoreMeter(ErrorMeter):
    """Its noise is that which the probabilities would have, with a share of close calls."""

    layers: dict[str, Node] = field(default_factory=dict)

    def run(self, model: Model) -> list[Array]:
        return [model.layer_rows(name, self.samples.inputs, self.samples.lengths) for name in self.layers]


def score_meter(graph: Graph, meter: ErrorMeter) -> ScoreMeter | None:
    """On the same sequences, if any output is a probability."""
    found = list(_scores(graph, meter))
    layers = {name: node for name, node, _ in found}
    if not layers:
        return None
    values = dict(zip(layers, observe_whole(graph, meter.samples, list(layers.values())), strict=True))
    targets = {
        name: Target(*values[name], max(signal, _LEAST_SIGNAL) / _STEEPEST**2 / _CLOSE_CALLS, False, None)
        for name, _, signal in found
    }
    return ScoreMeter(meter.samples, tuple(targets.values()), layers=layers)


def _scores(graph: Graph, meter: ErrorMeter) -> Iterator[tuple[str, Node, float]]:
    names = {node: name for name, node in named_layers(graph).items()}
    for output, target in zip(graph.outputs, meter.targets, strict=True):
        if target.is_probability and (scores := scores_behind(output.node)) in names and scores:
            yield names[scores], scores, target.signal
