"""Reads ONNX files, by following their operators and checking the result against ONNX Runtime."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from edge_gru_export import limits
from edge_gru_export import tracing as s
from edge_gru_export.graph.clocks import PER_SEQUENCE
from edge_gru_export.graph.nodes import Affine, Graph, Input, Reduce, Terminal, Window
from edge_gru_export.readers.onnx import streaming
from edge_gru_export.readers.onnx.calling import Caller
from edge_gru_export.readers.onnx.checking import Checker
from edge_gru_export.readers.onnx.constants import Constant
from edge_gru_export.readers.onnx.files import open_model
from edge_gru_export.readers.onnx.follow import Follower
from edge_gru_export.readers.onnx.only import cut_out
from edge_gru_export.readers.onnx.plans import Plan, plans
from edge_gru_export.readers.onnx.program import Program, prepare
from edge_gru_export.readers.untrusted_files.damage import refusing_damage
from edge_gru_export.source import Layout, ReadOptions, Source
from edge_gru_export.tracing import trials
from edge_gru_export.tracing.agreement import falling_lengths
from edge_gru_export.tracing.original import Original
from edge_gru_export.tracing.summary import describe_graph
from edge_gru_export.tracing.tensor import MERGED
from edge_gru_export.tracing.vectors import origins
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import BATCH, TIME, Port


@dataclass(frozen=True)
class _Followed:
    original: Original
    notes: tuple[str, ...]


def read_onnx(path: Path, options: ReadOptions) -> Source:
    with refusing_damage(path):
        model, files = open_model(path)
        program, notes = prepare(path, model), list[str]()
        if options.only:
            model, notes = cut_out(program, options.only, options.layout)
            program = prepare(path, model)
        followed = _search(program, options.layout)
    graph = followed.original.graph
    trials.check_layout(path, graph, options.layout)
    if options.only:
        notes.append(
            f"The layer takes {graph.inputs[0].port.describe()} and gives {graph.outputs[0].port.describe()}."
        )
    return Source(
        graph,
        "ONNX model",
        describe_graph(graph),
        program.parameters(),
        followed.original.run,
        notes=(*followed.notes, *notes),
        files=frozenset(files),
    )


def _search(program: Program, layout: Layout | None) -> _Followed:
    if next(plans(program, layout), None) is None:
        shapes = ", ".join(
            f"'{entry.name}' {[size or '?' for size in entry.dims]}" for entry in program.inputs()
        )
        raise EdgeGruError(
            f"{program.path} takes {shapes or 'no input'}, where only a batch size and a length may be open. "
            f"Export it with a fixed number of features. {program.way_forward}"
        )
    return trials.first_that_holds(program.path, plans(program, layout), partial(_attempt, program, layout))


def _attempt(program: Program, layout: Layout | None, plan: Plan, trial: trials.Trial) -> _Followed:
    if plan.is_guess:  # why it fails says little about the file
        trial.progress = -2 * limits.MAX_NODES
    full = next(iter(plan.steps.values()), 1)
    lengths = falling_lengths(full, plan.batch) if plan.lengths else None
    follower = Follower(program, s.Run(plan.batch, plan.steps, lengths), trial)
    inputs = {name: _input(plan, name, follower) for name in plan.axes}
    given: dict[str, s.Operand] = {**inputs}
    if plan.lengths and lengths is not None:
        given[plan.lengths] = lengths.astype(plan.inputs[plan.lengths].dtype)
    outputs = dict(_computed(program, follower.outputs(given)))
    if plan.clocks:
        return _whole_sequences(plan, follower, inputs, outputs)
    return _single_step(program, plan, inputs, outputs, layout)


def _input(plan: Plan, name: str, follower: Follower) -> s.Symbolic:
    axes = plan.axes[name] if plan.clocks else tuple(1 if axis == TIME else axis for axis in plan.axes[name])
    width = Port(name, axes).width
    limits.check_limit(f"The input '{name}'", width, limits.MAX_WIDTH, "features")
    tokens = follower.program.vocabularies.get(name, 0) if width == 1 else 0
    limits.check_limit(f"The input '{name}'", tokens, limits.MAX_WEIGHTS // 8, "ids")
    return follower.run.tensor(Input((), width, plan.clocks.get(name, PER_SEQUENCE), tokens, name=name), axes)


def _computed(program: Program, outputs: Mapping[str, s.Operand]) -> Iterator[tuple[str, s.Symbolic]]:
    """Lengths and sizes that a file hands back are left out."""
    for name, value in outputs.items():
        if isinstance(value, s.Symbolic):
            yield name, value
        elif value.dtype.kind not in "iu" or len(outputs) == 1:
            raise EdgeGruError(
                f"The output '{name}' of {program.path} does not depend on its data. Leave it out."
            )


def _single_step(
    program: Program,
    plan: Plan,
    inputs: Mapping[str, s.Symbolic],
    outputs: Mapping[str, s.Symbolic],
    layout: Layout | None,
) -> _Followed:
    states = streaming.pair_states(plan, inputs, outputs)
    if not states:
        raise s.LengthRequired(f"{program.path} hands back no state")
    axes = plan.axes[plan.main]
    time_first = layout == "time-first" if layout else axes[:2] == (TIME, BATCH)
    graph = trials.finish(program.path, streaming.over_time(plan, inputs, outputs, states, time_first))
    Checker(program, plan, graph).check_steps(states, {**inputs, **outputs})
    pairs = ", ".join(f"{new} as the next {old}" for old, new in states.items())
    note = (
        f"The file computes one step. The model runs it over {graph.inputs[0].port.describe()}, with {pairs}."
    )
    call = Caller(program, plan, graph, {**inputs, **outputs}, states).steps
    original = Original(str(program.path), graph, call, _only_batch(plan))
    return _Followed(original, (note, *trials.state_notes(list(inputs), graph)))


def _whole_sequences(
    plan: Plan, follower: Follower, inputs: Mapping[str, s.Symbolic], outputs: Mapping[str, s.Symbolic]
) -> _Followed:
    program = follower.program
    if plan.stated(BATCH) not in (0, plan.batch) and any(MERGED in str(y.axes) for y in outputs.values()):
        follower.trial.progress = 0
        raise EdgeGruError(f"{program.path} has its batch size written into it.")
    starts = tuple(
        Terminal(name, x.node, plan.axes[name] if BATCH in plan.axes[name] else (BATCH, *plan.axes[name]))
        for name, x in inputs.items()
    )
    ends = tuple(y.terminal(name, _batch_position(y, starts[0].port)) for name, y in outputs.items())
    graph = trials.finish(program.path, Graph(starts, ends))
    is_thawed = plan.is_frozen and not plan.is_fixed
    if is_thawed and _may_hold_the_length(graph, follower.run):
        raise s.LengthRequired(f"{program.path} may have its length written into it")
    thawed = dict(_frozen_shapes(follower)) if is_thawed else {}
    Checker(program, plan, graph).check_sequences(thawed)
    call = Caller(program, plan, graph, outputs, thawed=thawed).sequences
    graph = s.fold_constants(trials.own_states(graph))
    notes = trials.state_notes(list(inputs), graph)
    if plan.lengths:
        notes.append(f"Give a padded batch's lengths with lengths=, in place of the input {plan.lengths}.")
    if plan.is_fixed:
        notes.append(
            f"The file only holds at {plan.clocks[plan.main].required} steps, so the model takes no others."
        )
    original = Original(str(program.path), graph, call, _only_batch(plan), bool(plan.lengths))
    return _Followed(original, tuple(notes))


def _only_batch(plan: Plan) -> int:
    return plan.stated(BATCH) or int(plan.batch == 1)


def _batch_position(y: s.Symbolic, main: Port) -> int:
    """Where an output most likely has its batch, for a file that only runs on one sequence."""
    is_state = y.ndim == 3 and all(isinstance(part, Reduce) for part, _ in origins(y.node, y.columns.ravel()))
    return y.ndim - 2 if is_state or main.is_time_first else 0


def _frozen_shapes(follower: Follower) -> Iterator[tuple[str, tuple[Constant, s.Symbolic]]]:
    for node in follower.program.nodes:
        if node.op_type in ("Reshape", "Expand") and node.input[1] in follower.program.constants:
            result = follower.values[node.output[0]]
            if isinstance(result, s.Symbolic) and any(TIME in str(axis) for axis in result.axes):
                yield node.output[0], (follower.program.constants[node.input[1]], result)


def _may_hold_the_length(graph: Graph, run: s.Run) -> bool:
    """With a frozen length, x[:, 7:] may have been x[:, T - 3:], and a factor of 0.1 may have been 1 / T."""
    lengths = {run.steps(node.clock) for node in graph.nodes} - {0, 1}
    factors = [steps**power for steps in lengths for power in (1, 0.5, -0.5, -1)]
    return any(
        (isinstance(node, Window) and node.anchor == "start" and (node.before < 0 or node.limit > 0))
        or (isinstance(node, Affine) and not np.ptp(node.scale) and np.isclose(node.scale[0], factors).any())
        for node in graph.nodes
    )
