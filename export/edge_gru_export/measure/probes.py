"""Generates varied, seeded sequences to stand in for data, in the range that the model's weights suggest."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph.clocks import Clock, FixedClock, InputClock
from edge_gru_export.graph.nodes import Array, Graph, Input, Node
from edge_gru_export.measure.samples import Samples
from edge_gru_export.measure.splitting import Split, has_outputs, step_budget
from edge_gru_export.quantize.input_conditioning import float_inputs, input_products
from edge_gru_kernels.errors import EdgeGruError

_PROBE_WORK = 3e9  # multiply-adds in one pass over either part
_MOST_STEPS = 1 << 15
_SEQUENCES = 64
_LONGEST = 1 << 16
_AUDIO_COLUMNS = 2  # so few features are a waveform, as a rule, or a waveform and a control
_ONE_HOT_COLUMNS = 8
_USUAL_RATIO = 8  # weights further than this from the typical column's tell of a feature in other units
_DRIVE = (0.05, 1.5)  # the spread that inputs plausibly give a first product's outputs


def probe_sequences(graph: Graph, centres: Mapping[Node, Array]) -> Split:
    budget = min(step_budget(graph, _PROBE_WORK), _MOST_STEPS)
    length = max(budget // _SEQUENCES, 16)
    while not has_outputs(graph, _generate(graph, centres, 1, max(length // 2, 1), 0)):
        length *= 2
        if length > _LONGEST:
            raise EdgeGruError(
                f"The model needs sequences of over {_LONGEST:,} steps. Give real inputs with --data."
            )
    longest = max(_steps(terminal.node.clock, length) for terminal in graph.inputs)
    count = min(max(budget // longest, 8), 16 * _SEQUENCES)
    return Split(_generate(graph, centres, count, length, 1), _generate(graph, centres, count, length, 2))


def _generate(graph: Graph, centres: Mapping[Node, Array], count: int, length: int, seed: int) -> Samples:
    rng = np.random.default_rng(seed)
    spreads = {node: _spread(graph, node) for node in float_inputs(graph)}
    inputs: list[NDArray[Any]] = []
    for terminal in graph.inputs:
        node, steps = terminal.node, _steps(terminal.node.clock, length)
        assert isinstance(node, Input)
        if node.tokens:
            inputs.append(np.stack([_tokens(rng, steps, node.tokens, kind) for kind in range(count)]))
            continue
        signals = np.stack([_signal(rng, steps, node.width, kind) for kind in range(count)])
        offset, shift = node.conditioning()
        inputs.append(((signals * spreads[node] + centres[node]) * 2.0**-shift + offset).astype(np.float32))
    return Samples(tuple(inputs))


def _steps(clock: Clock | None, length: int) -> int:
    if isinstance(clock, InputClock):
        return clock.required or length
    return clock.steps if isinstance(clock, FixedClock) else 1


def _spread(graph: Graph, node: Input) -> Array:
    """A plausible size for each feature: 1, unless its weights say otherwise."""
    sizes = np.zeros(node.width)
    for product in input_products(graph, node):
        rms = np.sqrt(np.square(product.dense.weight).mean(0))
        sizes = np.maximum(sizes, product.by_feature(rms, node.width))
    live = sizes > 2.0**-40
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
