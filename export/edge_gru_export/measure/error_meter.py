"""Measures a quantized model, on the real runtime, against the outputs that it should give."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge_gru_export.graph.clocks import PER_SEQUENCE
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.nodes import Array
from edge_gru_export.measure.heads import Heads, is_probability, saturation_bounds
from edge_gru_export.measure.metrics import Mask
from edge_gru_export.measure.observing import observe, observe_whole
from edge_gru_export.measure.samples import Samples, real_lengths
from edge_gru_export.measure.snr import FEWEST_ROWS, IDLE_SPREAD, FeatureMeter, SnrMeter, decibels, snr_db
from edge_gru_export.writer import named_layers
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.model import Model
from edge_gru_kernels.record import Against, FeaturesRecord

_BLOCKS = 32  # neighbouring steps err together, so the doubt about a mean is told from this many runs of them
_STANDARD_ERRORS = 2
_UNSTABLE_RATIO = 10
_DOUBT = 0.9 * 0.1  # the variance of a choice that is 90% sure
_FEWEST_CLOSE_CALLS = 8
_USUAL_SPREAD = 0.5  # of a feature's size
_WORST = 1e30  # stands for an error that overflows


@dataclass(frozen=True, eq=False)
class Features:
    """How the features of a head are judged, one by one."""

    signals: Array  # infinite for one that does not count
    shared_unit: bool
    idle: list[int]


@dataclass(frozen=True, eq=False)
class WantedOutput:
    """What one output should be."""

    values: Array
    counted: Mask
    signal: float
    is_probability: bool
    features: Features | None

    @property
    def lacks_close_calls(self) -> bool:
        """Whether a probability is nearly always 0 or 1 here, where it hides the error of its scores."""
        if not self.is_probability:
            return False
        chances = self.values[self.counted]
        return bool(((chances * (1 - chances)).sum(-1) > _DOUBT).sum() < _FEWEST_CLOSE_CALLS)

    def noise(self, rows: Array, cautious: bool = False) -> Array:
        """The pooled error as a share of the signal, and then each feature's, or 0 if they are not judged."""
        with np.errstate(over="ignore", invalid="ignore"):
            errors = np.square(np.subtract(rows[self.counted], self.values[self.counted], dtype=np.float64))
            pooled = _mean(errors.mean(-1, keepdims=True), cautious) / self.signal
            each = _mean(errors, cautious) / self.features.signals if self.features else 0
        return np.asarray(np.nan_to_num(np.append(pooled, each), nan=_WORST, posinf=_WORST))

    def describe_features(self, rows: Array) -> FeaturesRecord | None:
        if not self.features:
            return None
        each = self.noise(rows)[1:]
        return {
            "worst": int(each.argmax()),
            "snr_db": round(decibels(each.max()), 2),
            "shared_unit": self.features.shared_unit,
            "idle": self.features.idle,
        }


@dataclass(frozen=True, eq=False)
class ErrorMeter:
    samples: Samples
    targets: tuple[WantedOutput, ...]
    against: Against = "reading"

    @property
    def steps(self) -> int:
        return int(real_lengths(self.samples).sum())

    @property
    def longest(self) -> int:
        return int(real_lengths(self.samples).max())

    @property
    def against_graph(self) -> Against:
        """What the float graph counts as, given what this meter has held it against."""
        return "reading" if self.against == "reading" else "checked_reading"

    @property
    def values(self) -> list[Array]:
        return [target.values for target in self.targets]

    @property
    def lacks_close_calls(self) -> bool:
        return any(target.lacks_close_calls for target in self.targets)

    def run(self, model: Model) -> list[Array]:
        return list(model.run_rows(self.samples.inputs, self.samples.lengths))

    def noise(self, outputs: Sequence[Array], cautious: bool = False) -> Array:
        """Each output's error as a share of its signal, and after those, that of each one's worst feature.

        A `cautious` figure is one that other data of the same kind is unlikely to exceed. It is higher
        where the samples are few, or where a few of them make most of the error.
        """
        shares = [each.noise(rows, cautious) for each, rows in zip(self.targets, outputs, strict=True)]
        return np.array([each[0] for each in shares] + [each[1:].max() for each in shares])

    def snr(self, outputs: Sequence[Array]) -> float:
        """Of the worst output or feature."""
        return decibels(self.noise(outputs).max())

    def surely_holds(self, model: Model, min_snr: float) -> bool:
        return decibels(self.noise(self.run(model), cautious=True).max()) >= min_snr

    def pooled_snr(self, outputs: Sequence[Array]) -> float:
        return decibels(self.noise(outputs)[: len(outputs)].max())

    def aimed_at(self, values: Sequence[Array], against: Against) -> ErrorMeter:
        """With these as the right values of the first outputs."""
        aimed = tuple(replace(each, values=rows) for each, rows in zip(self.targets, values, strict=False))
        return ErrorMeter(self.samples, aimed + self.targets[len(aimed) :], against)

    def moved_to(
        self, samples: Samples, outputs: Sequence[tuple[Array, Mask]], against: Against
    ) -> ErrorMeter:
        """On other samples, which may be too few to tell a spread from, so that no signal counts for less."""
        targets = []
        for target, (values, real) in zip(self.targets, outputs, strict=True):
            rows, features = values[real].astype(np.float64), target.features
            features = features and replace(features, signals=np.maximum(features.signals, rows.var(0)))
            signal = max(target.signal, float(rows.var()))
            targets.append(WantedOutput(values, real, signal, target.is_probability, features))
        return ErrorMeter(samples, tuple(targets), against)

    def part(self, share: float) -> ErrorMeter:
        """A quicker meter, on the first sequences."""
        part = slice(max(math.ceil(share * len(self.samples)), 2))
        targets = (
            replace(each, values=each.values[part], counted=each.counted[part]) for each in self.targets
        )
        return ErrorMeter(self.samples.take(part), tuple(targets), self.against)

    def is_unstable(self, finest: Model, min_snr: float) -> bool:
        """Whether even the `finest` weights miss the floor, through a few sequences that bring on chaos."""
        outputs = self.run(finest)
        pairs = zip(self.targets, outputs, strict=True)
        errors = np.max([np.square(rows - each.values).mean((1, 2)) / each.signal for each, rows in pairs], 0)
        return self.snr(outputs) < min_snr and bool(errors.mean() > _UNSTABLE_RATIO * np.median(errors))


