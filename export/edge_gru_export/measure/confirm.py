"""Checks a source's forward pass against the data's `expected`, or finds the only candidate that fits it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph.clocks import PER_SEQUENCE, InputClock
from edge_gru_export.graph.evaluate import real_steps
from edge_gru_export.graph.nodes import Array, Graph
from edge_gru_export.graph.streaming import is_causal
from edge_gru_export.measure.ground_truth import BFLOAT16_BITS, HALF_PRECISION_DB, is_half_precision
from edge_gru_export.measure.heads import saturation_bounds
from edge_gru_export.measure.metrics import Mask
from edge_gru_export.measure.observing import observe_whole
from edge_gru_export.measure.samples import Samples
from edge_gru_export.measure.snr import snr_db
from edge_gru_export.measure.splitting import first_steps, longest_run, step_budget
from edge_gru_export.passes.requested import normalize_input
from edge_gru_export.source import Source
from edge_gru_export.undecided import Candidate, Choice, Undecided, Way, as_flags
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import same_but_for_ones
from edge_gru_kernels.record import NormalizeRecord

Outputs = list[tuple[Array, Mask]]
Scaling = NormalizeRecord | None

_MATCH_DB = 40.0  # leaves room for outputs that were computed in half precision
_EXACT_DB = 100.0  # beyond this, float32 noise decides between candidates
_TIE_DB = 10.0  # a smaller lead could be luck with the rounding of a few values
_SAME_DB = 80.0  # on probes, between two ways to write one function
_WORK = 2e9  # multiply-adds in one pass over the sequences that are compared
_HELD_VALUES = 1 << 23  # of the candidates that are evaluated together
_SEQUENCES, _TIE_BREAKING_SEQUENCES = 32, 4096
_PROBE_STEPS = 32
_MOST_RIVALS = 6  # that are shown


@dataclass(frozen=True, eq=False)
class _Trial:
    """Candidates that read the data in one way."""

    candidates: Sequence[Candidate]
    samples: Samples
    scaling: Scaling


def confirm_forward(source: Source, samples: Samples, scaling: Scaling) -> Samples:
    """The samples, with any `expected` as rows. Stops if that contradicts the forward pass."""
    if not samples.expected:
        return samples
    score = _scores([source.graph], samples, scaling, _SEQUENCES).get(0)
    is_coarse = all(is_half_precision(rows[:_SEQUENCES], BFLOAT16_BITS) for rows in samples.expected)
    if score is not None and score >= (HALF_PRECISION_DB if is_coarse else _MATCH_DB):
        return replace(samples, expected=_expected_rows(source.graph, samples))
    if source.layers and _matches_transposed(source.graph, samples, scaling):
        other = "batch-first" if source.graph.inputs[0].port.is_time_first else "time-first"
        raise EdgeGruError(
            f"The data's `expected` matches this model with its first two axes swapped. Add --layout {other}."
        )
    if score is None:
        shapes = ", ".join(str(rows.shape) for rows in samples.expected)
        detail = f"it has shape {shapes}, and the model gives {source.graph.outputs[0].port.describe()}"
    else:
        detail = f"the match is {score:.1f} dB SNR"
    passes = source.forward
    if source.layers:
        passes = f"{as_flags({'layers': source.layers})}\nGive the true one with --layers or --model."
    raise EdgeGruError(
        f"The data's `expected` does not match the forward pass ({detail}):\n  {passes}\n{_checks(scaling)}"
    )


def choose_forward(undecided: Undecided, load: Callable[[Source], tuple[Samples, Scaling]]) -> Choice:
    """The options of the candidate that gives `expected`. Their layout is None if both layouts do.

    `load` fits the data to a candidate's inputs. Raises Undecided if none fits, or if a rival fits as well.
    """
    trials = _trials(undecided.candidates, load)
    scored = [entry for trial in trials for entry in _scored(trial, _SEQUENCES)]
    fitting = _best(scored)
    if len(fitting) > 1:  # the rest of the data may hold the rare case that tells them apart
        tied = (_Trial([c for c, t in fitting if t is each], each.samples, each.scaling) for each in trials)
        fitting = _best([entry for trial in tied for entry in _scored(trial, _TIE_BREAKING_SEQUENCES)])
    if not fitting:
        raise _no_match(undecided, scored, trials[0].scaling)
    winner, trial = fitting[0]
    rivals = _distinct([candidate for candidate, _ in fitting], trial)
    if len(rivals) > 1:
        raise Undecided(
            "Several forward passes give the data's `expected`, and they differ on other inputs.",
            [
                *_untried_ways(undecided),
                *(Way(f"Match {number}", rival.options) for number, rival in enumerate(rivals, 1)),
            ],
            advice="Pick the one that forward() runs, or give longer and more varied sequences.",
        )
    layouts = {candidate.options.get("layout") for candidate, _ in fitting}
    return {**winner.options, "layout": None} if len(layouts) > 1 else winner.options


def _trials(
    candidates: Sequence[Candidate], load: Callable[[Source], tuple[Samples, Scaling]]
) -> list[_Trial]:
    groups: dict[object, list[Candidate]] = {}
    for candidate in candidates:
        graph = candidate.source.graph
        widths = tuple(end.node.width for end in graph.outputs)
        groups.setdefault((graph.inputs, widths), []).append(candidate)
    trials, failures = [], []
    for group in groups.values():
        try:
            trials.append(_Trial(group, *load(group[0].source)))
        except EdgeGruError as error:  # the data may suit another layout or another first layer
            failures.append(error)
    if not trials:
        raise failures[0]
    return trials


def _scored(trial: _Trial, most: int) -> list[tuple[float, Candidate, _Trial]]:
    graphs = [candidate.source.graph for candidate in trial.candidates]
    scores = _scores(graphs, trial.samples, trial.scaling, most)
    return [(score, trial.candidates[place], trial) for place, score in scores.items()]


def _best(scored: Sequence[tuple[float, Candidate, _Trial]]) -> list[tuple[Candidate, _Trial]]:
    best = max((score for score, _, _ in scored), default=0.0)
    least = min(best - _TIE_DB, _EXACT_DB)
    return [(candidate, trial) for score, candidate, trial in scored if best >= _MATCH_DB and score >= least]


def _no_match(
    undecided: Undecided, scored: Sequence[tuple[float, Candidate, _Trial]], scaling: Scaling
) -> Undecided:
    detail = "None has its shape."
    if scored:
        score, nearest, _ = max(scored, key=lambda entry: entry[0])
        detail = f"The nearest of its shape, at {score:.1f} dB SNR, is {as_flags(nearest.options)}."
    tried = " or ".join(f"--{name.replace('_', '-')}" for name in [*undecided.candidates[0].options][:1])
    return Undecided(
        f"{undecided.problem}\nThe data's `expected` does not match any of the usual ones. {detail}",
        _untried_ways(undecided),
        advice=f"Give the true one with {tried}, or its class with --model FILE.py:NAME. {_checks(scaling)}",
    )


def _untried_ways(undecided: Undecided) -> list[Way]:
    """Those of another kind than the candidates, such as a class to follow."""
    return [way for way in undecided.ways if not way.options.keys() & undecided.candidates[0].options.keys()]


def _checks(scaling: Scaling) -> str:
    raw = "With --normalize, `x` must be raw." if scaling else "If `x` is not scaled yet, give --normalize."
    return f"Check that `expected` came from these weights, at inference, and from the same inputs. {raw}"


def _distinct(candidates: Sequence[Candidate], trial: _Trial) -> list[Candidate]:
    """The first candidate for each function that they compute."""
    found: list[tuple[Candidate, Outputs]] = []
    for candidate in candidates:
        graph = candidate.source.graph
        (outputs,) = _run_all([graph], _varied(graph, trial.samples), trial.scaling)
        if not any(all(map(_agree, outputs, others)) for _, others in found):
            found.append((candidate, outputs))
        if len(found) == _MOST_RIVALS:
            break
    return [candidate for candidate, _ in found]


def _agree(first: tuple[Array, Mask], second: tuple[Array, Mask]) -> bool:
    return first[0].shape == second[0].shape and snr_db(first[0], second[0], first[1]) >= _SAME_DB


def _varied(graph: Graph, samples: Samples) -> Samples:
    """Inputs around the data's, at lengths and levels that it may lack."""
    rng = np.random.default_rng(0)
    clock = graph.inputs[0].node.clock
    required = _required_steps(graph)
    steps = required or min(max(samples.inputs[0].shape[1], _PROBE_STEPS), longest_run(graph))
    count = min(max(step_budget(graph, _WORK) // steps, 4), 2 * _SEQUENCES)
    levels = np.geomspace(0.3, 10, count)[:, None, None]
    inputs = []
    for end, rows in zip(graph.inputs, samples.inputs, strict=True):
        shape = (count, steps if end.node.clock == clock else rows.shape[1], end.node.width)
        seen = np.nan_to_num(rows[:_SEQUENCES, :steps].astype(np.float64), posinf=0, neginf=0)
        noise = rng.standard_normal(shape) + rng.standard_normal((count, 1, shape[2]))
        floats = seen.mean((0, 1)) + levels * np.where(seen.std((0, 1)) > 0, seen.std((0, 1)), 1) * noise
        inputs.append(rng.integers(end.port.tokens, size=shape) if end.port.tokens else floats)
    lengths = rng.permutation(np.geomspace(1, steps, count).round().astype(np.int64))
    return Samples(tuple(inputs), None if required else lengths)


def _scores(graphs: Sequence[Graph], samples: Samples, scaling: Scaling, most: int) -> dict[int, float]:
    """The SNR against `expected` of each graph whose outputs have its shape, by the graph's place."""
    examples = {_shape(graph): graph for graph in graphs}
    expected = {shape: _expected_rows(graph, samples) for shape, graph in examples.items()}
    shaped = {place: graph for place, graph in enumerate(graphs) if expected[_shape(graph)]}
    if not shaped:
        return {}
    picks = _spread_out(graphs[0], samples, most)
    chosen = _inputs_of(samples, picks)
    if all(map(is_causal, shaped.values())):
        chosen = first_steps(graphs[0], chosen, longest_run(graphs[0]))
    scores = {}
    for (place, graph), outputs in zip(
        shaped.items(), _run_all([*shaped.values()], chosen, scaling), strict=True
    ):
        scores[place] = min(
            snr_db(rows[picks, : real.shape[1]], values, real, saturation_bounds(end.node))
            for end, (values, real), rows in zip(
                graph.outputs, outputs, expected[_shape(graph)], strict=False
            )
        )
    return scores


def _matches_transposed(graph: Graph, samples: Samples, scaling: Scaling) -> bool:
    if samples.lengths is not None or _required_steps(graph):
        return False
    expected = tuple(
        rows.swapaxes(0, 1) if end.port.is_sequence and rows.ndim > 1 else rows
        for end, rows in zip(graph.outputs, samples.expected, strict=False)
    )
    swapped = Samples((samples.inputs[0].swapaxes(0, 1),), expected=expected)
    return _scores([graph], swapped, scaling, _SEQUENCES).get(0, 0) >= _MATCH_DB


def _required_steps(graph: Graph) -> int:
    clock = graph.inputs[0].node.clock
    return clock.required if isinstance(clock, InputClock) else 0


def _spread_out(graph: Graph, samples: Samples, most: int) -> NDArray[np.intp]:
    """As many sequences as are quick to run, from all over the data."""
    affordable = step_budget(graph, _WORK) // max(samples.inputs[0].shape[1], 1)
    return np.linspace(0, len(samples) - 1, min(max(affordable, 2), most, len(samples))).astype(np.intp)


def _inputs_of(samples: Samples, picks: NDArray[np.intp]) -> Samples:
    return Samples(samples.inputs, samples.lengths).take(picks)


def _run_all(graphs: Sequence[Graph], samples: Samples, scaling: Scaling) -> Iterator[Outputs]:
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


def _shape(graph: Graph) -> tuple[object, ...]:
    return tuple((output.axes, output.node.clock) for output in graph.outputs)


def _expected_rows(graph: Graph, samples: Samples) -> tuple[NDArray[Any], ...]:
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
