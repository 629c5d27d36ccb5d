"""Keeps a classifier's choices. Where its top two scores are often close, 40 dB changes over 1% of them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.nodes import Affine, Array, Dense, Softmax
from edge_gru_export.measure.error_meter import ErrorMeter
from edge_gru_export.measure.samples import Samples
from edge_gru_export.measure.snr import noise_share
from edge_gru_export.quantize.encodings import Encodings
from edge_gru_export.quantize.ladder import Ladder, Spending

# Changed choices are too rare to count well. Errors this many times larger, of either sign, change as many
# times more.
_MAGNIFIED = 4
_CHANGED_CHOICES = 0.01  # at most
_FEWEST_CHANGES = 4
_UNDERSHOOT = 0.85
_ATTEMPTS = 2


def picks_a_class(graph: Graph, samples: Samples, has_class_names: bool) -> bool:
    """Whether the first output is, by all signs, a score for each class."""
    scores, first = graph.outputs[0].node, graph.inputs[0]
    if scores.width < 2:
        return False
    if has_class_names or isinstance(scores, Softmax):
        return True
    if samples.labels is not None:
        return samples.labels.dtype.kind in "biu"
    reads_symbols = first.port.tokens or np.isin(samples.inputs[0][0, :64], (0, 1)).all()
    return isinstance(scores, Dense | Affine) and bool(reads_symbols)


def keep_choices(ladder: Ladder, encodings: Encodings, allowed: float, budget: Spending) -> Encodings:
    """Climbs on, within the budget, until at most the `allowed` share of the choices change."""
    for _ in range(_ATTEMPTS):
        model = ladder.model(encodings)
        changed = changed_share({meter: meter.run(model) for meter in ladder.meters})
        if changed <= allowed:
            break
        aim = np.full_like(ladder.noise(encodings), np.inf)
        aim[0] = ladder.noise(encodings)[0] * (_UNDERSHOOT * allowed / changed) ** 2
        encodings = ladder.climb(encodings, aim, budget)
    return encodings


def allowed_changes(min_snr: float) -> float:
    """The share of a classifier's choices that may change. A lower floor accepts more."""
    return max(_CHANGED_CHOICES, math.sqrt(noise_share(min_snr)))


def changed_share(runs: Mapping[ErrorMeter, Sequence[Array]]) -> float:
    """Of the choices in each meter's run."""
    changes, choices = 0, 0
    for meter, outputs in runs.items():
        target = meter.targets[0]
        scores = target.values[target.counted]
        error = _MAGNIFIED * (outputs[0][target.counted] - scores)
        changes += sum(
            int((moved.argmax(-1) != scores.argmax(-1)).sum()) for moved in (scores + error, scores - error)
        )
        choices += len(scores)
    return changes / (2 * _MAGNIFIED * choices) if changes >= _FEWEST_CHANGES else 0.0