def make_meter(graph: Graph, samples: Samples, overlap: int = 0, scores: Sequence[int] = ()) -> ErrorMeter:
    """Against the float graph. The first `overlap` steps are run but not counted.

    `scores` are the places of the outputs that are class scores, whose features share one unit.
    """
    heads, ends = Heads(graph), [output.node for output in graph.outputs]
    chunks, squares, counts = [], dict.fromkeys(heads.watched, np.zeros(1)), dict.fromkeys(heads.watched, 0)
    for chunk in observe(graph, samples, ends + heads.watched):
        chunks.append(chunk[: len(ends)])
        for node, (values, real) in zip(heads.watched, chunk[len(ends) :], strict=True):
            squares[node] = squares[node] + np.einsum("btw,btw->w", values, values)
            counts[node] += int(real.sum())
    sizes = heads.feature_sizes({node: np.sqrt(squares[node] / max(counts[node], 1)) for node in squares})

    targets = []
    for at, (output, parts) in enumerate(zip(graph.outputs, zip(*chunks, strict=True), strict=True)):
        node, (values, real) = output.node, map(np.concatenate, zip(*parts, strict=True))
        if node.clock != PER_SEQUENCE:
            real[:, : real.shape[1] * overlap // samples.inputs[0].shape[1]] = False
        if not fits_float32(values):
            raise EdgeGruError(
                f"The float model's output '{output.name}' overflows or is NaN on the inputs tried. "
                "Give --data with inputs in the range that it was trained on."
            )
        meter = SnrMeter(saturation_bounds(node))
        meter.add(values, values, real)
        features = _features(values[real], sizes[node], at in scores) if node in heads.outputs else None
        targets.append(WantedOutput(values, real, meter.signal, is_probability(node), features))
    return ErrorMeter(samples, tuple(targets))


def fits_float32(values: Array) -> bool:
    return bool(np.abs(values).max(initial=0) <= np.finfo(np.float32).max)


def _features(rows: Array, sizes: Array, shared_unit: bool) -> Features | None:
    meter = FeatureMeter(shared_unit)
    if len(rows) < FEWEST_ROWS:  # too few to show a spread, so a usual one is added
        signs = np.resize([1, -1], FEWEST_ROWS)[:, None]
        rows = np.vstack([rows, rows[:1] + signs * _USUAL_SPREAD * np.nan_to_num(sizes, posinf=0)])
    meter.add(rows, rows)
    least = np.square(IDLE_SPREAD * sizes)
    if not np.isfinite(signals := np.maximum(meter.signals, least)).any():
        return None
    return Features(signals, shared_unit, np.flatnonzero(least > meter.signals).tolist())


def _mean(errors: Array, cautious: bool) -> Array:
    """Of each column."""
    noise: Array = errors.sum(0) / max(len(errors), 1)
    if cautious and len(errors):
        blocks = [block.mean(0) for block in np.array_split(errors, min(len(errors), _BLOCKS))]
        noise += _STANDARD_ERRORS * np.std(blocks, 0) / math.sqrt(len(blocks))
    return noise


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
