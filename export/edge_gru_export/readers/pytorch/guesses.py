"""Lists the ways in which a module might be called, likeliest first, from an example or from its layers."""

from __future__ import annotations

import inspect
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from edge_gru_export.measure.samples import Samples
from edge_gru_export.readers.pytorch.convention import (
    Convention,
    Counts,
    Data,
    Fixed,
    Mask,
    Role,
    State,
    tensors_in,
    unpacked,
)
from edge_gru_export.readers.pytorch.copies import kept_tensors
from edge_gru_export.readers.pytorch.nested import leaves, mapped
from edge_gru_export.readers.pytorch.original import OriginalModule
from edge_gru_export.source import Layout
from edge_gru_export.tracing.trials import LONGEST, long_enough, unused_primes
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.padding import counted_lengths
from edge_gru_kernels.ports import BATCH, TIME, Axes

MAX_WIDTHS = 14
MAX_EXAMPLE_STEPS = 2048
MAX_GUESSES = 600  # at each choice of sizes
_STATE = re.compile(
    r"(?i)hid|state|memory|carry|cache|^(prev|last|init)?_?[hc][xnst]?_?(\d|prev|tm1|in|init)?$"
)
_LENGTHS = re.compile(r"(?i)len")
_MASK = re.compile(r"(?i)mask")
_START_METHOD = re.compile(
    r"(?i)^_?(get_?)?(init|initial|initiali[sz]e|zero|begin|default)_?(hid|state|h0?$)"
)
_LENGTH_SETTING = re.compile(r"(?i)len|window|step|look|lag|frames|^t$")
_WIDTH_SETTINGS = ("input_size", "in_features", "in_channels", "num_features", "input_dim")
_NOT_GIVEN = object()
_NO_START = State(lambda module, batch: None)


