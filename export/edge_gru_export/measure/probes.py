"""Generates varied, seeded sequences to stand in for data, in the range that the model's weights suggest."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph.clocks import Clock, length_on
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.inputs import float_inputs, input_products
from edge_gru_export.graph.nodes import Array, Delay, Input, Node
from edge_gru_export.graph.signals import samples_a_frame, takes_signal
from edge_gru_export.measure.observing import observe
from edge_gru_export.measure.samples import Samples, normalize_samples
from edge_gru_export.measure.splitting import Split, has_outputs, step_budget
from edge_gru_kernels.errors import AccuracyError, EdgeGruError
from edge_gru_kernels.record import NormalizeRecord, RangeRecord

_PROBE_WORK = 3e9  # multiply-adds in one pass over either part
_MOST_STEPS = 1 << 15
_SEQUENCES = 64
_LONGEST = 1 << 16
_AUDIO_COLUMNS = 2  # so few features are a waveform, as a rule, or a waveform and a control
_ONE_HOT_COLUMNS = 8
_USUAL_RATIO = 8  # weights further than this from the typical column's tell of a feature in other units
_DRIVE = (0.05, 1.5)  # the spread that inputs plausibly give a first product's outputs
_RANGE = 3  # spreads either side of the centre, which the loudest probes reach
_MOST_RANGES = 8  # that are recorded for one input
_LEVELS = (1, 1 / 4, 1 / 16)
_QUIETER = (3, 10, 30)  # times, for the probes that fill little of the range
_FEWEST_PROBES = 8
_EARLY_STEPS = 8
_SYLLABLE = 2000  # samples
_BLOWN_UP = 30  # times a state's usual peak


@dataclass(frozen=True)
class Probes:
    split: Split
    generated: int  # for each part, before any that blew up were left out
    ranges: Mapping[Input, Array]  # each float input's lowest values, and its highest
    quiet: Mapping[int, Samples]  # by how many times quieter they are


def probe_sequences(graph: Graph, centres: Mapping[Node, Array], window: int = 0, share: float = 1) -> Probes:
    """Probes that blow up would swamp every statistic, so they are left out, or all are made softer.

    They span this `share` of the range that the weights suggest.
    """
    hop = samples_a_frame(graph)
    budget = min(step_budget(graph, _PROBE_WORK), _MOST_STEPS * hop)
    length = window or max(budget // _SEQUENCES, 16 * hop)
    spreads: dict[Node, Array] = {node: share * _spread(graph, node) for node in float_inputs(graph)}
    while not window and not has_outputs(
        graph, _generate(graph, centres, spreads, 1, max(length // 2, 1), 0)
    ):
        length *= 2
        if length > _LONGEST * hop:
            raise EdgeGruError(
                f"The model needs sequences of over {_LONGEST * hop:,} steps. Give real inputs with --data."
            )
    longest = max(_steps(terminal.node.clock, length) for terminal in graph.inputs)
    count = min(max(budget // longest, _FEWEST_PROBES), 16 * _SEQUENCES)

    def at_level(level: float, count: int, seed: int) -> Samples:
        softer = {node: spread * level for node, spread in spreads.items()}
        return _bounded(graph, _generate(graph, centres, softer, count, length, seed))

    for level in _LEVELS:
        fit, held = (at_level(level, count, seed) for seed in (1, 2))
        if 2 * min(len(fit), len(held)) > count:
            reach, fewer = level * np.array([[-_RANGE], [_RANGE]]), max(count // 3, _FEWEST_PROBES)
            ranges = {node: _raw(node, centres[node] + reach * spreads[node]) for node in float_inputs(graph)}
            quiet = {times: at_level(level / times, fewer, times) for times in _QUIETER if spreads}
            return Probes(Split(fit, held), count, ranges, {n: part for n, part in quiet.items() if part})
    raise AccuracyError(
        "The float model's state or output grows without bound on most generated probes, so its error cannot "
        "be measured. Give real inputs with --data."
    )


def assumed_range(graph: Graph, centres: Mapping[Node, Array]) -> Array:
    """The lowest values of the first input that its weights suggest, and the highest."""
    node = graph.inputs[0].node
    assert isinstance(node, Input)
    return _raw(node, centres[node] + np.array([[-_RANGE], [_RANGE]]) * _spread(graph, node))


def describe_ranges(graph: Graph, probes: Probes, scaling: NormalizeRecord | None) -> list[RangeRecord]:
    """One entry for each run of features with the same range, in the units that the source takes."""
    records: list[RangeRecord] = []
    for at, end in enumerate(graph.inputs):
        if not isinstance(end.node, Input) or end.node.tokens:
            continue
        [(low, high)] = normalize_samples(Samples((probes.ranges[end.node],)), None if at else scaling).inputs
        places = 1 - np.floor(np.log10((high - low) / 2)).astype(int)
        each = [
            (round(float(a), n) + 0.0, round(float(b), n) + 0.0)
            for a, b, n in zip(low, high, places.tolist(), strict=True)
        ]
        runs = [(key, list(run)) for key, run in groupby(range(len(each)), each.__getitem__)]
        if len(runs) > _MOST_RANGES:
            runs = [((min(a for a, _ in each), max(b for _, b in each)), [0, len(each) - 1])]
        records += [
            {"name": end.name, "features": [run[0], run[-1]], "low": a, "high": b} for (a, b), run in runs
        ]
    return records


def _bounded(graph: Graph, probes: Samples) -> Samples:
    """Those on which no output overflows, and no state grows far faster than a sum or than on the others."""
    feeds = [node.feed for node in graph.nodes if isinstance(node, Delay)]
    if not feeds:  # a fused GRU's state is bounded
        return probes
    early, peaks = [], []
    for chunk in observe(graph, probes, feeds):
        sizes = [np.nan_to_num(np.abs(values).max(2), nan=np.inf, posinf=np.inf) for values, _ in chunk]
        early.append([size[:, :_EARLY_STEPS].max(1) for size in sizes])
        peaks.append([size.max(1) for size in sizes])
    first, peak = np.hstack(early), np.hstack(peaks)
    summed = np.median(first, 1) * max(probes.inputs[0].shape[1] / (_EARLY_STEPS * samples_a_frame(graph)), 1)
    usual = np.minimum(np.maximum(summed, 1), np.maximum(np.median(peak, 1), 1))
    return probes.take(np.flatnonzero((np.isfinite(peak) & (peak <= _BLOWN_UP * usual[:, None])).all(0)))


def _raw(node: Input, values: Array) -> Array:
    """What the caller gives, for the node to have these values."""
    offset, shift = node.conditioning()
    return np.asarray(values * 2.0**-shift + offset)


def _generate(
    graph: Graph,
    centres: Mapping[Node, Array],
    spreads: Mapping[Node, Array],
    count: int,
    length: int,
    seed: int,
) -> Samples:
    rng = np.random.default_rng(seed)
    inputs: list[NDArray[Any]] = []
    for terminal in graph.inputs:
        node, steps = terminal.node, _steps(terminal.node.clock, length)
        assert isinstance(node, Input)
        if node.tokens:
            inputs.append(np.stack([_tokens(rng, steps, node.tokens, kind) for kind in range(count)]))
            continue
        make = _voice if terminal is graph.inputs[0] and takes_signal(graph) else _signal
        signals = np.stack([make(rng, steps, node.width, kind) for kind in range(count)])
        inputs.append(_raw(node, signals * spreads[node] + centres[node]))
    return Samples(tuple(inputs))


def _steps(clock: Clock | None, length: int) -> int:
    return int(length_on(clock, lambda given: given.required or length))


def weight_sizes(graph: Graph, node: Input) -> Array:
    """The RMS of the weights that read each feature, or 0 if none does."""
    sizes = np.zeros(node.width)
    for product in input_products(graph, node):
        rms = np.sqrt(np.square(product.dense.weight).mean(0))
        sizes = np.maximum(sizes, product.by_feature(rms, node.width))
    return np.where(sizes > 2.0**-40, sizes, 0)


def _spread(graph: Graph, node: Input) -> Array:
    """A plausible size for each feature: 1, unless its weights say otherwise."""
    sizes = weight_sizes(graph, node)
    live = sizes > 0
    if not live.any() and node is graph.inputs[0].node and takes_signal(graph):
        return np.asarray(2.0 ** node.conditioning()[1] / _RANGE)  # from -1 to 1
    if not live.any():
        return np.ones(node.width)
    typical = np.exp(np.median(np.log(sizes[live])))
    ratio = typical / np.where(live, sizes, typical)
    spread = np.where((ratio > _USUAL_RATIO) | (ratio < 1 / _USUAL_RATIO), ratio, 1)
    drive = float(np.linalg.norm(spread * sizes))
    return np.asarray(spread * np.clip(drive, *_DRIVE) / drive)


def _tokens(rng: np.random.Generator, steps: int, tokens: int, kind: int) -> NDArray[np.int32]:
    """Vocabularies are often sorted by frequency, so every other sequence favours low ids."""
    draws = rng.random((steps, 1))
    return np.asarray((tokens + 1) ** draws - 1 if kind % 2 else tokens * draws).astype(np.int32)


def _signal(rng: np.random.Generator, steps: int, width: int, kind: int) -> Array:
    """One sequence of at most about unit size."""
    level: float = 2.0 ** rng.uniform(-2, 0)
    match kind % 6:
        case 0:  # standardised features
            return rng.normal(0, level, (steps, width))
        case 1:
            return _wander(rng, steps, width) * level
        case 2 | 3 if width <= _AUDIO_COLUMNS:
            return _tones(rng, steps, width) * level**2
        case 2 if width >= _ONE_HOT_COLUMNS:
            return np.asarray(np.arange(width) == rng.integers(width, size=(steps, 1)), np.float64)
        case 3:  # features that move together
            mixing = rng.standard_normal((3, width)) / np.sqrt(3)
            return np.asarray((_wander(rng, steps, 3) @ mixing + rng.normal(0, 0.2, (steps, width))) * level)
        case 4:  # features scaled to 0..1
            return np.asarray(np.clip(rng.random(width) + 0.25 * level * _wander(rng, steps, width), 0, 1))
    held = rng.standard_normal((4, width))[np.sort(rng.integers(4, size=steps))]  # steps between levels
    return np.asarray((held + 0.1 * rng.standard_normal((steps, width))) * level)


def _voice(rng: np.random.Generator, steps: int, width: int, kind: int) -> Array:
    """Syllables of a gliding pitch, and of hiss, through three resonances and over a little noise."""
    knots = np.linspace(0, steps, steps // _SYLLABLE + 2)

    def glide(low: float, high: float) -> Array:
        return np.asarray(np.interp(np.arange(steps), knots, rng.uniform(low, high, len(knots))))

    pulses = np.diff(np.cumsum(glide(0.005, 0.018)) // 1, prepend=0) * glide(-4, 10).clip(0)
    hiss, floor = rng.standard_normal((2, steps))
    cycles = np.fft.rfftfreq(steps)[:, None]
    resonances = (1 / np.hypot(0.01, cycles - rng.uniform(0, (0.05, 0.15, 0.3))) * (1, 0.3, 0.1)).sum(1)
    sound = np.fft.irfft(
        np.fft.rfft(pulses + hiss * glide(-0.6, 0.3).clip(0) + floor / 50) * resonances, steps
    )
    return np.asarray(sound / np.abs(sound).max() * _RANGE / 2 ** (kind % 6))[:, None]


def _wander(rng: np.random.Generator, steps: int, width: int) -> Array:
    """Noise without its high frequencies."""
    size = 4 * steps
    response = 1 / np.hypot(1, np.fft.rfftfreq(size) * 2.0 ** rng.uniform(3, 8))
    smooth = np.fft.irfft(np.fft.rfft(rng.standard_normal((width, size))) * response, size)
    return np.asarray(smooth.T[:steps] / smooth.std())


def _tones(rng: np.random.Generator, steps: int, width: int) -> Array:
    """A few partials from 40 Hz to 5 kHz, at audio rates, over a little noise."""
    cycles = 10.0 ** rng.uniform(-3, -1, (4, 1, width)) * np.arange(steps)[:, None] + rng.random(
        (4, 1, width)
    )
    partials = np.sin(2 * np.pi * cycles) * rng.dirichlet(np.ones(4))[:, None, None]
    return np.asarray(partials.sum(0) + 0.01 * rng.standard_normal((steps, width)))
