"""Measures a quantized model, on the real runtime, against the float graph."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph.clocks import PER_SEQUENCE
from edge_gru_export.graph.nodes import (
    Activation,
    Affine,
    Array,
    Combine,
    Concat,
    Dense,
    Graph,
    Gru,
    Node,
    Reduce,
    Softmax,
)
from edge_gru_export.measure.metrics import Mask
from edge_gru_export.measure.observing import observe_whole
from edge_gru_export.measure.samples import Samples
from edge_gru_export.measure.snr import FeatureMeter, SnrMeter, snr_db
from edge_gru_export.measure.splitting import real_lengths
from edge_gru_export.writer import named_layers
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.model import Model

_BLOCKS = 32
_STANDARD_ERRORS = 2
_UNSTABLE_RATIO = 100
_HARMLESS_NOISE = 1e-5
_DOUBT = 0.9 * 0.1  # the variance of a choice that is 90% sure
_FEWEST_CLOSE_CALLS = 8
_BOUNDS = {"sigmoid": [0.0, 1.0], "tanh": [-1.0, 1.0]}


@dataclass(frozen=True, eq=False)
class _Reference:
    values: Array
    counted: Mask
    signal: float
    is_probability: bool
    feature_weights: Array | None  # where the features are in different units


@dataclass(frozen=True, eq=False)
class ErrorMeter:
    samples: Samples
    references: tuple[_Reference, ...]

    @property
    def steps(self) -> int:
        return int(real_lengths(self.samples).sum())

    @property
    def lacks_close_calls(self) -> bool:
        """Whether a probability is nearly always 0 or 1 here, where it hides the error of its scores."""
        chances = (each.values[each.counted] for each in self.references if each.is_probability)
        return any(((p * (1 - p)).sum(-1) > _DOUBT).sum() < _FEWEST_CLOSE_CALLS for p in chances)

    def noise(self, outputs: Sequence[Array], cautious: bool = False) -> Array:
        """Each output's error, as a share of its signal.

        A `cautious` figure is one that other data of the same kind is unlikely to exceed. It is higher
        where the samples are few, or where a few of them make most of the error.
        """
        shares = [
            _mean_error(np.square(rows - each.values).mean(-1)[each.counted], cautious) / each.signal
            for each, rows in zip(self.references, outputs, strict=True)
        ]
        return np.nan_to_num(shares, nan=1e30, posinf=1e30)

    def standardised_noise(self, outputs: Sequence[Array]) -> Array:
        """Each output's cautious noise with its features brought to one spread; 0 if they are alike."""
        shares = np.zeros(len(outputs))
        for at, (each, rows) in enumerate(zip(self.references, outputs, strict=True)):
            if (weights := each.feature_weights) is not None:
                errors = np.square(rows - each.values)[each.counted] @ weights
                shares[at] = _mean_error(errors, cautious=True) / np.count_nonzero(weights)
        return np.nan_to_num(shares, nan=1e30, posinf=1e30)

    def feature_notes(self, graph: Graph, outputs: Sequence[Array]) -> list[str]:
        notes = []
        for terminal, each, rows in zip(graph.outputs, self.references, outputs, strict=True):
            if each.feature_weights is not None:
                meter = FeatureMeter()
                meter.add(each.values[each.counted], rows[each.counted])
                notes.append(meter.note(terminal.name))
        return [note for note in notes if note]

    def run(self, model: Model) -> list[Array]:
        return list(model.run_rows(self.samples.inputs, self.samples.lengths))

    def part(self, share: float) -> ErrorMeter:
        """A quicker meter, on the first sequences."""
        return self._take(slice(max(math.ceil(share * len(self.samples)), 2)))

    def where_stable(self, finest: Model) -> ErrorMeter:
        """Without the few sequences on which even the `finest` weights err far more than on the rest.

        A generated sequence may drive a model into chaos, where no rounding is better than another.
        """
        stable = np.ones(len(self.samples), bool)
        for reference, rows in zip(self.references, self.run(finest), strict=True):
            shares = np.square(rows - reference.values).mean((1, 2)) / reference.signal
            stable &= shares <= max(_UNSTABLE_RATIO * np.median(shares), _HARMLESS_NOISE)
        return self._take(np.flatnonzero(stable)) if stable.mean() > 0.5 else self

    def _take(self, part: slice | NDArray[np.intp]) -> ErrorMeter:
        references = (
            replace(whole, values=whole.values[part], counted=whole.counted[part])
            for whole in self.references
        )
        return ErrorMeter(self.samples.take(part), tuple(references))


def make_meter(graph: Graph, samples: Samples, overlap: int = 0) -> ErrorMeter:
    """The first `overlap` steps are run but not counted."""
    references = []
    observed = observe_whole(graph, samples, [output.node for output in graph.outputs])
    for output, (values, real) in zip(graph.outputs, observed, strict=True):
        if output.node.clock != PER_SEQUENCE:
            real[:, : real.shape[1] * overlap // samples.inputs[0].shape[1]] = False
        if not np.abs(values).max(initial=0) <= np.finfo(np.float32).max:
            raise EdgeGruError(
                f"The float model's output '{output.name}' overflows or is NaN on the inputs tried. "
                "Give --data with inputs in the range that it was trained on."
            )
        meter = SnrMeter(saturation_bounds(output.node))
        meter.add(values, values, real)
        features = FeatureMeter()
        if may_have_units(output.node):
            features.add(values[real], values[real])
        references.append(
            _Reference(values, real, meter.signal, _is_probability(output.node), features.weights)
        )
    return ErrorMeter(samples, tuple(references))


def _mean_error(errors: Array, cautious: bool) -> float:
    noise = errors.sum() / max(len(errors), 1)
    if cautious and len(errors):
        blocks = [block.mean() for block in np.array_split(errors, min(len(errors), _BLOCKS))]
        noise += _STANDARD_ERRORS * np.std(blocks) / math.sqrt(len(blocks))
    return float(noise)


def may_have_units(node: Node) -> bool:
    """Whether several features come from a linear head. A quiet unit of a hidden layer matters little."""
    heads = node.sources if isinstance(node, Reduce | Concat | Combine) else [node]
    return node.width > 1 and any(isinstance(head, Dense | Affine) for head in heads)


def saturation_bounds(node: Node) -> list[float] | None:
    if isinstance(node, Reduce) and node.kind in ("last", "first", "max"):
        return saturation_bounds(node.source)
    return _BOUNDS.get("tanh" if isinstance(node, Gru) else node.kind if isinstance(node, Activation) else "")


def _is_probability(node: Node) -> bool:
    return (isinstance(node, Softmax) and not node.log) or saturation_bounds(node) == _BOUNDS["sigmoid"]


def weakest_layer(graph: Graph, model: Model, samples: Samples) -> str:
    """The layer at which the SNR falls furthest below that of all before it."""
    layers = named_layers(graph)
    falls, lowest = {}, 80.0  # above this, a fall tells nothing
    for name in model.layers:
        [(values, real)] = observe_whole(graph, samples, [layers[name]])
        rows = model.layer_rows(name, samples.inputs, samples.lengths)
        snr = snr_db(values, rows, real, saturation_bounds(layers[name]))
        falls[name], lowest = lowest - snr, min(lowest, snr)
    return max(falls, key=falls.__getitem__, default=graph.outputs[0].name)
