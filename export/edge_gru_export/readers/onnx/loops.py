"""Loop, Scan and If. A loop's body is followed once, and becomes the step of a scan over time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from edge_gru_export import tracing as s
from edge_gru_export.graph import cells, layers
from edge_gru_export.graph.clocks import PER_SEQUENCE, Clock, is_sequence
from edge_gru_export.graph.nodes import Input, Node, Window
from edge_gru_export.readers.onnx.operator_call import OperatorCall
from edge_gru_export.tracing import Operand, Symbolic, Unsupported, stored
from edge_gru_export.tracing.ancestry import ancestors
from edge_gru_export.tracing.broadcast import align, name_axes
from edge_gru_export.tracing.rolling import picked_step
from edge_gru_export.tracing.tensor import constant_tensor
from edge_gru_kernels.ports import BATCH, TIME


def _if(
    condition: Operand, call: OperatorCall, then_branch: onnx.GraphProto, else_branch: onnx.GraphProto
) -> list[Operand]:
    if isinstance(condition, Symbolic) and condition.node.clock is not None:
        raise Unsupported("chooses a branch by an input (--fix NAME=VALUE gives a scalar one its value)")
    return call.subgraph(then_branch if stored(condition, "condition").item() else else_branch, [])


def _loop(
    trips: Operand | None,
    condition: Operand | None,
    *starts: Operand,
    call: OperatorCall,
    body: onnx.GraphProto,
) -> list[Operand]:
    """Follows the second turn, in which the steps that the body picks show which way it walks.

    It is taken to count in ones through a whole sequence. The check against ONNX Runtime holds it to that.
    """
    if condition is not None and not stored(condition, "condition").all():
        raise Unsupported("is a loop that never starts")
    turn = min(1, min(call.run.input_steps.values(), default=1) - 1)
    marker = layers.constant(0).serial  # later nodes are the body's
    olds: list[Operand] = []
    for start, given, result in zip(starts, body.input[2:], body.output[1:], strict=False):
        if _source_of(body, result.name) == given.name:
            olds.append(start)
        elif not isinstance(start, Symbolic) and start.dtype.kind in "iu":
            olds.append(np.asarray(start + turn, start.dtype))
        else:
            olds.append(_placeholder(_symbolic(start, call.run)))
    going_on, *results = call.subgraph(body, [np.array(turn, np.int64), np.array(True), *olds])
    stored(going_on, "end")
    inner = [
        node for node in ancestors(x.node for x in results if isinstance(x, Symbolic)) if node.serial > marker
    ]
    forward, backward = {}, {}
    for node in inner:
        if pick := picked_step(node, call.run):
            if pick[1] == turn:
                forward[node] = pick[0]
            elif pick[1] == call.run.steps(pick[0].clock) - 1 - turn:
                backward[node] = pick[0]
    if not (forward or backward):
        if trips is None or not 0 < stored(trips, "length").item() < 2**20:
            raise Unsupported("loops over something other than the steps of a sequence")
        return _over_time(
            call, starts, olds, results, {}, call.run.clock_of(int(stored(trips).item())), False
        )
    mirrored = {node: Window((source,), anchor="mirror") for node, source in backward.items()}
    sequences: Mapping[Node, Node] = {**forward, **mirrored} if forward else backward
    clock = next(iter(sequences.values())).clock
    assert clock is not None
    return _over_time(call, starts, olds, results, sequences, clock, not forward)


def _scan(
    *inputs: Operand,
    call: OperatorCall,
    body: onnx.GraphProto,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Operand]:
    starts, walked = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    directions = scan_input_directions or [0] * len(walked)
    reverse = all(directions)
    steps, sequences = [], dict[Node, Node]()
    for x, axis, backward in zip(walked, scan_input_axes or [0] * len(walked), directions, strict=True):
        if not isinstance(x, Symbolic) or x.axes[axis] != TIME:
            raise Unsupported("runs along an axis that is not time")
        steps.append(_placeholder(s.select(x, axis, 0)))
        sequences[steps[-1].node] = (s.flip(x, axis) if backward and not reverse else x).vector()
    olds = [_placeholder(_symbolic(start, call.run)) for start in starts]
    clock = sequences[steps[0].node].clock
    assert clock is not None
    results = call.subgraph(body, [*olds, *steps])
    results = _over_time(call, starts, olds, results, sequences, clock, reverse)
    for place, stacked in enumerate(results[len(starts) :]):
        assert isinstance(stacked, Symbolic)
        if scan_output_directions and scan_output_directions[place]:
            stacked = s.flip(stacked, 0)
        results[len(starts) + place] = stacked.move(0, scan_output_axes[place] if scan_output_axes else 0)
    return results


def _over_time(
    call: OperatorCall,
    starts: Sequence[Operand],
    olds: Sequence[Operand],
    results: Sequence[Operand],
    sequences: Mapping[Node, Node],
    clock: Clock,
    reverse: bool,
) -> list[Operand]:
    """What the loop carries, after its last turn, and then what it collects, turn by turn."""
    finals, states = list(starts), {}
    for place, (start, old, new) in enumerate(zip(starts, olds, results, strict=False)):
        if isinstance(old, Symbolic) and old is not start:
            new = align([old, new])[1]
            if new.axes != old.axes:
                raise Unsupported("carries a value whose shape changes from step to step")
            states[place] = s.Carried(old.node, new.vector(), _symbolic(start, call.run).vector())
        elif old is not start:
            finals[place] = np.asarray(stored(start) + call.run.steps(clock), stored(start).dtype)
    collected = [_symbolic(result, call.run) for result in results[len(starts) :]]
    ends = [*(state.new for state in states.values()), *(x.vector() for x in collected)]
    if any(is_sequence(node.clock) for node in ends):
        raise Unsupported("works on a whole sequence in each step")
    nodes = iter(s.over_time(ends, sequences, list(states.values()), clock, reverse))
    for place in states:
        finals[place] = _symbolic(olds[place], call.run).holding(cells.final_state(next(nodes), reverse))
    stacked = [call.run.tensor(next(nodes), (TIME, *x.axes)) for x in collected]
    return [*finals, *(s.flip(x, 0) if reverse else x for x in stacked)]


def _source_of(body: onnx.GraphProto, name: str) -> str:
    copies = {node.output[0]: node.input[0] for node in body.node if node.op_type == "Identity"}
    while name in copies:
        name = copies.pop(name)
    return name


def _symbolic(value: Operand, run: s.Run) -> Symbolic:
    if isinstance(value, Symbolic):
        return value
    constant = constant_tensor(value, run)
    if run.batch == 1 or run.batch not in value.shape:
        return constant
    return name_axes(constant, {value.shape.index(run.batch): BATCH})


def _placeholder(like: Symbolic) -> Symbolic:
    if any(TIME in str(axis) for axis in like.axes):
        raise Unsupported("carries a whole sequence from step to step")
    return like.holding(Input((), like.columns.size, PER_SEQUENCE))


RULES: dict[str, s.Rule] = {"If": _if, "Loop": _loop, "Scan": _scan}
