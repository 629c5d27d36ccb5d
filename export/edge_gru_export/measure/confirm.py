"""Checks a source's forward pass against the data's `expected` and `labels`, or finds the one that fits."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph.clocks import PER_SEQUENCE
from edge_gru_export.graph.evaluate import real_steps
from edge_gru_export.graph.nodes import Array, Graph, Terminal
from edge_gru_export.graph.streaming import is_causal
from edge_gru_export.measure.error_meter import saturation_bounds
from edge_gru_export.measure.metrics import Mask, identify_task
from edge_gru_export.measure.observing import observe_whole
from edge_gru_export.measure.samples import Samples
from edge_gru_export.measure.snr import LIMIT_DB, snr_db
from edge_gru_export.measure.splitting import first_steps, longest_run, step_budget
from edge_gru_export.passes.requested import normalize_input
from edge_gru_export.source import Source
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import same_but_for_ones
from edge_gru_kernels.record import NormalizeRecord

Evidence = Literal["expected", "labels"] | None
Outputs = list[tuple[Array, Mask]]

_MATCH_DB = 40.0  # leaves room for outputs that were computed in half precision
_EXACT_DB = 80.0  # beyond this, float32 noise decides between candidates
_TIE_DB = 3.0
_WORK = 2e9  # multiply-adds in one pass over the sequences that are compared
_HELD_VALUES = 1 << 23  # of the candidates that are evaluated together
_EXPECTED_SEQUENCES = 32
_LABELLED_SEQUENCES = 512
_CLEARLY = 3.0  # standard errors
_MATERIALLY = 0.2  # of the assumed pass's loss


def confirm_forward(
    source: Source, samples: Samples | None, scaling: NormalizeRecord | None
) -> tuple[Source, Evidence]:
    """The source to export, and what bore its forward pass out."""
    if samples is not None and samples.expected:
        return _match_expected(source, samples, scaling), "expected"
    if source.refusal:
        raise EdgeGruError(source.refusal)
    if samples is not None and source.forward_assumed and source.alternatives:
        return source, "labels" if _compare_on_labels(source, samples, scaling) else None
    return source, None


def _match_expected(source: Source, samples: Samples, scaling: NormalizeRecord | None) -> Source:
    scores = _score_candidates(source, samples, scaling)
    best = max((score for _, score in scores), default=-LIMIT_DB)
    if best >= _MATCH_DB:
        winner = next(
            found for found, score in scores if score >= max(min(best - _TIE_DB, _EXACT_DB), _MATCH_DB)
        )
        return replace(winner, forward_assumed=False, layout_assumed=False, refusal=None, alternatives=())
    if source.layout_assumed and _matches_transposed(source, samples, scaling):
        other = "batch-first" if source.graph.inputs[0].port.is_time_first else "time-first"
        raise EdgeGruError(
            f"The data's `expected` matches this model with its first two axes swapped. Add --layout {other}."
        )
    if source.refusal:
        raise EdgeGruError(f"None of the usual forward passes gives the data's `expected`.\n{source.refusal}")
    if scores:
        detail = f"the {'nearest' if source.alternatives else 'match'} is {best:.1f} dB SNR"
    else:
        shapes = ", ".join(str(rows.shape) for rows in samples.expected)
        detail = f"it has shape {shapes}, and the model gives {source.graph.outputs[0].port.describe()}"
    tried = "any of the usual forward passes" if source.alternatives else "the forward pass"
    scaled = (
        "With --normalize, `x` must be raw." if scaling else "If `x` is not scaled yet, give --normalize."
    )
    passes = f"--layers {source.layers}" if source.layers else source.forward
    raise EdgeGruError(
        f"The data's `expected` does not match {tried} ({detail}):\n  {passes}\n"
        "Give the true one with --layers or --model. Check too that `expected` came from these weights, in "
        f"eval mode, and from the same inputs. {scaled}"
    )


def _score_candidates(
    source: Source, samples: Samples, scaling: NormalizeRecord | None
) -> list[tuple[Source, float]]:
    """The SNR of each candidate whose outputs have the right shape, plainest first."""
    shapes = {_shape(found): found.graph for found in (source, *source.alternatives)}
    readings = {
        shape: [
            _as_rows(graph, end, given, samples)
            for end, given in zip(graph.outputs, samples.expected, strict=False)
        ]
        for shape, graph in shapes.items()
    }
    candidates = [found for found in (source, *source.alternatives) if all(readings[_shape(found)])]
    if not candidates:
        return []
    picks = _spread_out(source.graph, samples, _EXPECTED_SEQUENCES)
    chosen = _inputs_of(samples, picks)
    if all(is_causal(found.graph) for found in candidates):
        chosen = first_steps(source.graph, chosen, longest_run(source.graph))
    scores = []
    for found, outputs in zip(candidates, _run_all(candidates, chosen, scaling), strict=True):
        compared = zip(found.graph.outputs, outputs, readings[_shape(found)], strict=False)
        each = (
            max(
                snr_db(rows[picks, : real.shape[1]], values, real, saturation_bounds(end.node))
                for rows in options
            )
            for end, (values, real), options in compared
        )
        scores.append((found, min(each)))
    return scores


def _matches_transposed(source: Source, samples: Samples, scaling: NormalizeRecord | None) -> bool:
    if samples.lengths is not None or len(samples.inputs) > 1:
        return False
    batch, steps = samples.inputs[0].shape[:2]
    expected = tuple(
        rows.swapaxes(0, 1) if rows.shape[:2] == (batch, steps) else rows for rows in samples.expected
    )
    swapped = Samples((samples.inputs[0].swapaxes(0, 1),), expected=expected)
    return any(score >= _MATCH_DB for _, score in _score_candidates(source, swapped, scaling))


def _compare_on_labels(source: Source, samples: Samples, scaling: NormalizeRecord | None) -> bool:
    """Stops if another candidate is clearly better. Returns whether the labels suit the assumed one."""
    if samples.labels is None:
        return False
    picks = _spread_out(source.graph, samples, _LABELLED_SEQUENCES)
    candidates = (source, *source.alternatives)
    results = _run_all(candidates, _inputs_of(samples, picks), scaling)
    assumed, *others = (_losses(outputs[0], samples.labels[picks]) for outputs in results)
    if assumed is None:
        return False
    better = [
        (float(losses.mean()), found)
        for found, losses in zip(source.alternatives, others, strict=True)
        if losses is not None and losses.shape == assumed.shape and _clearly_lower(losses, assumed)
    ]
    if not better:
        return True
    least = min(loss for loss, _ in better)
    loss, found = next((loss, found) for loss, found in better if loss <= 1.02 * least)
    raise EdgeGruError(
        f"The data's labels suit another forward pass clearly better than the assumed one (error {loss:.3g} "
        f"against {assumed.mean():.3g}).\n  If this is yours, add: --layers {found.layers}\n"
        "  Or give the class with --model, or add your own outputs to the data as `expected`."
    )


def _losses(output: tuple[Array, Mask], labels: NDArray[Any]) -> Array | None:
    """The error rate or squared error of each part of the data; None if the labels do not suit."""
    values, real = output
    try:
        task = identify_task(values, labels, real)
    except EdgeGruError:
        return None
    terms, counted = task.terms(task.metrics[0], values, labels, real)
    losses = (terms if task.kind == "values" else 1 - terms)[counted]
    if not len(losses):
        return None
    # Neighbouring steps err together, so they count as one observation.
    return np.array([part.mean() for part in np.array_split(losses, min(len(losses), max(len(values), 16)))])


def _clearly_lower(losses: Array, assumed: Array) -> bool:
    gains = assumed - losses
    noise = _CLEARLY * gains.std() / math.sqrt(len(gains))
    return len(gains) > 3 and bool(gains.mean() > max(noise, _MATERIALLY * assumed.mean()))


def _spread_out(graph: Graph, samples: Samples, most: int) -> NDArray[np.intp]:
    """As many sequences as are quick to run, from all over the data."""
    affordable = step_budget(graph, _WORK) // max(samples.inputs[0].shape[1], 1)
    return np.linspace(0, len(samples) - 1, min(max(affordable, 2), most, len(samples))).astype(np.intp)


def _inputs_of(samples: Samples, picks: NDArray[np.intp]) -> Samples:
    return Samples(samples.inputs, samples.lengths).take(picks)


def _run_all(
    candidates: Sequence[Source], samples: Samples, scaling: NormalizeRecord | None
) -> Iterator[Outputs]:
    """Candidates share most of their nodes, so many run as one graph."""
    first = candidates[0].graph
    steps = len(samples) * samples.inputs[0].shape[1]
    size = sum(
        end.node.width * (len(samples) if end.node.clock == PER_SEQUENCE else steps) for end in first.outputs
    )
    together = min(max(_HELD_VALUES // max(size, 1), 1), 256)
    for start in range(0, len(candidates), together):
        group = candidates[start : start + together]
        outputs = tuple(output for found in group for output in found.graph.outputs)
        graph = normalize_input(Graph(first.inputs, outputs), scaling)
        values = iter(observe_whole(graph, samples, [output.node for output in graph.outputs]))
        yield from ([next(values) for _ in found.graph.outputs] for found in group)


def _shape(source: Source) -> tuple[object, ...]:
    return tuple((output.axes, output.node.clock) for output in source.graph.outputs)


def _as_rows(graph: Graph, output: Terminal, given: NDArray[Any], samples: Samples) -> list[NDArray[Any]]:
    """The ways to read an array as this output: in its own axes, or batch first; axes of size 1 aside."""
    one = _inputs_of(samples, np.zeros(1, np.intp))
    steps = real_steps(graph, output.node, one.inputs).shape[1]
    shape = (len(samples), steps, output.node.width)
    own = output.port.shape(len(samples), steps)
    readings = []
    if same_but_for_ones(given.shape, own):
        readings.append(output.port.to_rows(given.reshape(own)))
    if same_but_for_ones(given.shape, shape):
        readings.append(given.reshape(shape))
    return readings
