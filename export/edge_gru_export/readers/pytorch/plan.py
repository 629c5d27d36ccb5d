"""One way to call a module: what each argument of forward() is, and at which sizes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from edge_gru_export.readers.pytorch.nested import leaves
from edge_gru_export.tracing.agreement import falling_lengths, pad
from edge_gru_kernels.ports import BATCH, TIME, Axes, Port

Feedback = Literal["last", "first", "whole"]  # which of a step's results are its next state


@dataclass(frozen=True)
class Data:
    axes: Axes  # as forward() takes it: without BATCH if it takes no batch, without TIME if it takes a step
    dtype: torch.dtype
    tokens: int = 0


@dataclass(frozen=True)
class Lengths:
    as_list: bool = False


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


Role = Data | Lengths | Mask | State | Fixed


@dataclass(frozen=True)
class Plan:
    roles: Mapping[str, Role]
    positional: int  # how many of the arguments are passed by position
    batch: int
    steps: tuple[int, ...]  # for each Data; inputs with equal numbers share a clock
    fixed_length: bool = False
    fixed_batch: bool = False
    feedback: Feedback | None = None  # set if forward() computes one step
    padding_id: int | None = None  # set if forward() counts the lengths of its first input from this id

    @property
    def data(self) -> dict[str, Data]:
        return {name: role for name, role in self.roles.items() if isinstance(role, Data)}

    @property
    def states(self) -> list[str]:
        return [name for name, role in self.roles.items() if isinstance(role, State)]

    @property
    def is_ragged(self) -> bool:
        is_told = any(isinstance(role, Lengths | Mask) for role in self.roles.values())
        return is_told or self.padding_id is not None

    def axes(self, data: Data) -> Axes:
        """Of the whole input, where forward() takes it a step at a time."""
        return (TIME, *data.axes) if self.feedback else data.axes

    def port(self, name: str) -> Port:
        axes = self.axes(self.data[name])
        return Port(name, axes if BATCH in axes else (BATCH, *axes), self.data[name].tokens)


@dataclass(frozen=True)
class Trial:
    """Inputs for one run of a plan, as rows."""

    rows: tuple[NDArray[Any], ...]
    lengths: NDArray[np.int64] | None = None
    starts: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # for states that stayed inputs

    def describe(self) -> str:
        batch, steps, _ = self.rows[0].shape
        return f"a {'' if self.lengths is None else 'padded '}batch of {batch} with {steps} steps"


def random_trial(plan: Plan, batch: int, steps: Sequence[int], seed: int = 0, filler: int = 0) -> Trial:
    random = np.random.default_rng(seed)
    inputs = []
    for name, length in zip(plan.data, steps, strict=True):
        port = plan.port(name)
        shape = (batch, length if port.is_sequence else 1, port.width)
        rows = random.integers(port.tokens, size=shape) if port.tokens else random.standard_normal(shape)
        if port.tokens:
            rows.flat[0] = port.tokens - 1
            if plan.padding_id is not None or not seed:  # the first trial must run before that id is known
                padding = plan.padding_id or 0
                rows[rows == padding] = (padding + 1) % port.tokens
            if plan.padding_id is None and not seed:
                rows[:] = rows[0]  # whichever id is counted, the lengths come out sorted
        inputs.append(rows if port.tokens else rows.astype(np.float32))
    if not plan.is_ragged:
        return Trial(tuple(inputs))
    lengths = falling_lengths(steps[0], batch)
    pad(inputs[0], lengths, filler if plan.padding_id is None else plan.padding_id)
    return Trial(tuple(inputs), lengths)


def arguments(module: nn.Module, plan: Plan, trial: Trial) -> dict[str, Any]:
    values: dict[str, Any] = {}
    rows = dict(zip(plan.data, trial.rows, strict=True))
    first = latest = next(iter(rows))
    for name, role in plan.roles.items():
        batch, steps, _ = rows[latest].shape
        lengths = trial.lengths if latest == first and trial.lengths is not None else np.full(batch, steps)
        match role:
            case Data():
                latest = name
                array = plan.port(name).from_rows(rows[name], BATCH in role.axes)
                values[name] = torch.tensor(array.copy(), dtype=role.dtype)
            case Lengths():
                values[name] = lengths.tolist() if role.as_list else torch.tensor(lengths)
            case Mask():
                mask = (np.arange(steps) < lengths[:, None]) != role.marks_padding
                mask = mask.T if plan.port(latest).is_time_first else mask
                values[name] = torch.tensor(mask.reshape(mask.shape + (1,) * role.trailing), dtype=role.dtype)
            case State():
                values[name] = role.start(module, batch)
                for label, part in state_parts(name, values[name]).items():
                    if label in trial.starts:
                        part.copy_(torch.tensor(trial.starts[label]).reshape(part.shape))
            case Fixed():
                values[name] = role.value
    return values


def state_parts(name: str, state: Any) -> dict[str, Tensor]:
    """The tensors of a state argument, by their names as inputs."""
    parts = [leaf for leaf in leaves(state) if isinstance(leaf, Tensor)]
    return {name if len(parts) == 1 else f"{name}_{place}": part for place, part in enumerate(parts)}


def run_plan(module: nn.Module, plan: Plan, values: Mapping[str, Any]) -> Any:
    """What forward() returns; for a step, its outputs at every step, time first."""
    if not plan.feedback:
        return _forward(module, plan, values)
    carried = {name: values[name] for name in plan.states}
    history = []
    for step in zip(*(values[name].unbind(0) for name in plan.data), strict=True):
        result = _forward(module, plan, {**values, **dict(zip(plan.data, step, strict=True)), **carried})
        outputs, states = _split_result(result, len(carried), plan.feedback)
        for old, new in zip(carried.values(), states, strict=True):
            if old is not None and _shapes(old) != _shapes(new):
                raise ValueError("the state that it returns is not shaped like the one that it takes")
        carried = dict(zip(carried, states, strict=True))
        history.append([leaf for leaf in leaves(outputs) if isinstance(leaf, Tensor)])
    stacked = [torch.stack(steps) for steps in zip(*history, strict=True)]
    return stacked[:1] if isinstance(module, nn.LSTMCell) else stacked


def _forward(module: nn.Module, plan: Plan, values: Mapping[str, Any]) -> Any:
    names = list(plan.roles)
    keywords = {name: values[name] for name in names[plan.positional :]}
    return module(*(values[name] for name in names[: plan.positional]), **keywords)


def _split_result(result: Any, count: int, feedback: Feedback) -> tuple[Any, Sequence[Any]]:
    if not count:
        return result, ()
    if feedback == "whole":
        return result, [result] if count == 1 else leaves(result)
    if not isinstance(result, list | tuple) or len(result) <= count:
        raise ValueError("it does not return its next state")
    return (result[:-count], result[-count:]) if feedback == "last" else (result[count:], result[:count])


def _shapes(state: Any) -> list[Any]:
    return [getattr(leaf, "shape", None) for leaf in leaves(state)]
