"""Makes inputs that stray from the data, as new data will.

A cheap model drops whatever its data leaves unused, and sequences that were held out of the same recordings,
or of the same few classes, leave the same things unused.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.signals import samples_a_frame
from edge_gru_export.measure.error_meter import ErrorMeter, WantedOutput
from edge_gru_export.measure.ground_truth import graph_meter_on
from edge_gru_export.measure.samples import Samples, real_lengths
from edge_gru_export.measure.splitting import step_budget

_MOST_SEQUENCES, _MOST_STEPS = 256, 1 << 14
_WORK = 3e9  # multiply-adds for all of them
_DISTANCES = 0.7, 1.5, 3, 6  # a stray is a sequence plus up to this many times the difference of two others
_CHANGED_TOKENS = 0.1
_FEW_CLASSES = 8  # with more, some may be too rare to reach
_RARE = 0.03  # of the predictions


def stray_meter(graph: Graph, meter: ErrorMeter, seed: int) -> ErrorMeter | None:
    """On strays from the meter's sequences. A classifier's go as far as it takes to reach each class."""
    found = None
    for distance in _DISTANCES:
        further = graph_meter_on(_strays(graph, meter.samples, distance, seed), meter, graph)
        found = further or found
        if not further or all(map(_shows_each_class, further.targets)):
            break
    return found


def with_strays(graph: Graph, meter: ErrorMeter, seed: int) -> ErrorMeter:
    """On its own sequences and their strays, shuffled."""
    if not (strays := stray_meter(graph, meter, seed)):
        return meter
    parts = meter.samples, strays.samples
    inputs = tuple(map(np.concatenate, zip(*(part.inputs for part in parts), strict=True)))
    lengths = None if parts[0].lengths is None else np.concatenate([real_lengths(part) for part in parts])
    both = Samples(inputs, lengths).take(np.random.default_rng(seed).permutation(len(inputs[0])))
    return graph_meter_on(both, meter, graph) or meter


def _shows_each_class(target: WantedOutput) -> bool:
    chances = target.values[target.counted]
    if not target.is_probability or chances.shape[1] > _FEW_CLASSES:
        return True
    return bool(np.minimum(chances.mean(0), 1 - chances.mean(0)).min() > _RARE)


def _strays(graph: Graph, samples: Samples, distance: float, seed: int) -> Samples:
    lengths, random = real_lengths(samples), np.random.default_rng(seed)
    steps = min(step_budget(graph, _WORK), _MOST_STEPS * samples_a_frame(graph))
    count = min(max(steps // int(lengths.max()), 1), _MOST_SEQUENCES)
    own, *others = random.choice(np.flatnonzero(lengths), (3, count))
    inputs = []
    for end, rows in zip(graph.inputs, samples.inputs, strict=True):
        real = lengths if end.node.clock == graph.inputs[0].node.clock else np.full(len(rows), rows.shape[1])
        first, second = (_repeated(rows, real, picks, random) for picks in others)
        if end.port.tokens:
            inputs.append(np.where(random.random(first.shape) < _CHANGED_TOKENS * distance, first, rows[own]))
        else:
            moved = rows[own] + (first - second) * random.uniform(0, distance, (count, 1, 1))
            inputs.append(moved.astype(np.float32))
    return Samples(tuple(inputs), None if samples.lengths is None else lengths[own])


def _repeated(
    rows: NDArray[Any], lengths: NDArray[np.int64], picks: NDArray[np.intp], random: np.random.Generator
) -> NDArray[Any]:
    """These sequences, filling every step. A lone one must start elsewhere to differ from itself."""
    starts = random.integers(rows.shape[1], size=(len(picks), 1)) * (len(rows) == 1)
    return np.asarray(rows[picks[:, None], (starts + np.arange(rows.shape[1])) % lengths[picks, None]])
