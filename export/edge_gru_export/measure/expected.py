"""Scores float graphs against the data's `expected`, many at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph.clocks import PER_SEQUENCE, InputClock
from edge_gru_export.graph.evaluate import real_steps
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.nodes import Array
from edge_gru_export.graph.signals import samples_a_frame
from edge_gru_export.graph.streaming import is_causal
from edge_gru_export.measure.heads import saturation_bounds
from edge_gru_export.measure.metrics import Mask
from edge_gru_export.measure.observing import observe_whole
from edge_gru_export.measure.samples import Samples
from edge_gru_export.measure.snr import snr_db
from edge_gru_export.measure.splitting import first_steps, longest_run, step_budget
from edge_gru_export.passes.requested import normalize_input
from edge_gru_kernels.ports import same_but_for_ones
from edge_gru_kernels.record import NormalizeRecord

Outputs = list[tuple[Array, Mask]]

USUAL_SEQUENCES = 32  # that are compared
_WORK = 2e9  # multiply-adds in one pass over them
_HELD_VALUES = 1 << 23  # of the graphs that are evaluated together
_PROBE_STEPS = 32


def match_scores(
    graphs: Sequence[Graph], samples: Samples, scaling: NormalizeRecord | None, most: int
) -> dict[int, float]:
    """The SNR against `expected` of each graph whose outputs have its shape, by the graph's place."""
    examples = {_shape(graph): graph for graph in graphs}
    expected = {shape: expected_rows(graph, samples) for shape, graph in examples.items()}
    shaped = {place: graph for place, graph in enumerate(graphs) if expected[_shape(graph)]}
    if not shaped:
        return {}
    picks = _spread_out(graphs[0], samples, most)
    chosen = _inputs_of(samples, picks)
    if all(map(is_causal, shaped.values())):
        chosen = first_steps(graphs[0], chosen, longest_run(graphs[0]))
    scores = {}
    for (place, graph), outputs in zip(
        shaped.items(), run_together([*shaped.values()], chosen, scaling), strict=True
    ):
        scores[place] = min(
            snr_db(rows[picks, : real.shape[1]], values, real, saturation_bounds(end.node))
            for end, (values, real), rows in zip(
                graph.outputs, outputs, expected[_shape(graph)], strict=False
            )
        )
    return scores


def expected_rows(graph: Graph, samples: Samples) -> tuple[NDArray[Any], ...]:
    """Each array in its output's own axes, or else batch first, axes of size 1 aside. Empty on a misfit."""
    one, found = _inputs_of(samples, np.zeros(1, np.intp)), []
    for output, given in zip(graph.outputs, samples.expected, strict=False):
        steps = real_steps(graph, output.node, one.inputs).shape[1]
        own, as_rows = output.port.shape(len(samples), steps), (len(samples), steps, output.node.width)
        if same_but_for_ones(given.shape, own):
            found.append(output.port.to_rows(given.reshape(own)))
        elif same_but_for_ones(given.shape, as_rows):
            found.append(given.reshape(as_rows))
        else:
            return ()
    return tuple(found)


def run_together(
    graphs: Sequence[Graph], samples: Samples, scaling: NormalizeRecord | None
) -> Iterator[Outputs]:
    """Graphs with the same inputs share most of their nodes, so many run as one."""
    first = graphs[0]
    steps = len(samples) * samples.inputs[0].shape[1]
    size = sum(
        end.node.width * (len(samples) if end.node.clock == PER_SEQUENCE else steps) for end in first.outputs
    )
    together = min(max(_HELD_VALUES // max(size, 1), 1), 256)
    for start in range(0, len(graphs), together):
        group = graphs[start : start + together]
        outputs = tuple(output for graph in group for output in graph.outputs)
        whole = normalize_input(Graph(first.inputs, outputs), scaling)
        values = iter(observe_whole(whole, samples, [output.node for output in whole.outputs]))
        yield from ([next(values) for _ in graph.outputs] for graph in group)


def varied_inputs(graph: Graph, samples: Samples) -> Samples:
    """Inputs around the data's, at lengths and levels that it may lack."""
    rng = np.random.default_rng(0)
    clock = graph.inputs[0].node.clock
    required = required_steps(graph)
    steps = required or min(
        max(samples.inputs[0].shape[1], _PROBE_STEPS * samples_a_frame(graph)), longest_run(graph)
    )
    count = min(max(step_budget(graph, _WORK) // steps, 4), 2 * USUAL_SEQUENCES)
    levels = np.geomspace(0.3, 10, count)[:, None, None]
    inputs = []
    for end, rows in zip(graph.inputs, samples.inputs, strict=True):
        shape = (count, steps if end.node.clock == clock else rows.shape[1], end.node.width)
        seen = np.nan_to_num(rows[:USUAL_SEQUENCES, :steps].astype(np.float64), posinf=0, neginf=0)
        noise = rng.standard_normal(shape) + rng.standard_normal((count, 1, shape[2]))
        floats = seen.mean((0, 1)) + levels * np.where(seen.std((0, 1)) > 0, seen.std((0, 1)), 1) * noise
        inputs.append(rng.integers(end.port.tokens, size=shape) if end.port.tokens else floats)
    lengths = rng.permutation(np.geomspace(1, steps, count).round().astype(np.int64))
    return Samples(tuple(inputs), None if required else lengths)


def required_steps(graph: Graph) -> int:
    clock = graph.inputs[0].node.clock
    return clock.required if isinstance(clock, InputClock) else 0


def _spread_out(graph: Graph, samples: Samples, most: int) -> NDArray[np.intp]:
    """As many sequences as are quick to run, from all over the data."""
    affordable = step_budget(graph, _WORK) // max(samples.inputs[0].shape[1], 1)
    return np.linspace(0, len(samples) - 1, min(max(affordable, 2), most, len(samples))).astype(np.intp)


def _inputs_of(samples: Samples, picks: NDArray[np.intp]) -> Samples:
    return Samples(samples.inputs, samples.lengths).take(picks)


def _shape(graph: Graph) -> tuple[object, ...]:
    return tuple((output.axes, output.node.clock) for output in graph.outputs)
