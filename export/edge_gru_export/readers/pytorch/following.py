"""Follows a module under one plan, into a graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from edge_gru_export import tracing as s
from edge_gru_export.graph import layers
from edge_gru_export.graph.clocks import PER_SEQUENCE, Clock, InputClock
from edge_gru_export.graph.nodes import Graph, Input, Node, Terminal
from edge_gru_export.readers.pytorch.copies import Attribute, clear, kept_tensors, scratch_copy
from edge_gru_export.readers.pytorch.nested import leaves, named_leaves
from edge_gru_export.readers.pytorch.plan import Plan, Trial, arguments, random_trial, run_plan, state_parts
from edge_gru_export.readers.pytorch.tracer import Refused, Tracer, batch_axis
from edge_gru_export.tracing.agreement import DoesNotRun
from edge_gru_export.tracing.original import Lengths, Rows, as_rows
from edge_gru_export.tracing.rolling import picked_step
from edge_gru_kernels.ports import BATCH, TIME

MAX_PICKED_STEPS = 16  # more than this are a loop over time that did not roll up


@dataclass(frozen=True)
class Followed:
    graph: Graph  # with the shapes in which `run_plan` takes and gives its tensors
    plan: Plan
    results: tuple[int, ...]  # the place of each output among the tensors that `run_plan` returns
    cleared: tuple[Attribute, ...]  # states that the module keeps between calls
    state_inputs: int  # how many of the graph's inputs are state arguments that do more than start a layer
    used: Mapping[str, int]
    has_whole_numbers: bool  # among its results, which the graph leaves out


def run_copy(
    module: nn.Module, plan: Plan, trial: Trial, cleared: Sequence[Attribute] = ()
) -> tuple[list[Tensor], tuple[Attribute, ...]]:
    """The tensors that a fresh copy returns, and the attributes that it changed on the way."""
    copy = scratch_copy(module)
    for attribute in cleared:
        clear(copy, attribute)
    before = {name: [part.clone() for part in parts] for name, parts in kept_tensors(copy).items()}
    try:
        result = run_plan(copy, plan, arguments(copy, plan, trial))
    except Exception as error:  # forward() is the user's code
        raise DoesNotRun(f"{type(error).__name__}: {error}") from error
    after = kept_tensors(copy)
    changed = [name for name in before if not all(map(_is_same, before[name], after.get(name, [])))]
    return [leaf for leaf in leaves(result) if isinstance(leaf, Tensor)], tuple(changed)


def call_module(module: nn.Module, followed: Followed, inputs: Rows, lengths: Lengths | None) -> Rows:
    plan, graph = followed.plan, followed.graph
    starts = {end.name: end.port.from_rows(inputs[end.name]) for end in graph.inputs[len(plan.data) :]}
    trial = Trial(tuple(inputs[name] for name in plan.data), lengths, starts)
    tensors, _ = run_copy(module, plan, trial, followed.cleared)
    if len(tensors) <= max(followed.results):
        raise DoesNotRun("it returns fewer tensors")
    return {
        end.name: as_rows(end.port, tensors[place].detach().double().numpy(), len(trial.rows[0]))
        for end, place in zip(graph.outputs, followed.results, strict=True)
    }


def _is_same(first: Tensor, second: Tensor) -> bool:
    return torch.equal(first.nan_to_num(), second.nan_to_num())


def follow(module: nn.Module, plan: Plan) -> Followed | Refused:
    trial = random_trial(plan, plan.batch, plan.steps)
    _, changed = run_copy(module, plan, trial)
    cleared = tuple(name for name in changed if "weight" not in name[1])  # weight_norm rewrites weights
    copy = scratch_copy(module)
    clocks = _clocks(plan)
    run = s.Run(plan.batch, {clock: steps for steps, clock in clocks.items()}, trial.lengths)
    tracer = Tracer(copy, run, plan.padding_id)
    for attribute in cleared:
        for tensor in clear(copy, attribute):
            tracer.bind_constant(tensor)
    values = arguments(copy, plan, trial)
    inputs = list(_data_inputs(tracer, plan, values, clocks))
    states = dict(_state_inputs(tracer, plan, values))
    try:
        with tracer:
            result = run_plan(copy, plan, values)
    except Exception as error:
        raise DoesNotRun(f"{type(error).__name__}: {error}") from error

    tensors = [leaf for leaf in leaves(result) if isinstance(leaf, Tensor)]
    outputs = _outputs(tracer, result, inputs[0].axes.index(BATCH), type(module).__name__)
    if isinstance(outputs, Refused):
        padding_id = tracer.counted.get(inputs[0].node)
        if padding_id is None or plan.is_ragged or plan.feedback:
            return outputs
        return follow(module, replace(plan, padding_id=padding_id))
    graph = Graph((*inputs, *states), tuple(outputs.values()))
    if (
        sum(bool(picked_step(node, tracer.run)) for node in graph.nodes) > MAX_PICKED_STEPS
        and not plan.fixed_length
    ):
        problem = f"{type(module).__name__}.forward has a loop of a set length, or of unlike steps"
        return Refused(s.LengthRequired(problem), tracer.progress)
    for state, start in states.items():
        current = next(terminal for terminal in graph.inputs[len(inputs) :] if terminal.name == state.name)
        graph = s.absorb_start(graph, current, start) or graph
    graph = s.fuse_grus(s.fold_constants(graph))
    state_inputs = len(graph.inputs) - len(inputs)
    kept = dict(zip(outputs, graph.outputs, strict=True))
    if plan.states and not plan.feedback and not state_inputs:
        kept = {place: end for place, end in kept.items() if not s.is_final_state(graph, end.node)} or kept
    graph = Graph(graph.inputs, tuple(kept.values()))
    has_whole_numbers = any(
        isinstance(leaf, Tensor) and not leaf.is_floating_point() and place not in kept
        for place, leaf in enumerate(tensors)
    )
    return Followed(graph, plan, tuple(kept), cleared, state_inputs, tracer.used, has_whole_numbers)


def _clocks(plan: Plan) -> dict[int, Clock]:
    clocks: dict[int, Clock] = {}
    for name, steps in zip(plan.data, plan.steps, strict=True):
        if plan.port(name).is_sequence and steps not in clocks:
            clocks[steps] = InputClock(f"{name} time" if clocks else "time", steps * plan.fixed_length)
    return clocks


def _data_inputs(
    tracer: Tracer, plan: Plan, values: Mapping[str, Any], clocks: Mapping[int, Clock]
) -> Iterator[Terminal]:
    for (name, data), steps in zip(plan.data.items(), plan.steps, strict=True):
        port = plan.port(name)
        node = Input(
            (), port.width, clocks[steps] if TIME in port.axes else PER_SEQUENCE, data.tokens, name=name
        )
        tracer.bind(values[name], tracer.run.tensor(node, plan.axes(data)))
        yield Terminal(name, node, port.axes)


def _state_inputs(tracer: Tracer, plan: Plan, values: Mapping[str, Any]) -> Iterator[tuple[Terminal, Node]]:
    """Each tensor of each state argument as an input, with its start value."""
    for name in plan.states:
        for label, part in state_parts(name, values[name]).items():
            axis = batch_axis(part.shape, plan.batch)
            if axis is None and plan.batch > 1:
                raise DoesNotRun(f"the state '{name}' has no batch axis")
            start = layers.constant((part if axis is None else part.select(axis, 0)).numpy())
            axes = [BATCH if position == axis else size for position, size in enumerate(part.shape)]
            value = tracer.run.tensor(Input((), start.width, PER_SEQUENCE, name=label), axes)
            tracer.bind(part, value)
            yield value.terminal(label, axis or 0), start


def _outputs(tracer: Tracer, result: Any, batch_position: int, owner: str) -> dict[int, Terminal] | Refused:
    if tracer.fatal:
        return tracer.fatal
    outputs: dict[int, Terminal] = {}
    tensors = [(name, leaf) for name, leaf in named_leaves(result) if isinstance(leaf, Tensor)]
    for place, (name, tensor) in enumerate(tensors):
        value = tracer.result(tensor)
        if isinstance(value, Refused):
            if tensor.is_floating_point() or not any(other.is_floating_point() for _, other in tensors):
                return value
            continue  # such as the predicted class, beside its scores
        if value and value.node.clock is not None:
            taken = [terminal.name for terminal in outputs.values()]
            name = name or "output"
            outputs[place] = value.terminal(f"{name}_{len(taken)}" if name in taken else name, batch_position)
        elif tensor.is_floating_point() and tensor.ndim:
            outputs.clear()
            break
    if outputs:
        return outputs
    problem = "returns something that PyTorch's operations do not compute from the input"
    return Refused(s.refusal(f"{owner}.forward", problem), tracer.progress)