@dataclass(frozen=True)
class Guesser:
    module: nn.Module
    example: Any
    layout: Layout | None
    keeps_states: bool = False  # the data gives start states

    @cached_property
    def given(self) -> tuple[dict[str, Any], int]:
        """The arguments to pass, each with its example, and how many of them go by position."""
        signature = inspect.signature(self.module.forward)
        named = [p for p in signature.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        example = () if self.example is None else self.example
        if isinstance(example, list) and isinstance(next(iter(example), None), Tensor | np.ndarray):
            example = tuple(example)
        is_several = isinstance(example, tuple) and not isinstance(example, PackedSequence)
        keywords = dict(example) if isinstance(example, Mapping) else {}
        values = () if keywords else example if is_several else (example,)
        try:
            signature.bind_partial(*values, **keywords)
        except TypeError as error:
            raise EdgeGruError(f"The example does not fit forward{signature}: {error}.") from None
        names = itertools.chain((p.name for p in named), (f"x{place}" for place in itertools.count()))
        given = dict(zip(names, values if values or keywords else [_NOT_GIVEN], strict=False))
        positional = len(given)
        for parameter in named[positional:]:
            if (
                parameter.name in keywords
                or parameter.default is parameter.empty
                or self._is_state(parameter)
            ):
                given[parameter.name] = keywords.get(parameter.name, _NOT_GIVEN)
        return {name: _as_tensors(value) for name, value in (given | keywords).items()}, positional

    @cached_property
    def dtype(self) -> torch.dtype:
        return next((p.dtype for p in self.module.parameters() if p.is_floating_point()), torch.float32)

    def conventions(self, is_long: bool, fixed_length: bool) -> Iterator[Convention]:
        """Any batch size first, then the ones that the module may insist on."""
        examples, positional = self.given
        choices = [
            self._roles(name, value, not place) for place, (name, value) in enumerate(examples.items())
        ]
        batch, *free_steps = self._free_sizes(is_long)
        for size in dict.fromkeys((batch, *self._batch_sizes(), 1)):
            combinations = itertools.islice(_likeliest_first(choices), 100 * MAX_GUESSES)
            for chosen in itertools.islice(filter(partial(_is_plausible, size), combinations), MAX_GUESSES):
                roles = dict(zip(examples, chosen, strict=True))
                count = sum(isinstance(role, Data) for role in chosen)
                way = Convention(
                    roles, positional, size, (free_steps[0],) * count, fixed_length, size != batch
                )
                if way.is_ragged and any(BATCH not in data.axes for data in way.data.values()):
                    continue  # given one length, packing would take the first of the example's sequences
                if any(TIME in data.axes for data in way.data.values()):
                    # Each input with a length of its own, or else all with the same.
                    lengths = self._lengths(way) if fixed_length else [tuple(free_steps[:count]), way.steps]
                    yield from (replace(way, steps=steps) for steps in dict.fromkeys(lengths))
                elif not (fixed_length or is_long):
                    yield from (replace(way, feedback="last"), way)

    def example_samples(self, original: OriginalModule) -> Samples | None:
        """The start of the example, as rows for the graph's inputs."""
        convention, ends, examples = original.convention, original.graph.inputs, self.given[0]
        if len(ends) > len(convention.data) or not all(tensors_in(examples[end.name]) for end in ends):
            return None
        inputs = [self._example_rows(convention, end.name) for end in ends]
        if len({len(rows) for rows in inputs}) > 1 or not all(np.isfinite(rows).all() for rows in inputs):
            return None
        steps = None if convention.fixed_length else MAX_EXAMPLE_STEPS
        samples = Samples(tuple(rows[: original.batch or 3, :steps] for rows in inputs))
        if convention.padding_id is None:
            return samples
        lengths = counted_lengths(samples.inputs[0], convention.padding_id)
        return Samples(tuple(original.padded(replace(samples, lengths=lengths))[0].values()), lengths)

    def example_sizes(self, convention: Convention, name: str = "") -> tuple[int, int]:
        """The batch size and the length of an input's example, by default the first; zeros without one."""
        name = name or next(iter(convention.data))
        shape = self._example_rows(convention, name).shape if tensors_in(self.given[0][name]) else (0, 0)
        return shape[0], shape[1]

    def _example_rows(self, convention: Convention, name: str) -> NDArray[Any]:
        port = convention.port(name)
        array = unpacked(not port.is_time_first, self.given[0][name]).to(convention.data[name].dtype).numpy()
        return port.to_rows(array[None] if convention.feedback else array)

    def _is_state(self, parameter: inspect.Parameter) -> bool:
        return bool(_STATE.search(parameter.name)) and parameter.default is None

    def _roles(self, name: str, value: Any, is_first: bool) -> list[Role]:
        """What an example can be. The name only says what to try first, or stands in for an example."""
        parameter = inspect.signature(self.module.forward).parameters.get(name)
        optional = value is None or (parameter is not None and parameter.default is None)
        is_state = not is_first and bool(_STATE.search(name))
        if value is _NOT_GIVEN or (value is None and is_state):
            if not is_first and _LENGTHS.search(name):
                return [Counts()]
            if not is_first and _MASK.search(name):
                return [Mask("pad" in name.lower()), Mask("pad" not in name.lower())]
            states = [*self._default_starts(optional), *self._layer_starts()]
            return [*states] if is_state else [*self._inferred_data(is_first), *([] if is_first else states)]
        parts = leaves(value)
        if isinstance(value, list) and all(isinstance(part, int) for part in parts):
            return [Counts(as_list=True), Fixed(value)]
        if isinstance(value, PackedSequence) and is_first:
            return [*self._packed_data(value)]
        if not isinstance(value, PackedSequence) and not 0 < len(parts) == len(tensors_in(value)):
            return [Fixed(value)]
        states = [*self._default_starts(optional), *(State(partial(_like, value, axis)) for axis in (-2, 0))]
        if not isinstance(value, Tensor):
            if is_first or isinstance(value, PackedSequence):
                raise EdgeGruError(
                    f"The example for '{name}' is a {type(value).__name__}. Wrap the module in one whose "
                    "forward() takes each input as a padded tensor of its own."
                )
            return [*states]
        data: list[Role] = [*self._example_data(value)]
        if is_first or not value.ndim:
            return data if is_first else [Fixed(value)]
        if value.ndim == 1 and (value == value.long()).all() and value.min() > 0:
            return [Counts()] if _LENGTHS.search(name) else [*data, Counts()]
        if _marks_ends(value) and (value.dtype == torch.bool or _MASK.search(name)):
            return [Mask(not value.flatten()[0], value.dtype, value.ndim - 2), *data]
        return [*states, *data] if is_state else [*data, *states]

    def _packed_data(self, example: PackedSequence) -> list[Data]:
        """Packed data has no layout, so the model takes the one of the module's recurrent layers."""
        batch_first = any(isinstance(c, nn.RNNBase) and c.batch_first for c in self.module.modules())
        batch_first = self.layout == "batch-first" if self.layout else batch_first
        leading = (BATCH, TIME) if batch_first else (TIME, BATCH)
        found = self._example_data(unpacked(batch_first, example))
        forms = (*leading, *example.data.shape[1:])
        return [replace(data, is_packed=True) for data in found if data.axes == forms]

    def _example_data(self, example: Tensor) -> list[Data]:
        shape, is_whole = tuple(example.shape), bool((example == example.long()).all())
        places: list[int | None] = [*range(len(shape))]
        pairs = sorted(itertools.permutations(places, 2), key=lambda pair: max(pair[0] or 0, pair[1] or 0))
        forms = [_named(shape, batch, time) for batch, time in pairs]
        steps = [_named(shape, batch, None) for batch in places]
        alone = [_named(shape, None, time) for time in places]
        # One sequence without a batch axis shows the batched shape too.
        batched = [(*form[:place], BATCH, *form[place:]) for form in alone for place in (0, 1)]
        forms = self._by_layout([*forms, *batched, *steps, *alone, shape])
        found = []
        if is_whole and (self._vocabularies(example) if not example.is_floating_point() else self._tables):
            single = [form for form in forms if all(axis in (BATCH, TIME, 1) for axis in form)]
            found = [
                Data(form, example.dtype, size) for size in self._vocabularies(example) for form in single
            ]
        numbers = [Data(form, self.dtype) for form in forms]
        return [*numbers, *found] if example.is_floating_point() else [*found, *numbers]

    def _inferred_data(self, is_first: bool) -> list[Data]:
        id_forms = self._by_layout([(BATCH, TIME), (TIME, BATCH), (BATCH,), (TIME,)])
        found = [Data(form, torch.int64, size) for size in self._tables for form in id_forms]
        for width in self._widths:
            forms: list[Axes] = [(BATCH, TIME, width), (TIME, BATCH, width), (BATCH, width, TIME)]
            forms += [(BATCH, TIME), (TIME, BATCH)] if width == 1 else []
            forms += [(BATCH, width), (1, BATCH, width), (TIME, width)]
            found += [Data(form, self.dtype) for form in self._by_layout(forms)]
        # Several inputs seldom share a width, so each of the later ones tries the likely widths first.
        usual = [(*lead, w) for lead in ((BATCH, TIME), (BATCH,), (TIME, BATCH)) for w in self._widths[:4]]
        tokens = len(self._tables) * len(id_forms)
        found[tokens:tokens] = [] if is_first else [Data(form, self.dtype) for form in self._by_layout(usual)]
        # A table fixes the vocabulary: a smaller one would pass every trial, and refuse real ids.
        classes = [] if self._tables and is_first else self._widths[:1]
        one_hot = [Data(form, torch.int64, size) for size in classes for form in id_forms[:2]]
        return list(dict.fromkeys([*found, *one_hot]))

    def _by_layout(self, forms: Iterable[Axes]) -> list[Axes]:
        forms = list(dict.fromkeys(forms))
        time_first = [form for form in forms if form[:2] == (TIME, BATCH) and self.layout == "time-first"]
        return list(dict.fromkeys(time_first + forms))

    @cached_property
    def _tables(self) -> list[int]:
        sizes = {child.num_embeddings for child in self.module.modules() if isinstance(child, nn.Embedding)}
        return sorted(sizes, reverse=True)

    def _vocabularies(self, ids: Tensor) -> list[int]:
        return [size for size in self._tables or self._widths if size > ids.max() and ids.min() >= 0]

    @cached_property
    def _widths(self) -> list[int]:
        children = list(self.module.modules())
        stated = [getattr(child, setting, None) for child in children for setting in _WIDTH_SETTINGS]
        widths = [width for width in stated if isinstance(width, int)]
        shapes = [tuple(weight.shape) for weight in self.module.parameters() if weight.ndim == 2]
        # A cell may multiply the input and the state, side by side, by the matrices of several gates.
        sides = [*shapes[:2], *(shape[::-1] for shape in shapes[:2])]
        shares = [
            columns - rows // gates for rows, columns in sides for gates in (1, 2, 3, 4) if not rows % gates
        ]
        sums = [first + second for first, second in itertools.combinations(widths[:3], 2)]
        embedded = sum(child.embedding_dim for child in children if isinstance(child, nn.Embedding))
        rests = [width - embedded for width in widths[:1] if embedded]
        halves = [width // 2 for width in widths[:1] if not width % 2]
        spans = [child.kernel_size[-1] for child in children[:2] if isinstance(child, nn.Conv2d)]
        likely = [*spans, *widths[:2], *rests, *widths[:4], *(side[1] for side in sides), *shares]
        likely += [*halves, *widths, *sums]
        return [width for width in dict.fromkeys(likely) if width > 0][:MAX_WIDTHS]

    def _default_starts(self, optional: bool) -> list[State]:
        methods = [name for name in dir(type(self.module)) if _START_METHOD.search(name)]
        return [_NO_START] * (optional and not self.keeps_states) + [
            State(partial(_call, m)) for m in methods
        ]

    def _layer_starts(self) -> list[State]:
        """Zeros in the shapes that the layers suggest, with 0 for the batch size."""
        shapes = [
            _state_shapes(c) for c in self.module.modules() if isinstance(c, nn.RNNBase | nn.RNNCellBase)
        ]
        sizes = [
            getattr(child, name, None)
            for child in self.module.modules()
            for name in ("hidden_size", "out_features")
        ]
        sizes += [weight.shape[-1] for weight in self.module.parameters()]
        rows = [torch.zeros(0, size) for size in dict.fromkeys(sizes) if isinstance(size, int)][:4]
        if len(shapes) > 1:
            shapes.insert(0, list(shapes))
            if all(isinstance(shape, Tensor) and shape.ndim == 2 for shape in shapes[1:]):
                shapes += [torch.cat(shapes[0], -1), torch.zeros(len(shapes[0]), *shapes[1].shape)]
        templates = [*shapes, *rows, *((row, row) for row in rows[:2])]
        return [*(State(partial(_like, template, -2)) for template in templates), _NO_START]

    def _settings(self, pattern: re.Pattern[str]) -> list[int]:
        items = [item for child in self.module.modules() for item in vars(child).items()]
        return [value for name, value in items if pattern.search(name) and type(value) is int and value > 0]

    def _batch_sizes(self) -> list[int]:
        kept = [
            part.shape[-2] for parts in kept_tensors(self.module).values() for part in parts if part.ndim == 3
        ]
        first = next(iter(self.given[0].values()))
        shown = first.shape[:2] if isinstance(first, Tensor) else ()
        return [
            size for size in (*self._settings(re.compile("(?i)batch")), *kept[:1], *shown) if 1 < size <= 1024
        ]

    def _lengths(self, convention: Convention) -> list[tuple[int, ...]]:
        """The lengths that a module may be made for."""
        if self.example is not None:
            return [tuple(self.example_sizes(convention, name)[1] or 1 for name in convention.data)]
        children = list(self.module.modules())
        outputs = [c.hidden_size * (1 + c.bidirectional) for c in children if isinstance(c, nn.RNNBase)]
        flattened = [c.in_features for c in children if isinstance(c, nn.Linear)]
        lengths = self._settings(_LENGTH_SETTING)
        lengths += [width // hidden for width in flattened for hidden in outputs if not width % hidden]
        lengths += [c.num_features for c in children if isinstance(c, nn.BatchNorm1d)] + flattened
        return [(length,) * len(convention.data) for length in dict.fromkeys(lengths) if 1 < length <= 4096][
            :4
        ]

    def _free_sizes(self, is_long: bool) -> list[int]:
        """A batch size, and a length for each input. `is_long` is for windows that no layer shows."""
        tensors = [*self.module.parameters(), *self.module.buffers()]
        used = [*(size for tensor in tensors for size in tensor.shape), *self._settings(re.compile(""))]
        windows = [_window(child) for child in self.module.modules() if hasattr(child, "kernel_size")]
        shown = [size for tensor in tensors_in(self.given[0]) for size in tensor.shape]
        shortest = min(max([1024, *shown]), LONGEST) if is_long else max(long_enough(windows), 31)
        batch = next(unused_primes(used, 5))
        return [batch, *itertools.islice(unused_primes([*used, batch], shortest), len(self.given[0]))]


def _window(layer: nn.Module) -> tuple[int, int]:
    """The span, less the padding, and the stride of a convolution or a pool."""
    settings = [getattr(layer, name, None) for name in ("kernel_size", "dilation", "stride", "padding")]
    if not type(layer).__module__.startswith("torch.") or isinstance(settings[3], str):
        return 1, 1
    kernel, dilation, stride, padding = (int(np.max(size or 0)) for size in settings)
    return (kernel - 1) * (dilation or 1) + 1 - 2 * padding, stride or kernel


def _marks_ends(mask: Tensor) -> bool:
    """Whether zeros and ones change at most once along time, and every sequence starts alike."""
    if mask.ndim < 2 or mask.shape[2:].numel() > 1 or not ((mask == 0) | (mask == 1)).all():
        return False
    padding = (mask != mask.flatten()[0]).reshape(mask.shape[:2]).long()
    return any(not rows[:, 0].any() and bool((rows.diff() >= 0).all()) for rows in (padding, padding.T))


def _as_tensors(value: Any) -> Any:
    if isinstance(value, list) and value and not isinstance(value[0], int | Tensor | np.ndarray | tuple):
        value = np.asarray(value)

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            leaf = torch.tensor(leaf.copy())
        if isinstance(leaf, Tensor) and not leaf.numel():
            raise EdgeGruError(f"The example has shape {tuple(leaf.shape)}. Give one that is not empty.")
        return leaf.detach().cpu() if isinstance(leaf, Tensor) else leaf

    return mapped(convert, value)


def _named(shape: Sequence[int], batch: int | None, time: int | None) -> Axes:
    return tuple(BATCH if place == batch else TIME if place == time else n for place, n in enumerate(shape))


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


def _state_shapes(layer: nn.RNNBase | nn.RNNCellBase) -> Any:
    stacked = [layer.num_layers * (1 + layer.bidirectional)] if isinstance(layer, nn.RNNBase) else []
    state = torch.zeros(*stacked, 0, layer.hidden_size)
    return (state, state) if isinstance(layer, nn.LSTM | nn.LSTMCell) else state


def _like(template: Any, axis: int, module: nn.Module, batch: int) -> Any:
    def zeros(part: Tensor) -> Tensor:
        shape = list(part.shape)
        if len(shape) > 1:
            shape[axis] = batch
        else:
            shape = shape if batch == 1 else [batch, *shape]
        return torch.zeros(shape, dtype=next(module.parameters(), part).dtype)

    return mapped(zeros, template)


def _call(method: str, module: nn.Module, batch: int) -> Any:
    """The start state from a method such as init_hidden(batch_size), or zeros where that is random."""
    function = getattr(module, method)
    parameters = inspect.signature(function).parameters.values()
    wanted = [p.name for p in parameters if p.default is p.empty or re.search("(?i)batch|bsz", p.name)]
    first, second = (
        function(**{name: "cpu" if "dev" in name else batch for name in wanted}) for _ in range(2)
    )
    is_steady = all(map(torch.equal, leaves(first), leaves(second)))
    return mapped(lambda part: part.detach().clone() * is_steady, first)
