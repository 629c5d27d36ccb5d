"""Lists the ways in which a module might be called, likeliest first."""

from __future__ import annotations

import inspect
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from edge_gru_export.readers.pytorch.convention import (
    Convention,
    Counts,
    Data,
    Fixed,
    Mask,
    Role,
    State,
    Steps,
    tensors_in,
    unpacked,
)
from edge_gru_export.readers.pytorch.example import NOT_GIVEN, STATE_NAME, Example, marks_ends
from edge_gru_export.readers.pytorch.hints import NO_START, Hints, zeros_like
from edge_gru_export.readers.pytorch.nested import leaves
from edge_gru_export.source import Layout
from edge_gru_export.tracing.search import LONGEST, named_axes
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import BATCH, TIME, Axes

MAX_GUESSES = 600  # at each choice of sizes
_USUAL_STEPS, _MANY_STEPS = 31, 1024
_MOST_FIXED_STEPS = 4096
_INPUT_LENGTH = re.compile(r"(seq|sequence|input|in|src|source|x)?_?len(gth)?")


@dataclass(frozen=True)
class Guesser:
    hints: Hints
    example: Example
    layout: Layout | None
    shapes: Sequence[tuple[int, ...]] = ()  # of the data's inputs
    keeps_states: bool = False  # the data gives start states

    def conventions(self, is_long: bool, fixed_length: bool) -> Iterator[Convention]:
        """Any batch size first, then set ones. `is_long` is for wide windows that no layer shows."""
        examples = self.example.values
        choices = [self._roles(name, examples[name], not place) for place, name in enumerate(examples)]
        shown = [size for tensor in tensors_in(examples) for size in tensor.shape]
        shortest = min(max([_MANY_STEPS, *shown]), LONGEST) if is_long else _USUAL_STEPS
        usual = self.hints.free_sizes(shortest, len(examples))
        batch = usual[0]
        insisted = [size for size in (*self.hints.batch_sizes(), *shown[:2]) if 1 < size <= 1024]
        if not (is_long or fixed_length):
            yield from self._step_as_given()
        for size in dict.fromkeys((batch, *insisted, 1)):
            combinations = itertools.islice(_likeliest_first(choices), 100 * MAX_GUESSES)
            for chosen in itertools.islice(filter(partial(_is_plausible, size), combinations), MAX_GUESSES):
                roles, count = (
                    dict(zip(examples, chosen, strict=True)),
                    sum(isinstance(r, Data) for r in chosen),
                )
                framing = self.hints.framings.get(getattr(chosen[0], "axes", ()))
                _, *free_steps = self.hints.free_sizes(shortest, count, framing) if framing else usual
                steps = (free_steps[0],) * count
                roles = self._with_steps(roles)
                way = Convention(roles, self.example.positional, size, steps, fixed_length, size != batch)
                if way.is_ragged and any(BATCH not in data.axes for data in way.data.values()):
                    continue  # given one length, packing would take the first of the example's sequences
                if any(TIME in data.axes for data in way.data.values()):
                    # Each input with a length of its own, or else all with the same.
                    lengths = self._lengths(way) if fixed_length else [tuple(free_steps[:count]), steps]
                    yield from (replace(way, steps=steps) for steps in dict.fromkeys(lengths))
                elif not (fixed_length or is_long):
                    yield from (replace(way, feedback="last"), way)

    def _with_steps(self, roles: dict[str, Role]) -> dict[str, Role]:
        """An argument such as seq_len follows the input's length, if it is that in the example."""
        first, data = next(iter(roles.items()))
        assert isinstance(data, Data)
        shape = getattr(self.example.values[first], "shape", ())
        axes = data.axes if len(data.axes) == len(shape) else [axis for axis in data.axes if axis != BATCH]
        steps = dict(zip(axes, shape, strict=False)).get(TIME)
        return roles | {
            name: Steps()
            for name, role in roles.items()
            if isinstance(role, Fixed) and _INPUT_LENGTH.fullmatch(name) and steps and role.value == steps
        }

    def _step_as_given(self) -> Iterator[Convention]:
        """One frame, with caches. Nothing shows where those have their batch axis."""
        (name, frame), *others = self.example.values.items()
        if not (
            isinstance(frame, Tensor) and frame.is_floating_point() and frame.shape[:1] == (1,) and others
        ):
            return
        is_frame = frame.ndim == 2 or 1 in frame.shape[1:]
        has_caches = frame.ndim > 3 or any("cache" in key.lower() for key, _ in others)
        if (
            is_frame
            and has_caches
            and all(STATE_NAME.search(key) and tensors_in(value) for key, value in others)
        ):
            roles: dict[str, Role] = {name: Data((BATCH, *frame.shape[1:]), self.hints.dtype)}
            roles |= {key: State(partial(zeros_like, value, None)) for key, value in others}
            yield Convention(roles, self.example.positional, 1, (_USUAL_STEPS,), False, True, "last", True)

    def _lengths(self, convention: Convention) -> list[tuple[int, ...]]:
        if self.example.is_given:
            return [tuple(self.example.rows(convention, name).shape[1] or 1 for name in convention.data)]
        shown = [
            shape[data.axes.index(TIME)]
            for shape, data in zip(self.shapes, convention.data.values(), strict=False)
            if TIME in data.axes and len(shape) == len(data.axes)
        ]
        lengths = [
            length for length in (*shown[:1], *self.hints.lengths()) if 1 < length <= _MOST_FIXED_STEPS
        ]
        return [(length,) * len(convention.data) for length in lengths]

    def _roles(self, name: str, value: Any, is_first: bool) -> Sequence[Role]:
        """What an argument can be. Its name only decides what the example cannot tell."""
        parameter = inspect.signature(self.hints.module.forward).parameters.get(name)
        is_optional = value is None or (parameter is not None and parameter.default is None)
        starts = [NO_START] * (is_optional and not self.keeps_states) + self.hints.own_starts()
        word = "" if is_first else name.lower()
        is_state = bool(STATE_NAME.search(word))
        if value is NOT_GIVEN or (value is None and is_state):
            if "len" in word:
                return [Counts()]
            if "mask" in word:
                return [Mask("pad" in word), Mask("pad" not in word)]
            states = [] if is_first else [*starts, *self.hints.layer_starts()]
            return (
                states
                if is_state
                else [*dict.fromkeys([*self._shown_data(name), *self._inferred_data(is_first)]), *states]
            )
        if isinstance(value, PackedSequence) and is_first:
            return self._packed_data(value)
        if isinstance(value, list) and all(isinstance(part, int) for part in value):
            return [Counts(as_list=True), *[Fixed(value)] * ("len" not in word)]
        if not isinstance(value, PackedSequence) and not 0 < len(leaves(value)) == len(tensors_in(value)):
            return [Fixed(value)]
        states = [*starts, *(State(partial(zeros_like, value, axis)) for axis in (-2, 0))]
        if not isinstance(value, Tensor):
            if is_first or isinstance(value, PackedSequence):
                raise EdgeGruError(
                    f"The example for '{name}' is a {type(value).__name__}. Wrap the module in one whose "
                    "forward() takes each input as a padded tensor of its own."
                )
            return states
        data = self._example_data(value)
        if is_first or not value.ndim:
            return data if is_first else [Fixed(value)]
        if value.ndim == 1 and (value == value.long()).all() and value.min() > 0:
            return [Counts()] if "len" in word else [*data, Counts()]
        if marks_ends(value) and (value.dtype == torch.bool or "mask" in word):
            return [Mask(not value.flatten()[0], value.dtype, value.ndim - 2), *data]
        return [*states, *data] if is_state else [*data, *states]

    def _packed_data(self, example: PackedSequence) -> list[Data]:
        """Packed data has no layout, so the model takes the one of the module's recurrent layers."""
        batch_first = any(isinstance(c, nn.RNNBase) and c.batch_first for c in self.hints.module.modules())
        batch_first = self.layout == "batch-first" if self.layout else batch_first
        leading = (BATCH, TIME) if batch_first else (TIME, BATCH)
        found = self._example_data(unpacked(batch_first, example))
        forms = (*leading, *example.data.shape[1:])
        return [replace(data, is_packed=True) for data in found if data.axes == forms]

    def _example_data(self, example: Tensor) -> list[Data]:
        shape, places = tuple(example.shape), range(example.ndim)
        forms = [named_axes(shape, *pair) for pair in sorted(itertools.permutations(places, 2), key=max)]
        steps = [named_axes(shape, batch, None) for batch in places]
        alone = [named_axes(shape, None, time) for time in places]
        # One sequence without a batch axis shows the batched shape too.
        batched = [(*form[:place], BATCH, *form[place:]) for form in alone for place in (0, 1)]
        forms = self._by_layout([*forms, *batched, *steps, *alone, shape])
        if example.dtype == torch.bool:
            return [Data(form, torch.bool) for form in forms]
        sizes = self.hints.tables or ([] if example.is_floating_point() else self.hints.widths)
        fitting = [
            size for size in sizes if torch.equal(example, example.long().clamp(0, size - 1).to(example))
        ]
        single = [form for form in forms if all(axis in (BATCH, TIME, 1) for axis in form)]
        ids = [Data(form, example.dtype, size) for size in fitting for form in single]
        numbers = [Data(form, self.hints.dtype) for form in forms]
        return [*numbers, *ids] if example.is_floating_point() else [*ids, *numbers]

    def _shown_data(self, name: str) -> list[Data]:
        """What the shape of the user's data suggests, or else what a 2-D convolution takes."""
        place = list(self.example.values).index(name)
        forms: list[Axes] = [] if place else [*self.hints.framings]
        if place < len(self.shapes) and not self.hints.tables:
            shape = self.shapes[place]
            shown = [named_axes(shape, 0, time) for time in range(1, len(shape)) if shape[time] > 1]
            forms += (
                [*shown, (TIME, BATCH, *shape[2:])]
                if len(shape) > 2
                else [(BATCH, TIME, *shape[1:])] * (len(shape) == 2)
            )
        if not place and not self.hints.tables and len(self.shapes[:1] and self.shapes[0]) < 3:
            forms += self.hints.spectra
        return [Data(form, self.hints.dtype) for form in self._by_layout(forms)]

    def _inferred_data(self, is_first: bool) -> list[Data]:
        tables, widths, dtype = self.hints.tables, self.hints.widths, self.hints.dtype
        id_forms = self._by_layout([(BATCH, TIME), (TIME, BATCH), (BATCH,), (TIME,)])
        found = [Data(form, torch.int64, size) for size in tables for form in id_forms]
        for width in widths:
            forms: list[Axes] = [(BATCH, TIME, width), (TIME, BATCH, width), (BATCH, width, TIME)]
            forms += [(BATCH, TIME), (TIME, BATCH)] if width == 1 else []
            forms += [(BATCH, width), (1, BATCH, width), (TIME, width)]
            found += [Data(form, dtype) for form in self._by_layout(forms)]
        # Several inputs seldom share a width, so each of the later ones tries the likely widths first.
        usual = [(*lead, w) for lead in ((BATCH, TIME), (BATCH,), (TIME, BATCH)) for w in widths[:4]]
        tokens = len(tables) * len(id_forms)
        found[tokens:tokens] = [] if is_first else [Data(form, dtype) for form in self._by_layout(usual)]
        # A table fixes the vocabulary: a smaller one would pass every check, and refuse real ids.
        classes = [] if tables and is_first else widths[:1]
        one_hot = [Data(form, torch.int64, size) for size in classes for form in id_forms[:2]]
        return list(dict.fromkeys([*found, *one_hot]))

    def _by_layout(self, forms: Iterable[Axes]) -> list[Axes]:
        forms = list(dict.fromkeys(forms))
        time_first = [form for form in forms if form[:2] == (TIME, BATCH) and self.layout == "time-first"]
        return list(dict.fromkeys(time_first + forms))


def _is_plausible(batch: int, roles: Sequence[Role]) -> bool:
    """Whether the first argument is data, and all data has batch and time in one arrangement."""
    forms = [role.axes for role in roles if isinstance(role, Data)]
    orders = {tuple(axis for axis in form if isinstance(axis, str)) for form in forms if TIME in form}
    is_batched = {BATCH in form for form in forms}
    return isinstance(roles[0], Data) and len(orders) < 2 and is_batched in ({True}, {batch > 1})


def _likeliest_first(choices: Sequence[Sequence[Role]]) -> Iterator[tuple[Role, ...]]:
    """Every combination, by the sum of its members' ranks."""

    def ranked(rest: Sequence[Sequence[Role]], total: int) -> Iterator[tuple[Role, ...]]:
        if not rest:
            yield from [()] * (total == 0)
            return
        for rank, role in enumerate(rest[0][: total + 1]):
            yield from ((role, *others) for others in ranked(rest[1:], total - rank))

    for total in range(sum(map(len, choices))):
        yield from ranked(choices, total)
