"""The ways to read a file's inputs. ONNX does not say which axis is time, or which input is a state."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from edge_gru_export.graph.clocks import Clock, InputClock
from edge_gru_export.readers.onnx.program import Declared, Program, attributes, takes_time_first
from edge_gru_export.source import Layout
from edge_gru_export.tracing.search import LONGEST, has_features_first, long_enough, named_axes, unused_primes
from edge_gru_kernels.ports import BATCH, TIME, Axes

_STATE_NAME = re.compile(r"^[hc][\d_xn]*(_?(in|prev))?(?![a-z])|hidden|state|cache", re.IGNORECASE)
_SHORTEST = 101  # of the lengths at which a file is followed, if it states none
_MAX_ROLES, _MAX_HIDDEN_LENGTHS = 16, 8


@dataclass(frozen=True, eq=False)
class Reading:
    inputs: Mapping[str, Declared]  # the main one first
    # Without BATCH if an input has none. An input that is left out holds the lengths.
    axes: Mapping[str, Axes]
    batch: int
    clocks: Mapping[str, InputClock]  # of the inputs that are sequences; empty if the file computes one step
    steps: Mapping[Clock, int]
    is_frozen: bool = False  # the file was written for these lengths
    is_guess: bool = False  # it has a size that the file claims to leave open

    @property
    def main(self) -> str:
        return next(iter(self.inputs))

    @property
    def lengths(self) -> str | None:
        return next((name for name in self.inputs if name not in self.axes), None)

    @property
    def is_fixed(self) -> bool:
        return any(clock.required for clock in self.clocks.values())

    def stated(self, axis: str, name: str | None = None) -> int:
        """The size that the file gives an input's BATCH or TIME: 0 if it is open, and 1 if there is none."""
        return _stated(self.inputs[name or self.main], self.axes[name or self.main], axis)


def is_state_name(name: str) -> bool:
    return bool(_STATE_NAME.search(name))


def readings(program: Program, layout: Layout | None) -> Iterator[Reading]:
    """The most general first, since each is checked and the first that holds is taken."""
    ordered = sorted(program.inputs(), key=lambda entry: is_state_name(entry.name) or _may_be_lengths(entry))
    inputs = {entry.name: entry for entry in ordered}
    if not ordered:
        return
    main = ordered[0]
    time_first = layout == "time-first" if layout else takes_time_first(program, main.name)
    layouts = sorted(_layouts(main.dims), key=lambda axes: _unlikeliness(axes, time_first))
    batch, *lengths = _free_sizes(program, ordered)
    stepwise = [
        Reading(inputs, axes, size, {}, {}, is_guess=size != batch and not _stated(main, first, BATCH))
        for is_open in (True, False)
        for first in layouts * (len(inputs) > 1)
        for axes in _roles(ordered, first, is_step=True)
        for size in _batches(ordered, axes, batch, is_open)
    ]
    stepwise.sort(key=lambda reading: reading.is_guess)
    likeliest = [reading for reading in stepwise if reading.stated(TIME) == 1 and not reading.is_guess]
    yield from likeliest
    hidden = _reshaped_sizes(program)
    timed = itertools.product((True, False), (axes for axes in layouts if TIME in axes))
    ways = sorted(timed, key=lambda way: has_features_first(way[1]))
    for attempt in range(2 + 2 * len(hidden)):
        for is_open, first in ways:
            for axes in _roles(ordered, first, is_step=False):
                for size in _batches(ordered, axes, batch, is_open):
                    is_guess = not (is_open or _stated(main, first, BATCH))
                    yield from _timed(
                        Reading(inputs, axes, size, {}, {}, False, is_guess), attempt, lengths, hidden
                    )
        if attempt == 0:
            yield from (reading for reading in stepwise if reading not in likeliest)
    if len(inputs) == 1:  # it may make a sequence of one step from a vector
        for first in (axes for axes in layouts if TIME not in axes and axes[0] == BATCH):
            for size in (batch, main.dims[0] or 1):
                yield Reading(inputs, {main.name: first}, size, {}, {}, is_guess=True)


