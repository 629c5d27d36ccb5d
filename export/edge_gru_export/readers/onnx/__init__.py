"""Reads ONNX files, by following their operators and checking the result against ONNX Runtime."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from edge_gru_export import limits
from edge_gru_export import tracing as s
from edge_gru_export.graph.clocks import PER_SEQUENCE, Clock, InputClock
from edge_gru_export.graph.gathers import origins
from edge_gru_export.graph.graph import Graph, Terminal
from edge_gru_export.graph.nodes import Affine, Input, Reduce, Window
from edge_gru_export.readers.onnx import streaming
from edge_gru_export.readers.onnx.constants import AnyArray
from edge_gru_export.readers.onnx.files import open_model
from edge_gru_export.readers.onnx.fixed_inputs import with_fixed_inputs, with_frame_size
from edge_gru_export.readers.onnx.follow import Follower
from edge_gru_export.readers.onnx.only import cut_out
from edge_gru_export.readers.onnx.original import OriginalFile, original_file
from edge_gru_export.readers.onnx.program import Program, prepare
from edge_gru_export.readers.onnx.readings import Reading, readings
from edge_gru_export.readers.untrusted_files.damage import refusing_damage
from edge_gru_export.source import Layout, ReadOptions, Source
from edge_gru_export.tracing import search
from edge_gru_export.tracing.checking import SHORT, check
from edge_gru_export.tracing.padding import falling_lengths
from edge_gru_export.tracing.refusals import MIXES_BATCH, DoesNotRun
from edge_gru_export.tracing.summary import describe_graph
from edge_gru_export.tracing.tensor import MERGED
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import BATCH, TIME, Port


def read_onnx(path: Path, options: ReadOptions) -> Source:
    with refusing_damage(path):
        model, files = open_model(path)
        model = with_fixed_inputs(path, model, options.fix) if options.fix else model
        program, notes = prepare(path, model), list[str]()
        if options.only:
            model, notes = cut_out(program, options.only, options.layout)
            program = prepare(path, model)
        original = _search_with_data(program, options)
    graph = original.graph
    s.check_layout(path, graph, options.layout)
    if options.only:
        notes.append(
            f"The layer takes {graph.inputs[0].port.describe()} and gives {graph.outputs[0].port.describe()}."
        )
    return Source(
        graph,
        "ONNX model",
        describe_graph(graph),
        program.parameters(),
        run=original.run,
        bind=original.bind,
        fewest_steps=original.fewest_steps,
        notes=(*_notes(original), *notes),
        files=frozenset(files),
    )


def _search_with_data(program: Program, options: ReadOptions) -> OriginalFile:
    """A file may leave open the size of its frames, which the data then shows."""
    try:
        return _search(program, options)
    except EdgeGruError as error:
        main = next(iter(inputs := program.inputs()), None)
        if main is None or main.dims[-1] or main.dims.count(0) < 3 - (len(inputs) > 1):
            raise
        frame = options.shapes[0][-1] if options.shapes and len(options.shapes[0]) > 1 else options.frame
        if not frame:
            raise EdgeGruError(
                f"{error}\nIf the last axis of '{main.name}' is a frame, give --data with x shaped "
                "(batch, time, frame), or --before 'frames(SIZE, hop=HOP)': the file does not state its size."
            ) from None
        with suppress(EdgeGruError):
            model = with_frame_size(program.model, main.name, frame)
            return _search(prepare(program.path, model), options)
        raise


def _search(program: Program, options: ReadOptions) -> OriginalFile:
    if next(readings(program, options.layout), None) is None:
        shapes = ", ".join(
            f"'{entry.name}' {[size or '?' for size in entry.dims]}" for entry in program.inputs()
        )
        raise EdgeGruError(
            f"{program.path} takes {shapes or 'no input'}, where only a batch size and a length may be open. "
            f"Export it with a fixed number of features. {program.way_forward}"
        )
    ways = readings(program, options.layout)
    return search.first_that_holds(program.path, ways, partial(_attempt, program, options))


def _attempt(
    program: Program, options: ReadOptions, reading: Reading, attempt: search.Attempt
) -> OriginalFile:
    attempt.doubt = reading.is_guess
    full = next(iter(reading.steps.values()), 1)
    lengths = falling_lengths(full, reading.batch) if reading.lengths else None
    follower = Follower(program, s.Run(reading.batch, reading.steps, lengths), attempt)
    inputs = {name: _input(reading, name, follower) for name in reading.axes}
    given: dict[str, s.Operand] = {**inputs}
    if reading.lengths and lengths is not None:
        given[reading.lengths] = lengths.astype(reading.inputs[reading.lengths].dtype)
    outputs = dict(_computed(program, follower.outputs(given)))
    try:
        if reading.clocks or len(reading.inputs) == 1:
            original = _whole_sequences(reading, follower, inputs, outputs)
        else:
            original = _single_step(program, reading, inputs, outputs, options.layout)
    except DoesNotRun as error:
        reason = " ".join(str(error).split())[:300]
        raise EdgeGruError(
            f"{program.path} does not run on ONNX Runtime, so it cannot be checked ({reason}). "
            "Export it again."
        ) from None
    if len(original.graph.inputs) <= options.inputs:
        return original
    return replace(original, graph=s.tidy(s.own_states(original.graph)))


def _input(reading: Reading, name: str, follower: Follower) -> s.Symbolic:
    axes = tuple(1 if axis == TIME and not reading.clocks else axis for axis in reading.axes[name])
    width = Port(name, axes).width
    limits.check_limit(f"The input '{name}'", width, limits.MAX_WIDTH, "features")
    tokens = follower.program.vocabularies.get(name, 0) if width == 1 else 0
    limits.check_limit(f"The input '{name}'", tokens, limits.MAX_WEIGHTS // 8, "ids")
    node = Input((), width, reading.clocks.get(name, PER_SEQUENCE), tokens, name=name)
    return follower.run.tensor(node, axes)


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
    reading: Reading,
    inputs: Mapping[str, s.Symbolic],
    outputs: Mapping[str, s.Symbolic],
    layout: Layout | None,
) -> OriginalFile:
    states = streaming.pair_states({name: x for name, x in inputs.items() if name != reading.main}, outputs)
    # Recurrent operators that all start anew run over a window, and another input is data beside it.
    goes_on = any(streaming.is_layer_state(old, inputs[old], outputs[new]) for old, new in states.items())
    if not states or (program.recurrent and not goes_on):
        raise s.LengthRequired(f"{program.path} hands back no state")
    time_first = layout == "time-first" if layout else reading.axes[reading.main][:2] == (TIME, BATCH)
    graph = s.with_step_axes(streaming.over_time(inputs, outputs, states), time_first)
    graph = s.finish(program.path, graph)
    original = replace(original_file(program, reading, graph, outputs, {}), states=states)
    original = check(original, {InputClock(): 2 * SHORT}, any_length=False)
    original.check_chunks()
    return original


def _whole_sequences(
    reading: Reading, follower: Follower, inputs: Mapping[str, s.Symbolic], outputs: Mapping[str, s.Symbolic]
) -> OriginalFile:
    program, axes = follower.program, reading.axes
    is_thawed = reading.is_frozen and not reading.is_fixed
    if reading.lengths and reading.is_fixed:  # such a model would refuse each shorter sequence
        follower.attempt.progress = 0
        raise EdgeGruError(
            f"{program.path} takes lengths, but has its padded length written into it. "
            "Export it with an open length (in PyTorch, dynamic_axes or dynamic_shapes)."
        )
    merges_axes = any(MERGED in str(y.axes) for y in outputs.values())
    if merges_axes and reading.stated(BATCH) not in (0, reading.batch):
        follower.attempt.progress = 0
        raise EdgeGruError(f"{program.path} has its batch size written into it.")
    if reading.batch == 1 and BATCH in axes[reading.main] and _flattens_states(follower):
        raise EdgeGruError(f"{program.path} reshapes its states in a way that {MIXES_BATCH}.")
    starts = tuple(
        Terminal(name, x.node, axes[name] if BATCH in axes[name] else (BATCH, *axes[name]))
        for name, x in inputs.items()
    )
    ends = tuple(y.terminal(name, _batch_position(y, starts[0].port)) for name, y in outputs.items())
    graph = s.finish(program.path, Graph(starts, ends), bool(program.recurrent))
    if s.takes_batch_for_bands(graph, BATCH not in axes[reading.main]):
        follower.attempt.progress = 0
        raise EdgeGruError(f"{program.path} does not show which of its axes are batch, time and bands.")
    if is_thawed and _may_hold_the_length(graph, follower.run):
        raise s.LengthRequired(f"{program.path} may have its length written into it")
    thawed = dict(_frozen_shapes(follower)) if is_thawed else {}
    original = original_file(program, reading, graph, outputs, thawed)
    stated: dict[Clock, int] = {
        clock: reading.stated(TIME, name) or reading.steps[clock] for name, clock in reading.clocks.items()
    }
    if reading.is_fixed and reading.is_guess:  # it must not run at another length and differ there
        with suppress(s.LengthRequired):
            check(original, stated, any_length=True)
    return check(original, stated, not reading.is_fixed)


def _notes(original: OriginalFile) -> Iterator[str]:
    reading, graph = original.reading, original.graph
    if pairs := ", ".join(f"{new} as the next {old}" for old, new in original.states.items()):
        shape = graph.inputs[0].port.describe()
        yield f"The file computes one step. The model runs it over {shape}, with {pairs}."
    yield from s.state_notes(list(reading.axes), graph)
    if BATCH not in reading.axes[reading.main] and not original.states:
        yield f"The file holds for one sequence. The model takes {graph.inputs[0].port.describe()}."
    elif original.is_single and not original.states and not original.shows_mixing():
        yield (
            "The file holds for one sequence, and the model runs each of a batch as the file would. "
            "Whether the network behind it mixed a batch's sequences, the file does not show."
        )
    if reading.lengths:
        yield f"Give a padded batch's lengths with lengths=, in place of the input {reading.lengths}."
    if reading.is_fixed:
        steps = reading.clocks[reading.main].required
        yield f"The file only holds at {steps} step{'s' * (steps > 1)}, so the model takes no others."


def _batch_position(y: s.Symbolic, main: Port) -> int:
    """Where an output most likely has its batch, for a file that only runs on one sequence."""
    return y.ndim - 2 if _is_state(y) or main.is_time_first else 0


def _is_state(y: s.Symbolic) -> bool:
    return y.ndim == 3 and all(isinstance(part, Reduce) for part, _ in origins(y.node, y.columns.ravel()))


def _flattens_states(follower: Follower) -> bool:
    """Whether (layers, 1, hidden) becomes one row, as in h.view(batch, -1), which only suits one sequence."""
    reshapes = [node for node in follower.program.nodes if node.op_type == "Reshape"]
    pairs = [(follower.values[node.input[0]], follower.values[node.output[0]]) for node in reshapes]
    return any(
        isinstance(x, s.Symbolic) and _is_state(x) and x.shape[0] > x.shape[1] == 1 and y.shape[:-1] == (1,)
        for x, y in pairs
    )


def _frozen_shapes(follower: Follower) -> Iterator[tuple[str, tuple[AnyArray, s.Symbolic]]]:
    for node in follower.program.nodes:
        if node.op_type in ("Reshape", "Expand") and node.input[1] in follower.program.constants:
            result = follower.values[node.output[0]]
            if isinstance(result, s.Symbolic) and any(TIME in str(axis) for axis in result.axes):
                yield node.output[0], (follower.program.constants[node.input[1]], result)


def _may_hold_the_length(graph: Graph, run: s.Run) -> bool:
    """With a frozen length, x[:, 7:] may have been x[:, T - 3:], and a factor of 0.1 may have been 1 / T."""
    lengths = {run.steps(node.clock) for node in graph.nodes} - {0, 1}
    factors = [steps**power for steps in lengths for power in (1, 0.5, -0.5, -1)]

    def is_from_length(node: Affine) -> bool:
        if np.ptp(node.scale) or not node.scale[0]:
            return False
        # A mean or a variance over time and features divides by their product, or by one less.
        count = 1 / abs(node.scale[0])
        is_count = node.clock == PER_SEQUENCE and 2 < count < 2**24 and np.isclose(count, round(count), 1e-6)
        is_multiple = is_count and any(round(count) % steps in (0, steps - 1) for steps in lengths)
        return bool(is_multiple or np.isclose(node.scale[0], factors).any())

    return any(
        (isinstance(node, Window) and node.anchor == "start" and (node.before < 0 or node.limit > 0))
        or (isinstance(node, Affine) and is_from_length(node))
        for node in graph.nodes
    )
