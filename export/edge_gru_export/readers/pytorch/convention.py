"""One way to call a module: what each argument of forward() is, and at which sizes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from edge_gru_export.graph.evaluate import Lengths
from edge_gru_export.readers.pytorch.nested import leaves, mapped
from edge_gru_export.tracing.indexing import FromEnd
from edge_gru_export.tracing.original import Rows
from edge_gru_kernels.ports import BATCH, TIME, Axes, Port

Feedback = Literal["last", "first", "whole"]  # which of a step's results are its next state


@dataclass(frozen=True)
class Data:
    axes: Axes  # as forward() takes it: without BATCH if it takes no batch, without TIME if it takes a step
    dtype: torch.dtype
    tokens: int = 0
    is_packed: bool = False


@dataclass(frozen=True)
class Counts:
    """The length of each sequence."""

    as_list: bool = False


@dataclass(frozen=True)
class Steps:
    """One number: the length of the input before it."""


@dataclass(frozen=True)
class Mask:
    """(batch, time), or (time, batch) beside time-first data, and then `trailing` axes of size 1."""

    marks_padding: bool
    dtype: torch.dtype = torch.bool
    trailing: int = 0


@dataclass(frozen=True)
class State:
    start: Callable[[nn.Module, int], Any]  # from the module and the batch size


@dataclass(frozen=True)
class Fixed:
    value: Any


Role = Data | Counts | Steps | Mask | State | Fixed


@dataclass(frozen=True)
class Convention:
    roles: Mapping[str, Role]
    positional: int  # how many of the arguments are passed by position
    batch: int
    steps: tuple[int, ...]  # for each Data; inputs with equal numbers share a clock
    fixed_length: bool = False
    fixed_batch: bool = False
    feedback: Feedback | None = None  # set if forward() computes one step
    has_caches: bool = False  # a step's states are as the example gave them, and start at zero
    padding_id: int | None = None  # set if forward() counts the lengths of its first input from this id

    @property
    def data(self) -> dict[str, Data]:
        return {name: role for name, role in self.roles.items() if isinstance(role, Data)}

    @property
    def states(self) -> list[str]:
        return [name for name, role in self.roles.items() if isinstance(role, State)]

    @property
    def is_ragged(self) -> bool:
        is_told = any(isinstance(role, Counts | Mask) for role in self.roles.values())
        return is_told or self.padding_id is not None or any(data.is_packed for data in self.data.values())

    def axes(self, data: Data) -> Axes:
        """Of the whole input, where forward() takes it a step at a time."""
        return (TIME, *data.axes) if self.feedback else data.axes

    def port(self, name: str) -> Port:
        axes = self.axes(self.data[name])
        return Port(name, axes if BATCH in axes else (BATCH, *axes), self.data[name].tokens)


def arguments(
    module: nn.Module, convention: Convention, inputs: Rows, lengths: Lengths | None
) -> dict[str, Any]:
    """What forward() is given. A state takes its start, but for the parts that `inputs` has."""
    values: dict[str, Any] = {}
    first = latest = next(iter(convention.data))
    for name, role in convention.roles.items():
        batch, steps, _ = inputs[latest].shape
        counts = lengths if latest == first and lengths is not None else np.full(batch, steps)
        match role:
            case Data():
                latest = name
                array = convention.port(name).from_rows(inputs[name], BATCH in role.axes)
                values[name] = torch.tensor(array.copy(), dtype=role.dtype)
            case Counts():
                values[name] = counts.tolist() if role.as_list else torch.tensor(counts)
            case Steps():
                values[name] = FromEnd(steps)
            case Mask():
                mask = (np.arange(steps) < counts[:, None]) != role.marks_padding
                mask = mask.T if convention.port(latest).is_time_first else mask
                values[name] = torch.tensor(mask.reshape(mask.shape + (1,) * role.trailing), dtype=role.dtype)
            case State():
                values[name] = role.start(module, batch)
                for label, part in state_parts(name, values[name]).items():
                    if label in inputs:
                        part.copy_(torch.tensor(inputs[label]).reshape(part.shape))
            case Fixed():
                values[name] = role.value
    return values


def state_parts(name: str, state: Any) -> dict[str, Tensor]:
    """The tensors of a state argument, by their names as inputs."""
    parts = tensors_in(state)
    return {name if len(parts) == 1 else f"{name}_{place}": part for place, part in enumerate(parts)}


def run_forward(
    module: nn.Module, convention: Convention, values: Mapping[str, Any], lengths: Lengths | None
) -> tuple[Any, list[Tensor]]:
    """What forward() returns. For a step, its outputs at every step, time first, and its last state."""
    data, feedback = convention.data, convention.feedback
    if not feedback:
        result = forward_call(module, convention, values, lengths)()
        batch_first = not convention.port(next(iter(data))).is_time_first
        return mapped(partial(unpacked, batch_first), result, PackedSequence), []
    carried = {name: values[name] for name in convention.states}
    history = []
    for step in zip(*(values[name].unbind(0) for name in data), strict=True):
        given = {**values, **dict(zip(data, step, strict=True)), **carried}
        outputs, states = split_result(forward_call(module, convention, given)(), len(carried), feedback)
        for old, new in zip(carried.values(), states, strict=True):
            if old is not None and _shapes(old) != _shapes(new):
                raise ValueError("the state that it returns is not shaped like the one that it takes")
        carried = dict(zip(carried, states, strict=True))
        history.append(tensors_in(outputs))
    stacked = [torch.stack(steps) for steps in zip(*history, strict=True)]
    return stacked[:1] if isinstance(module, nn.LSTMCell) else stacked, tensors_in(carried)


def forward_call(
    module: nn.Module, convention: Convention, values: Mapping[str, Any], lengths: Lengths | None = None
) -> Callable[[], Any]:
    names, given = list(convention.roles), dict(values)
    if convention.data[names[0]].is_packed:
        batch_first = not convention.port(names[0]).is_time_first
        given[names[0]] = pack_padded_sequence(given[names[0]], torch.tensor(lengths), batch_first, False)
    positional = [given.pop(name) for name in names[: convention.positional]]
    return partial(module, *positional, **given)


def unpacked(batch_first: bool, value: Any) -> Any:
    return pad_packed_sequence(value, batch_first)[0] if isinstance(value, PackedSequence) else value


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]


def split_result(result: Any, count: int, feedback: Feedback) -> tuple[Any, Sequence[Any]]:
    if not count:
        return result, ()
    if feedback == "whole":
        return result, [result] if count == 1 else leaves(result)
    if not isinstance(result, list | tuple) or len(result) <= count:
        raise ValueError("it does not return its next state")
    return (result[:-count], result[-count:]) if feedback == "last" else (result[count:], result[:count])


def _shapes(state: Any) -> list[Any]:
    return [getattr(leaf, "shape", None) for leaf in leaves(state)]