def _timed(reading: Reading, attempt: int, primes: Sequence[int], hidden: Sequence[int]) -> Iterator[Reading]:
    """Even attempts hold at any length. Odd ones hold at the one that the file was written for."""
    stated = {name: reading.stated(TIME, name) for name, axes in reading.axes.items() if TIME in axes}
    if all(stated.values()) if attempt > 1 else attempt == 1 and not any(stated.values()):
        return
    for one_clock in (False, True)[: 1 + (len(stated) > 1)]:
        clocks, steps = {}, dict[Clock, int]()
        for place, (name, size) in enumerate(stated.items()):
            known = size or (hidden[attempt // 2 - 1] if attempt > 1 else 0)
            clock = InputClock("time" if one_clock or not place else name, known * (attempt % 2))
            spare = primes[place % len(primes)]
            clocks[name], steps[clock] = clock, clock.required or (known if known > 1 else spare)
        is_frozen = attempt > 1 or any(size > 1 for size in stated.values())
        is_guess = reading.is_guess or (attempt > 0 and not any(stated.values()))
        yield Reading(reading.inputs, reading.axes, reading.batch, clocks, steps, is_frozen, is_guess)


def _stated(entry: Declared, axes: Axes, axis: str) -> int:
    return entry.dims[axes.index(axis)] if axis in axes else 1


def _may_be_lengths(entry: Declared) -> bool:
    return len(entry.dims) == 1 and entry.dtype.kind in "iu"


def _layouts(dims: Sequence[int]) -> Iterator[Axes]:
    """Each choice of a batch axis and a time axis, or of none, that leaves only features of a stated size."""
    places = [None, *range(min(len(dims), 5))]
    for batch, time in (*itertools.permutations(places, 2), (None, None)):
        if 0 not in (axes := named_axes(dims, batch, time)):
            yield axes


def _unlikeliness(axes: Axes, time_first: bool) -> tuple[bool, ...]:
    usual = (TIME, BATCH) if time_first else (BATCH, TIME)
    ends_in_features = isinstance(axes[-1], int)
    return BATCH not in axes, not ends_in_features, axes[:2] != usual, TIME not in axes, axes[0] != BATCH


def _roles(inputs: Sequence[Declared], first: Axes, is_step: bool) -> Iterator[dict[str, Axes]]:
    """The axes of all inputs, given the first one's. Inputs of one shape and type are read alike."""
    main, *others = inputs
    batch, steps = _stated(main, first, BATCH), _stated(main, first, TIME)
    kinds = {(entry.dims, entry.dtype): entry for entry in others}
    choices = [_other_layouts(entry, first, batch, steps, is_step) for entry in kinds.values()]
    for choice in itertools.islice(itertools.product(*choices), _MAX_ROLES):
        chosen = dict(zip(kinds, choice, strict=True))
        axes = {entry.name: found for entry in others if (found := chosen[entry.dims, entry.dtype])}
        if len(axes) >= len(others) - 1:
            yield {main.name: first, **axes}


def _other_layouts(entry: Declared, first: Axes, batch: int, steps: int, is_step: bool) -> list[Axes]:
    """No axes stand for the lengths. States are (layers, batch, hidden) more often than not."""
    order = [axis for axis in first if isinstance(axis, str)]
    fitting = [axes for axes in _layouts(entry.dims) if _stated(entry, axes, BATCH) in (0, batch or 1)]
    vectors = sorted(
        (axes for axes in fitting if TIME not in axes),
        key=lambda axes: (BATCH not in axes, axes[-2:-1] != (BATCH,)),
    )
    if is_step:
        return vectors[: 3 if len(entry.dims) > 2 else 2]
    is_state = bool(vectors) and is_state_name(entry.name)
    sequences = [
        axes for axes in fitting if TIME in axes and [a for a in axes if isinstance(a, str)] == order
    ]
    sequences.sort(
        key=lambda axes: (_stated(entry, axes, TIME) != steps, axes.index(TIME) != first.index(TIME))
    )
    if batch and sequences and not all(entry.dims):  # beside a set batch size, an open axis is likelier time
        return sequences[:1] + vectors[: 2 * is_state]
    return [()] * _may_be_lengths(entry) + vectors[:2] + sequences[: not is_state]


def _batches(inputs: Sequence[Declared], axes: Mapping[str, Axes], prime: int, is_open: bool) -> list[int]:
    """A batch size of our own shows which axis is the batch's, even where the file states another."""
    if is_open:
        return [prime] if all(BATCH in each for each in axes.values()) else []
    return [_stated(inputs[0], axes[inputs[0].name], BATCH) or 1]


def _reshaped_sizes(program: Program) -> list[int]:
    """An exporter may declare the length open, and still write the one that it saw into a Reshape."""
    shapes = (program.constants.get(node.input[1]) for node in program.nodes if node.op_type == "Reshape")
    sizes = (
        int(size) for shape in shapes if shape is not None for size in shape.flat[:2] if 1 < size < LONGEST
    )
    return list(dict.fromkeys(sizes))[:_MAX_HIDDEN_LENGTHS]


def _free_sizes(program: Program, inputs: Sequence[Declared]) -> list[int]:
    """A batch size and some lengths that the model has no other use for."""
    used = {size for entry in inputs for size in entry.dims}
    for value in program.constants.values():
        used.update(value.shape, map(abs, value.reshape(-1)[:8].tolist()) if value.dtype.kind == "i" else ())
    sliding = [node for node in program.nodes if node.op_type in ("Conv", "MaxPool", "AveragePool", "STFT")]
    shortest = max(long_enough(_window(program, node) for node in sliding), _SHORTEST)
    return [next(unused_primes(used, 7)), *itertools.islice(unused_primes(used, shortest), 4)]


def _window(program: Program, node: onnx.NodeProto) -> tuple[int, int]:
    """Its span and its stride. A convolution need not state its kernel's size."""
    if node.op_type == "STFT":
        hop, window, size = (program.constants.get(name, np.ones(1)) for name in [*node.input, "", ""][1:4])
        return max(window.size, int(size.max())), int(hop.max())
    settings, weight = attributes(node), program.constants.get([*node.input, ""][1], np.empty(0))
    kernel = max(settings.get("kernel_shape") or weight.shape[2:] or [1])
    return (kernel - 1) * max(settings.get("dilations", [1])) + 1, max(settings.get("strides", [1]))
