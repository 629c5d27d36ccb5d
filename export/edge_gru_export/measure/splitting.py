"""Picks a bounded part of the data, and splits it for rounding and for measuring."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph.clocks import PER_SEQUENCE, InputClock, period_of
from edge_gru_export.graph.evaluate import real_steps
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.matrices import matrices
from edge_gru_export.graph.nodes import Array, Delay, Gru
from edge_gru_export.graph.signals import samples_a_frame, takes_signal
from edge_gru_export.graph.streaming import is_causal
from edge_gru_export.measure.samples import Samples, real_lengths

Span = tuple[int, int, int]  # a sequence, and a start and stop within it

_DATA_WORK = 1e10  # multiply-adds in one pass over either part
_MOST_STEPS = 1 << 17
_MOST_NODE_STEPS = 1 << 23  # each costs the evaluator some NumPy calls, however narrow the node
_FEWEST_STEPS = 2048
_FEWEST_SEQUENCES = 4
_KEPT_VALUES = 1 << 22  # of inputs and outputs, which stay in memory
_SEQUENCE_VALUES = 1 << 25  # of all the nodes for one sequence, which cannot be chunked
_ENDINGS = 32
# A source runs faster and in less memory than the float graph, so it can follow a sequence further.
_SOURCE_WORK, _SOURCE_VALUES, _MOST_SOURCE_STEPS = 5e10, 1 << 26, 1 << 19
_MOST_SPOT_SEQUENCES = 8
_LEAST_SIGNAL_WIDTH, _SIGNAL_RANGE, _QUIETER = 128, 2, 1 / 32
_DEEPEST_BASS = 1e-3  # cycles a sample, under which a boost levels off
_LONG_RUN_STEPS, _LONG_RUN_WORK = 2048, 3e9


@dataclass(frozen=True)
class Split:
    fit: Samples  # decides how weights are rounded
    held: Samples  # measures the result
    overlap: int = 0  # how many first steps of `held` are also in `fit`, and so do not count
    disjoint: bool = True


def multiply_adds(graph: Graph) -> float:
    """For one step of the input, or an upper bound."""
    each_frame = sum(matrix.weight.size * matrix.products_a_step for matrix in matrices(graph))
    return 1 + each_frame / samples_a_frame(graph)


def step_budget(graph: Graph, work: float = _DATA_WORK) -> int:
    """How many steps of the input a part may have. For a signal, the bounds above count frames."""
    hop = samples_a_frame(graph)
    ends = [end.node for end in graph.inputs + graph.outputs if end.node.clock != PER_SEQUENCE]
    kept = sum(node.width / min(float(period_of(node.clock)), hop) for node in ends)
    affordable = min(work / multiply_adds(graph), hop * _MOST_NODE_STEPS / len(graph.nodes))
    steps = min(max(affordable, hop * _FEWEST_STEPS), _KEPT_VALUES / max(kept, 1), hop * _MOST_STEPS)
    return max(int(steps), 64 * hop)


def longest_run(graph: Graph) -> int:
    """How many steps of one sequence are worth the time and memory."""
    return max(min(step_budget(graph), _SEQUENCE_VALUES // graph.total_width), 64 * samples_a_frame(graph))


def longest_source_run(graph: Graph) -> int:
    affordable = min(
        _SOURCE_WORK / multiply_adds(graph),
        _SOURCE_VALUES / graph.total_width,
        _MOST_SOURCE_STEPS * samples_a_frame(graph),
    )
    return max(int(affordable), longest_run(graph))


def takes_any_length(graph: Graph) -> bool:
    clock = graph.inputs[0].node.clock
    return isinstance(clock, InputClock) and not clock.required


def split_samples(graph: Graph, samples: Samples) -> Split:
    """Two parts that share no sequence. Long sequences are cut into pieces; a lone one is split in time."""
    divisible = takes_any_length(graph)
    spans = _choose_spans(
        real_lengths(samples), step_budget(graph), longest_run(graph) if divisible else None
    )
    if len(spans) > 1:
        return Split(_gather(graph, samples, spans[1::2]), _gather(graph, samples, spans[::2]))
    whole, (sequence, _, length) = _gather(graph, samples, spans), spans[0]
    first_half = _gather(graph, samples, [(sequence, 0, length // 2)])
    if not divisible or not has_outputs(graph, first_half):
        return Split(whole, whole, disjoint=False)
    if all(output.node.clock != PER_SEQUENCE for output in graph.outputs):
        return Split(first_half, whole, length // 2)
    # One value would be too few to measure, so the sequence is ended at several points of its second half.
    count = min(max(2 * step_budget(graph) // length, _FEWEST_SEQUENCES), _ENDINGS)
    stops = np.unique(np.linspace(length, length // 2 + 1, count).astype(int))
    return Split(first_half, _gather(graph, samples, [(sequence, 0, stop) for stop in stops]), length // 2)


def extreme_sequences(graph: Graph, samples: Samples, split: Split, most_steps: int) -> Samples | None:
    """The longest sequences and the shortest, if the split lacks their lengths or their `expected`."""
    lengths = np.minimum(real_lengths(samples), most_steps)
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    longest, shortest = lengths[order[[0, -1]]]
    seen = np.append(real_lengths(split.fit), real_lengths(split.held))
    lost_expected = samples.expected and not split.held.expected
    if not takes_any_length(graph) or (
        seen.min() <= shortest and longest <= seen.max() and not lost_expected
    ):
        return None
    count = min(max(step_budget(graph) // longest, 1), _MOST_SPOT_SEQUENCES)
    picks = dict.fromkeys([*order[:count], *order[-1:][: int(shortest < longest)]])
    extremes = _gather(graph, samples, [(pick, 0, lengths[pick]) for pick in picks])
    return extremes if has_outputs(graph, extremes) else None


def joined_end_to_end(graph: Graph, samples: Samples) -> Samples | None:
    """A few far longer sequences, on which a model may drift or turn chaotic, if it takes such."""
    affordable = int(_LONG_RUN_WORK // multiply_adds(graph))
    steps, lengths = (
        min(_LONG_RUN_STEPS * samples_a_frame(graph), affordable // 2, longest_run(graph)),
        real_lengths(samples),
    )
    remembers = any(isinstance(node, Gru | Delay) for node in graph.nodes)
    if not (remembers and takes_any_length(graph)) or steps < 2 * lengths.max():
        return None
    count = min(affordable // steps, _MOST_SPOT_SEQUENCES)
    # In a random order, since a signal that repeats can calm a chaotic model.
    picks = np.random.default_rng(0).integers(len(samples), size=2 * count * steps // int(lengths.mean()))
    rows_picked, real = np.nonzero(np.arange(lengths.max()) < lengths[picks, None])
    sequences, times = (np.resize(index, (count, steps)) for index in (picks[rows_picked], real))
    return Samples(
        tuple(
            rows[sequences, times] if end.node.clock == graph.inputs[0].node.clock else rows[sequences[:, 0]]
            for end, rows in zip(graph.inputs, samples.inputs, strict=True)
        )
    )


def other_conditions(graph: Graph, samples: Samples) -> list[Samples]:
    """A signal's level and its bass, such as wind or a rumble, are a matter of chance, so they are changed.

    Of its frames or spectra, only the level is. Features that are normalised or logarithmic differ little in
    size from step to step, and get no change.
    """
    port, (x, *others) = graph.inputs[0].port, samples.inputs
    if takes_signal(graph):
        rumble = _with_more_bass(np.random.default_rng(0).normal(0, x.std(), x.shape).astype(x.dtype))
        changed = x * _QUIETER, _with_more_bass(x), (x + rumble) * _QUIETER
        return [Samples((each, *others), samples.lengths) for each in changed]
    if others or not port.is_sequence or port.tokens or port.width < _LEAST_SIGNAL_WIDTH:
        return []
    real = x[np.arange(x.shape[1]) < real_lengths(samples)[:, None]]
    soft, loud = np.percentile(np.linalg.norm(real, axis=1), (10, 90))
    return [Samples((x * _QUIETER,), samples.lengths)] if loud > _SIGNAL_RANGE * soft else []


def _with_more_bass(x: Array) -> Array:
    """6 dB more at each lower octave, with the same mean and power."""
    mean, steps = x.mean(1, keepdims=True), x.shape[1]
    gains = 1 / (np.fft.rfftfreq(steps)[:, None] + _DEEPEST_BASS)
    y = np.fft.irfft(np.fft.rfft(x - mean, axis=1) * gains, steps, axis=1)
    return np.asarray(mean + y * (x - mean).std() / (y.std() or 1), x.dtype)


def has_outputs(graph: Graph, samples: Samples) -> bool:
    """Whether the sequences are long enough for every convolution and pool."""
    nodes = {node.clock: node for node in graph.nodes}.values()
    return all(real_steps(graph, node, samples.inputs, samples.lengths).any() for node in nodes)


def first_steps(graph: Graph, samples: Samples, steps: int) -> Samples:
    """Every sequence cut short, without what is known of the outputs."""
    inputs = tuple(
        rows[:, :steps] if terminal.node.clock == graph.inputs[0].node.clock else rows
        for terminal, rows in zip(graph.inputs, samples.inputs, strict=True)
    )
    return Samples(inputs, None if samples.lengths is None else np.minimum(samples.lengths, steps))


def _choose_spans(lengths: NDArray[np.int64], budget: int, longest: int | None) -> list[Span]:
    """Spans from all over the data, in a seeded order, and enough of them to fill two budgets."""
    # Several pieces of a recording say more than its beginning, which may be silence.
    piece = np.maximum(lengths if longest is None else np.where(lengths > longest, longest // 4, lengths), 1)
    counts = lengths // piece
    ends = np.cumsum(counts)
    total = int(counts.sum())
    wanted = max(2 * budget // int(piece.max(initial=1)), 2 * _FEWEST_SEQUENCES)
    picks = np.random.default_rng(0).choice(total, min(wanted, total), replace=False)
    sequences = np.searchsorted(ends, picks, "right")
    starts = (picks - (ends - counts)[sequences]) * piece[sequences]
    return list(zip(sequences.tolist(), starts.tolist(), (starts + piece[sequences]).tolist(), strict=True))


def _gather(graph: Graph, samples: Samples, spans: Sequence[Span]) -> Samples:
    sequences, starts, stops = np.array(spans, np.int64).T
    lengths = stops - starts
    inputs = []
    for terminal, rows in zip(graph.inputs, samples.inputs, strict=True):
        # Float64 stays, so that what the runtime's float32 loses of it counts as error.
        dtype = np.dtype(np.int32) if terminal.port.tokens else np.result_type(rows.dtype, np.float32)
        if terminal.node.clock == graph.inputs[0].node.clock:
            picked = np.zeros((len(spans), lengths.max(), rows.shape[2]), dtype)
            for target, (sequence, start, stop) in zip(picked, spans, strict=True):
                target[: stop - start] = rows[sequence, start:stop]
        else:
            picked = rows[sequences].astype(dtype)
        inputs.append(picked)
    expected: tuple[NDArray[Any], ...] = ()
    if not starts.any() and is_causal(graph):
        expected = tuple(rows[sequences, : lengths.max()] for rows in samples.expected)
    elif np.array_equal(lengths, real_lengths(samples)[sequences]):
        expected = tuple(rows[sequences] for rows in samples.expected)
    return Samples(tuple(inputs), None if lengths.min() == lengths.max() else lengths, expected)
