"""Follows a module under one convention, into a graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from edge_gru_export import tracing as s
from edge_gru_export.graph import layers
from edge_gru_export.graph.clocks import PER_SEQUENCE, Clock, InputClock
from edge_gru_export.graph.evaluate import Lengths
from edge_gru_export.graph.graph import Graph, Terminal
from edge_gru_export.graph.nodes import Input, Node
from edge_gru_export.readers.pytorch.convention import (
    Convention,
    arguments,
    forward_call,
    run_forward,
    split_result,
    state_parts,
    tensors_in,
)
from edge_gru_export.readers.pytorch.copies import Attribute, fresh_copy, kept_tensors
from edge_gru_export.readers.pytorch.example import STATE_NAME
from edge_gru_export.readers.pytorch.nested import named_leaves
from edge_gru_export.readers.pytorch.original import OriginalModule
from edge_gru_export.readers.pytorch.tracer import Refused, Tracer, batch_axis
from edge_gru_export.tracing.checking import random_rows
from edge_gru_export.tracing.original import Rows, failing_as_source
from edge_gru_export.tracing.padding import falling_lengths
from edge_gru_export.tracing.refusals import STEPS_AS_FEATURES, WAY_FORWARD, DoesNotRun
from edge_gru_export.tracing.rolling import picked_step
from edge_gru_export.tracing.search import Attempt
from edge_gru_export.tracing.states import in_source_order
from edge_gru_kernels.ports import BATCH, TIME

MAX_PICKED_STEPS = 16  # more than this are a loop over time that did not roll up


@dataclass(frozen=True)
class Followed:
    original: OriginalModule
    steps: Mapping[Clock, int]
    used: Mapping[str, int]  # the size of each parameter that forward() touched
    has_whole_numbers: bool  # among its results, which the graph leaves out


def follow(module: nn.Module, convention: Convention, attempt: Attempt, keeps_states: bool) -> Followed:
    """With `keeps_states`, start states stay inputs."""
    name, (rows, lengths) = f"{type(module).__name__}.forward", _random_inputs(convention, 0)
    cleared = _kept_states(module, convention)
    copy, clocks = fresh_copy(module, cleared), _clocks(convention)
    run = s.Run(convention.batch, {clock: steps for steps, clock in clocks.items()}, lengths)
    tracer = Tracer(copy, run, convention.padding_id)
    for tensor in tensors_in([parts for key, parts in kept_tensors(copy).items() if key in cleared]):
        tracer.bind_constant(tensor)
    values = arguments(copy, convention, rows, lengths)
    inputs = list(_data_inputs(tracer, convention, values, clocks))
    states = dict(_state_inputs(tracer, convention, values))
    if convention.has_caches:
        result, outputs = _follow_one_step(tracer, copy, convention, values, inputs[0], [*states], name)
        states, last_state = {}, list[Tensor]()
    else:
        with failing_as_source(), tracer.following():
            result, last_state = run_forward(copy, convention, values, lengths)
        outputs = _outputs(tracer, result, inputs[0].axes.index(BATCH), name)
    if isinstance(outputs, Refused):
        padding_id = tracer.counted.get(inputs[0].node)
        if padding_id is not None and not (convention.is_ragged or convention.feedback):
            return follow(module, replace(convention, padding_id=padding_id), attempt, keeps_states)
        attempt.progress = outputs.progress + convention.fixed_length / 2  # then length is not the cause
        attempt.doubt += STEPS_AS_FEATURES in str(outputs.error)
        raise outputs.error
    graph = Graph((*inputs, *states), tuple(outputs.values()))
    picked = sum(bool(picked_step(node, run)) for node in graph.nodes)
    if picked > MAX_PICKED_STEPS and not convention.fixed_length:
        attempt.progress = tracer.progress
        raise s.LengthRequired(f"{name} has a loop of a set length, or of unlike steps")
    finals = [value.vector() for value in map(tracer.result, last_state) if isinstance(value, s.Symbolic)]
    graph = in_source_order(graph, [*(state.node for state in states), *finals])
    if not keeps_states:
        graph = s.absorb_starts(graph, {state.name: start for state, start in states.items()})
    graph = s.tidy(graph, WAY_FORWARD)
    has_state_inputs = len(graph.inputs) > len(inputs)
    if convention.feedback and has_state_inputs and not keeps_states:
        raise DoesNotRun("it does not carry its state from step to step")
    kept = dict(zip(outputs, graph.outputs, strict=True))
    if convention.states and not convention.feedback and (keeps_states or not has_state_inputs):
        kept = {place: end for place, end in kept.items() if not s.is_final_state(graph, end.node)} or kept
    original = OriginalModule(
        name=name,
        graph=Graph(graph.inputs, tuple(kept.values())),
        batch=convention.batch * convention.fixed_batch,
        takes_lengths=convention.is_ragged,
        padding_id=convention.padding_id,
        flags=frozenset(name for name, data in convention.data.items() if data.dtype == torch.bool),
        module=module,
        convention=convention,
        results=tuple(kept),
        cleared=cleared,
    )
    left_out = [tensor for place, tensor in enumerate(tensors_in(result)) if place not in kept]
    return Followed(original, run.input_steps, tracer.used, not all(map(torch.is_floating_point, left_out)))


def _follow_one_step(
    tracer: Tracer,
    module: nn.Module,
    convention: Convention,
    values: Mapping[str, Any],
    sequence: Terminal,
    states: Sequence[Terminal],
    owner: str,
) -> tuple[Any, dict[int, Terminal] | Refused]:
    """A cache holds several steps, so that the first few turns of a loop differ and it would not roll up."""
    frame, placeholder = (
        torch.zeros_like(values[sequence.name][0]),
        Input((), sequence.node.width, PER_SEQUENCE),
    )
    tracer.bind(frame, tracer.run.tensor(placeholder, frame.shape))
    with failing_as_source(), tracer.following():
        returned = forward_call(module, convention, {**values, sequence.name: frame})()
        assert convention.feedback and sequence.node.clock
        result, after = split_result(returned, len(convention.states), convention.feedback)
    outputs, news = (
        _outputs(tracer, tensors_in(result), 0, owner),
        _outputs(tracer, tensors_in(after), 0, owner),
    )
    if isinstance(outputs, Refused) or isinstance(news, Refused):
        return result, outputs if isinstance(outputs, Refused) else news
    if [end.node.width for end in news.values()] != [end.node.width for end in states]:
        raise DoesNotRun("the state that it returns is not shaped like the one that it takes")
    carried = [
        s.Carried(old.node, new.node, layers.constant(np.zeros(old.node.width)))
        for old, new in zip(states, news.values(), strict=True)
    ]
    nodes = s.over_time(
        [end.node for end in outputs.values()], {placeholder: sequence.node}, carried, sequence.node.clock
    )
    return result, {
        place: Terminal(end.name, node, (TIME, *end.axes))
        for (place, end), node in zip(outputs.items(), nodes, strict=True)
    }


def _random_inputs(convention: Convention, seed: int) -> tuple[Rows, Lengths | None]:
    ports, padding = [*map(convention.port, convention.data)], convention.padding_id or 0
    inputs = random_rows(ports, convention.batch, convention.steps, seed)
    for port, rows in zip(ports, inputs, strict=True):
        if port.tokens:
            rows[rows == padding] = (padding + 1) % port.tokens
            rows[:] = rows[0]  # whichever id is counted as padding, the lengths come out sorted
    lengths = falling_lengths(convention.steps[0], convention.batch) if convention.is_ragged else None
    if lengths is not None:
        inputs[0][np.arange(inputs[0].shape[1]) >= lengths[:, None]] = padding
    return dict(zip(convention.data, inputs, strict=True)), lengths


def remembers(original: OriginalModule) -> bool:
    """Whether one call changes what the next gives."""
    convention, results = original.convention, []
    for seeds in ((1,), (0, 1)):
        copy = fresh_copy(original.module, original.cleared)
        for inputs, lengths in (_random_inputs(convention, seed) for seed in seeds):
            try:
                result, _ = run_forward(
                    copy, convention, arguments(copy, convention, inputs, lengths), lengths
                )
            except Exception:  # forward() is the user's code
                return True
        results.append([tensors_in(result)[place] for place in original.results])
    return not all(map(_is_same, *results))


def _kept_states(module: nn.Module, convention: Convention) -> list[Attribute]:
    """The states in which a run leaves something of its input."""

    def after_run(seed: int) -> dict[Attribute, list[Tensor]]:
        copy, (inputs, lengths) = fresh_copy(module), _random_inputs(convention, seed)
        with failing_as_source():
            run_forward(copy, convention, arguments(copy, convention, inputs, lengths), lengths)
        return kept_tensors(copy)

    first, before = after_run(0), kept_tensors(module)
    second = after_run(1) if before else {}
    updated = [key for key in before if not all(map(_is_same, first.get(key, []), second.get(key, [])))]
    return [
        key
        for key in updated
        if all(
            _is_leftover(key[1], *pair, convention.batch)
            for pair in zip(before[key], first[key], strict=False)
        )
    ]


def _is_leftover(name: str, before: Tensor, after: Tensor, batch: int) -> bool:
    """Running statistics serve all sequences, and a start that was set by hand is one number throughout."""
    axis = batch_axis(after.shape, batch)
    if axis is None or before.ndim != after.ndim or not before.any() or before.max() == before.min():
        return not before.any()
    return before.shape[axis] > 1 or (batch == 1 and bool(STATE_NAME.search(name)))


def _is_same(first: Tensor, second: Tensor) -> bool:
    return torch.equal(first.to_dense().nan_to_num(), second.to_dense().nan_to_num())


def _clocks(convention: Convention) -> dict[int, Clock]:
    clocks: dict[int, Clock] = {}
    for name, steps in zip(convention.data, convention.steps, strict=True):
        if convention.port(name).is_sequence and steps not in clocks:
            clocks[steps] = InputClock(f"{name} time" if clocks else "time", steps * convention.fixed_length)
    return clocks


def _data_inputs(
    tracer: Tracer, convention: Convention, values: Mapping[str, Any], clocks: Mapping[int, Clock]
) -> Iterator[Terminal]:
    for (name, data), steps in zip(convention.data.items(), convention.steps, strict=True):
        port = convention.port(name)
        node = Input(
            (), port.width, clocks[steps] if TIME in port.axes else PER_SEQUENCE, data.tokens, name=name
        )
        tracer.bind(values[name], tracer.run.tensor(node, convention.axes(data)))
        yield Terminal(name, node, port.axes)


def _state_inputs(
    tracer: Tracer, convention: Convention, values: Mapping[str, Any]
) -> Iterator[tuple[Terminal, Node]]:
    """Each tensor of each state argument as an input, with its start value."""
    for name in convention.states:
        for label, part in state_parts(name, values[name]).items():
            axis = batch_axis(part.shape, convention.batch)
            if axis is None and convention.batch > 1:
                raise DoesNotRun(f"the state '{name}' has no batch axis")
            start = layers.constant((part if axis is None else part.select(axis, 0)).numpy())
            axes = [BATCH if position == axis else size for position, size in enumerate(part.shape)]
            value = tracer.run.tensor(Input((), start.width, PER_SEQUENCE, name=label), axes)
            tracer.bind(part, value)
            yield value.terminal(label, axis or 0), start


def _has_fractions(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _outputs(tracer: Tracer, result: Any, batch_position: int, owner: str) -> dict[int, Terminal] | Refused:
    if tracer.fatal:
        return tracer.fatal
    outputs: dict[int, Terminal] = {}
    tensors = [(name, leaf) for name, leaf in named_leaves(result) if isinstance(leaf, Tensor)]
    for place, (name, tensor) in enumerate(tensors):
        value = tracer.result(tensor)
        if isinstance(value, Refused):
            if _has_fractions(tensor) or not any(_has_fractions(other) for _, other in tensors):
                return value
            continue  # such as the predicted class, beside its scores
        if value and value.node.clock is not None:
            taken = [terminal.name for terminal in outputs.values()]
            name = name or "output"
            outputs[place] = value.terminal(f"{name}_{len(taken)}" if name in taken else name, batch_position)
        elif _has_fractions(tensor) and tensor.ndim:
            outputs.clear()
            break
    if outputs:
        return outputs
    problem = "returns something that PyTorch's operations do not compute from the input"
    return Refused(s.refusal(owner, problem), tracer.progress)
