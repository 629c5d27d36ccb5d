"""Judges a probability by the scores behind it.

Nearly all of a probability's error is made on its few close calls, and new data has other ones. The error of
its scores shows on every sequence.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from edge_gru_export.graph.nodes import Array, Graph, Node, Softmax
from edge_gru_export.measure.error_meter import ErrorMeter, Target
from edge_gru_export.measure.heads import scores_behind
from edge_gru_export.measure.observing import observe_whole
from edge_gru_export.writer import named_layers
from edge_gru_kernels.model import Model

_STEEPEST = 1 / 4  # slope of a probability against its score
_CLOSE_CALLS = 0.05  # the share of new data that is taken to lie there


@dataclass(frozen=True, eq=False)
class ScoreMeter(ErrorMeter):
    """Its noise is that which the probabilities would have, with a share of close calls."""

    layers: dict[str, Node] = field(default_factory=dict)

    def run(self, model: Model) -> list[Array]:
        return [model.layer_rows(name, self.samples.inputs, self.samples.lengths) for name in self.layers]


def score_meter(graph: Graph, meter: ErrorMeter) -> ScoreMeter | None:
    """On the same sequences, if any output is a probability."""
    names, layers, signals = {node: name for name, node in named_layers(graph).items()}, {}, {}
    for output, target in zip(graph.outputs, meter.targets, strict=True):
        if target.is_probability and (scores := scores_behind(output.node)) and scores in names:
            layers[names[scores]] = scores
            # A detector's data may be all negative. A score's error is then its probability's relative one.
            is_detector = not isinstance(output.node, Softmax)
            signals[names[scores]] = 1 if is_detector else target.signal / _STEEPEST**2 / _CLOSE_CALLS
    if not layers:
        return None
    observed = zip(observe_whole(graph, meter.samples, list(layers.values())), signals.values(), strict=True)
    targets = tuple(Target(values, real, signal, False, None) for (values, real), signal in observed)
    return ScoreMeter(meter.samples, targets, layers=layers)
