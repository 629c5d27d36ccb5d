"""Judges a probability by the scores behind it.

Nearly all of a probability's error is made on its few close calls, and new data has other ones. The error of
its scores shows on every sequence.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.nodes import Array, Node, Softmax
from edge_gru_export.measure.error_meter import ErrorMeter, WantedOutput
from edge_gru_export.measure.heads import scores_behind
from edge_gru_export.measure.observing import observe_whole
from edge_gru_export.writer import named_layers
from edge_gru_kernels.model import Model

_STEEPEST = 1 / 4  # slope of a probability against its score
_CLOSE_CALLS = 0.05  # the share of new data that is taken to lie there
_SURE_DETECTOR = 1 / 8  # where scores saturate on the data, they also hide some of their own error


@dataclass(frozen=True, eq=False)
class ScoreMeter(ErrorMeter):
    """Its noise is that which the probabilities would have, with a share of close calls."""

    layers: Mapping[str, Node] = field(default_factory=dict)

    def run(self, model: Model) -> list[Array]:
        return [model.layer_rows(name, self.samples.inputs, self.samples.lengths) for name in self.layers]


def score_meter(graph: Graph, meter: ErrorMeter) -> ScoreMeter | None:
    """On the same sequences, if any output is a probability."""
    names, layers, signals = {node: name for name, node in named_layers(graph).items()}, {}, {}
    for output, target in zip(graph.outputs, meter.targets, strict=True):
        if target.is_probability and (scores := scores_behind(output.node)) and scores in names:
            layers[names[scores]] = scores
            signals[names[scores]] = _signal(output.node, target)
    if not layers:
        return None
    observed = zip(observe_whole(graph, meter.samples, list(layers.values())), signals.values(), strict=True)
    targets = tuple(WantedOutput(values, real, signal, False, None) for (values, real), signal in observed)
    return ScoreMeter(meter.samples, targets, layers=layers)


def _signal(output: Node, target: WantedOutput) -> float:
    if isinstance(output, Softmax):
        return target.signal / _STEEPEST**2 / _CLOSE_CALLS
    # A detector's new data may be all negative. A score's error is then its probability's relative one.
    return _SURE_DETECTOR if target.lacks_close_calls else 1
