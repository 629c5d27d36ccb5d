"""Checks a source's forward pass against the data's `expected`, or finds the only candidate that fits it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.nodes import Array
from edge_gru_export.measure.expected import (
    USUAL_SEQUENCES,
    Outputs,
    expected_rows,
    match_scores,
    required_steps,
    run_together,
    varied_inputs,
)
from edge_gru_export.measure.ground_truth import BFLOAT16_BITS, HALF_PRECISION_DB, is_half_precision
from edge_gru_export.measure.metrics import Mask
from edge_gru_export.measure.samples import Samples
from edge_gru_export.measure.snr import snr_db
from edge_gru_export.source import Source
from edge_gru_export.undecided import Choice, TrialAnswer, Undecided, Way, as_flags
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.record import NormalizeRecord

Scaling = NormalizeRecord | None

_MATCH_DB = 40.0  # leaves room for outputs that were computed in half precision
_EXACT_DB = 100.0  # beyond this, float32 noise decides between candidates
_TIE_DB = 10.0  # a smaller lead could be luck with the rounding of a few values
_SAME_DB = 80.0  # on probes, between two ways to write one function
_TIE_BREAKING_SEQUENCES = 4096
_MOST_RIVALS = 6  # that are shown


@dataclass(frozen=True, eq=False)
class _Group:
    """Candidates that read the data in one way."""

    candidates: Sequence[TrialAnswer]
    samples: Samples
    scaling: Scaling


def confirm_forward(source: Source, samples: Samples, scaling: Scaling) -> Samples:
    """The samples, with any `expected` as rows. Stops if that contradicts the forward pass."""
    if not samples.expected:
        return samples
    score = match_scores([source.graph], samples, scaling, USUAL_SEQUENCES).get(0)
    is_coarse = all(is_half_precision(rows[:USUAL_SEQUENCES], BFLOAT16_BITS) for rows in samples.expected)
    if score is not None and score >= (HALF_PRECISION_DB if is_coarse else _MATCH_DB):
        return replace(samples, expected=expected_rows(source.graph, samples))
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
        f"The data's `expected` does not match the forward pass ({detail}):\n  {passes}\n"
        + _checks(source, scaling)
    )


def choose_forward(undecided: Undecided, load: Callable[[Source], tuple[Samples, Scaling]]) -> Choice:
    """The options of the candidate that gives `expected`. Their layout is None if both layouts do.

    `load` fits the data to a candidate's inputs. Raises Undecided if none fits, or if a rival fits as well.
    """
    groups = _groups(undecided.candidates, load)
    scored = [entry for group in groups for entry in _scored(group, USUAL_SEQUENCES)]
    fitting = _best(scored)
    if len(fitting) > 1:  # the rest of the data may hold the rare case that tells them apart
        tied = (_Group([c for c, t in fitting if t is each], each.samples, each.scaling) for each in groups)
        fitting = _best([entry for group in tied for entry in _scored(group, _TIE_BREAKING_SEQUENCES)])
    if not fitting:
        raise _no_match(undecided, scored, groups[0].scaling)
    winner, group = fitting[0]
    rivals = _distinct([candidate for candidate, _ in fitting], group)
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


def _groups(
    candidates: Sequence[TrialAnswer], load: Callable[[Source], tuple[Samples, Scaling]]
) -> list[_Group]:
    alike: dict[object, list[TrialAnswer]] = {}
    for candidate in candidates:
        graph = candidate.source.graph
        widths = tuple(end.node.width for end in graph.outputs)
        alike.setdefault((graph.inputs, widths), []).append(candidate)
    groups, failures = [], []
    for members in alike.values():
        try:
            groups.append(_Group(members, *load(members[0].source)))
        except EdgeGruError as error:  # the data may suit another layout or another first layer
            failures.append(error)
    if not groups:
        raise failures[0]
    return groups


def _scored(group: _Group, most: int) -> list[tuple[float, TrialAnswer, _Group]]:
    graphs = [candidate.source.graph for candidate in group.candidates]
    scores = match_scores(graphs, group.samples, group.scaling, most)
    return [(score, group.candidates[place], group) for place, score in scores.items()]


def _best(scored: Sequence[tuple[float, TrialAnswer, _Group]]) -> list[tuple[TrialAnswer, _Group]]:
    best = max((score for score, _, _ in scored), default=0.0)
    least = min(best - _TIE_DB, _EXACT_DB)
    return [(candidate, group) for score, candidate, group in scored if best >= _MATCH_DB and score >= least]


def _no_match(
    undecided: Undecided, scored: Sequence[tuple[float, TrialAnswer, _Group]], scaling: Scaling
) -> Undecided:
    detail = "None has its shape."
    if scored:
        score, nearest, _ = max(scored, key=lambda entry: entry[0])
        detail = f"The nearest of its shape, at {score:.1f} dB SNR, is {as_flags(nearest.options)}."
    tried = " or ".join(f"--{name.replace('_', '-')}" for name in [*undecided.candidates[0].options][:1])
    return Undecided(
        f"{undecided.problem}\nThe data's `expected` does not match any of the usual ones. {detail}",
        _untried_ways(undecided),
        advice=f"Give the true one with {tried}, or its class with --model FILE.py:NAME. "
        + _checks(undecided.candidates[0].source, scaling),
    )


def _untried_ways(undecided: Undecided) -> list[Way]:
    """Those of another kind than the candidates, such as a class to follow."""
    return [way for way in undecided.ways if not way.options.keys() & undecided.candidates[0].options.keys()]


def _checks(source: Source, scaling: Scaling) -> str:
    raw = "With --normalize, `x` must be raw." if scaling else "If `x` is not scaled yet, give --normalize."
    others = "".join(
        f" For the file's others, add {as_flags({'only': only})}." for only in source.other_weights[:3]
    )
    check = "Check that `expected` came from these weights, at inference, and from the same inputs."
    return f"{check}{others} {raw}"


def _distinct(candidates: Sequence[TrialAnswer], group: _Group) -> list[TrialAnswer]:
    """The first candidate for each function that they compute."""
    found: list[tuple[TrialAnswer, Outputs]] = []
    for candidate in candidates:
        graph = candidate.source.graph
        (outputs,) = run_together([graph], varied_inputs(graph, group.samples), group.scaling)
        if not any(all(map(_agree, outputs, others)) for _, others in found):
            found.append((candidate, outputs))
        if len(found) == _MOST_RIVALS:
            break
    return [candidate for candidate, _ in found]


def _agree(first: tuple[Array, Mask], second: tuple[Array, Mask]) -> bool:
    return first[0].shape == second[0].shape and snr_db(first[0], second[0], first[1]) >= _SAME_DB


def _matches_transposed(graph: Graph, samples: Samples, scaling: Scaling) -> bool:
    if samples.lengths is not None or required_steps(graph):
        return False
    expected = tuple(
        rows.swapaxes(0, 1) if end.port.is_sequence and rows.ndim > 1 else rows
        for end, rows in zip(graph.outputs, samples.expected, strict=False)
    )
    swapped = Samples((samples.inputs[0].swapaxes(0, 1),), expected=expected)
    return match_scores([graph], swapped, scaling, USUAL_SEQUENCES).get(0, 0) >= _MATCH_DB
