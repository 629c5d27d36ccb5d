"""Fills the file's sections."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.clocks import (
    PER_SEQUENCE,
    Clock,
    DerivedClock,
    ExpandedClock,
    FixedClock,
    InputClock,
    ResampledClock,
    root_of,
)
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.matrices import Matrix, matrices, sharing_operands
from edge_gru_export.graph.probabilities import has_hidden_probabilities
from edge_gru_export.graph.rates import Rates
from edge_gru_export.limits import check_limit
from edge_gru_export.writer.container import container, records, whole_words
from edge_gru_export.writer.lower import Lowering, delay_of, with_lags_apart
from edge_gru_export.writer.manifest import describe, input_behind
from edge_gru_export.writer.numbers import bias_of, headroom
from edge_gru_export.writer.program import Operation, Parameter, Value
from edge_gru_export.writer.storage import Storage, allocate, region_of
from edge_gru_export.writer.stored_matrices import StoredMatrix
from edge_gru_export.writer.tables import sigmoid_table
from edge_gru_kernels._native import lib
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.states import padded, write_one

Fields = dict[str, Any]
_BAND_OPERANDS = 2048  # numbers, which a microcontroller also sets aside
_MOST_WINDOW_STEPS = 2**16


class _Data:
    """The DATA section. Equal blobs are stored once."""

    def __init__(self) -> None:
        self.offsets: dict[bytes, int] = {}
        self.size = 0

    def add(self, blob: bytes) -> int:
        blob = whole_words(blob)
        if blob not in self.offsets:
            self.offsets[blob] = self.size
            self.size += len(blob)
        return self.offsets[blob]


def serialize(
    graph: Graph,
    stored: Sequence[StoredMatrix],
    record: Mapping[str, Any] | None = None,
    vocab: Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    padding_id: int | None = None,
    window: tuple[int, int] | None = None,  # its steps and its hop
    fewest_steps: int = 0,
) -> bytes:
    """`stored` has one entry for each of `matrices(graph)`, in order."""
    _check_time_limits(graph)
    graph = with_lags_apart(graph)
    weights, data = matrices(graph), _Data()
    lowering = Lowering(graph, weights)
    operations = lowering.operations
    storage = allocate(operations)
    touched = (value for op in operations for value in (op.out, *op.reads) if value)
    numbers = {value: number for number, value in enumerate(dict.fromkeys(touched))}
    port_clocks = [lowering.port_clock(terminal.node) for terminal in graph.inputs + graph.outputs]
    clocks = _number_clocks(
        port_clocks[: len(graph.inputs)] + [value.clock for value in numbers] + port_clocks
    )
    manifest = describe(graph, lowering, numbers, clocks, record or {}, padding_id)
    if window:
        manifest["stream_obstacle"] = f"it answers from its last {window[0]} steps"
    state_words = padded(lowering.state_words + 1 + len(clocks) * bool(lowering.rates))
    lengths = {"grow": fewest_steps, "stride": window[0] if window else 0}
    places = {op: place for place, op in enumerate(operations)}
    op_records = records("egru_op", (_operation(op, numbers, clocks, places, data) for op in operations))
    # DATA must end with the multiplied matrices, which a host drops once it has packed them.
    for matrix, encoded in zip(weights, stored, strict=True):
        if not matrix.operand:
            encoded.serialize(data.add)
    summary = {
        "input_count": len(graph.inputs),
        "output_count": len(graph.outputs),
        "clock_count": len(clocks) + 1,
        "value_count": len(numbers),
        "matrix_count": len(weights),
        "op_count": len(operations),
        "can_stream": lib.EGRU_AT_RATES if lowering.rates else int(manifest["stream_obstacle"] is None),
        "operand_width": max(map(_operand_room, weights), default=0),
        "state_words": state_words,
        "start_state": _start_state(lowering, state_words, data),
        "sigmoid_table": data.add(sigmoid_table().tobytes()),
    }
    ports = (
        {
            "width": terminal.node.width,
            "clock": clocks[clock],
            "tokens": terminal.port.tokens * (terminal in graph.inputs),
        }
        for terminal, clock in zip(graph.inputs + graph.outputs, port_clocks, strict=True)
    )
    required = {
        "SUMM": records("egru_summary", [summary]),
        "PORT": records("egru_port_record", ports),
        "CLCK": records(
            "egru_clock",
            (_clock(clock, clocks, graph, storage, lowering.rates, lengths) for clock in (None, *clocks)),
        ),
        "VALU": records("egru_value", (_value(value, clocks, storage) for value in numbers)),
        "MATX": records("egru_matrix", _matrices(weights, stored, data)),
        "OPER": op_records,
        "DATA": b"".join(data.offsets),
    }
    texts = {"META": _json(manifest), "RCRD": _json(record), "VOCB": _names(vocab), "CLAS": _names(classes)}
    if window:
        texts["WNDW"] = records("egru_window_record", [{"steps": window[0], "hop": window[1]}])
    if has_hidden_probabilities(graph):
        texts["PROB"] = b"\1"
    return container(required, {tag: text for tag, text in texts.items() if text})


def _operand_room(matrix: Matrix) -> int:
    """A product takes as many of a step's bands at once as fit."""
    if matrix.products_a_step <= 1:
        return matrix.columns * matrix.products_a_step
    bands = min(matrix.products_a_step, lib.EGRU_BLOCK_ROWS, max(_BAND_OPERANDS // padded(matrix.columns), 4))
    return int(min(bands * padded(matrix.columns), lib.EGRU_MAX_COLUMNS))


def _check_time_limits(graph: Graph) -> None:
    """The runtime would refuse such a file as inconsistent, which names no cause."""
    for node in graph.nodes:
        layer, remedy = f"Layer '{node.label}'", "Do that step outside the model."
        match node.clock:
            case InputClock(required=steps) | FixedClock(steps=steps) | ResampledClock(limit=steps):
                check_limit(layer, steps, lib.EGRU_MAX_WIDTH, "steps as its set length", remedy)
        if isinstance(node, g.Window | g.Unpack):
            grow = node.clock.grow if isinstance(node.clock, DerivedClock) else 0
            own = (node.stride, node.dilation, node.lag) if isinstance(node, g.Window) else (node.before,)
            reach = max(*own, abs(grow))
            check_limit(layer, reach, _MOST_WINDOW_STEPS, "steps of stride, dilation or padding", remedy)


def _number_clocks(used: Sequence[Clock | None]) -> dict[Clock, int]:
    numbers: dict[Clock, int] = {PER_SEQUENCE: lib.EGRU_PER_SEQUENCE}

    def add(clock: Clock) -> None:
        if isinstance(clock, DerivedClock):
            add(clock.parent)
        numbers.setdefault(clock, len(numbers) + 1)

    for clock in filter(None, used):
        add(clock)
    if len(numbers) >= lib.EGRU_MAX_CLOCKS:
        raise EdgeGruError(
            f"The model changes its sequence's length more than {lib.EGRU_MAX_CLOCKS - 3} times. "
            "Export its recurrent layers with --only."
        )
    return numbers


def _clock(
    clock: Clock | None,
    clocks: Mapping[Clock, int],
    graph: Graph,
    storage: Storage,
    rates: Rates | None,
    lengths: Fields,
) -> Fields:
    """`lengths` are the fields that bound an input's steps."""
    row_words, slots = storage.sizes.get(clock, (0, int(clock is None)))
    fields = {"row_words": row_words, "slots": slots}
    match clock:
        case InputClock():
            return {
                **fields,
                **lengths,
                "kind": lib.EGRU_CLOCK_INPUT,
                "parent": input_behind(graph, clock),
                "limit": clock.required,
            }
        case ResampledClock():
            rule = {"grow": clock.grow, "stride": clock.stride, "limit": clock.limit}
            rule["kind"] = lib.EGRU_CLOCK_RESAMPLED
            if rates:
                rule |= {"kind": lib.EGRU_CLOCK_STREAMED, "limit": clock.grow - rates.lead(clock)}
            return {**fields, **rule, "parent": clocks[clock.parent]}
        case ExpandedClock():
            rule = {
                "grow": clock.grow,
                "stride": clock.stride,
                "limit": clock.as_input * clocks[root_of(clock) or clock],
            }
            return {**fields, **rule, "kind": lib.EGRU_CLOCK_EXPANDED, "parent": clocks[clock.parent]}
    return {
        **fields,
        "kind": lib.EGRU_CLOCK_FIXED,
        "limit": clock.steps if isinstance(clock, FixedClock) else 1,
    }


def _value(value: Value, clocks: Mapping[Clock, int], storage: Storage) -> Fields:
    region = region_of(value)
    return {
        "region": lib.EGRU_BLOCK if region is None else clocks[region],
        "offset": storage.offsets[value.owner],
        "stride": value.stride,
        "column": value.column,
        "width": value.width,
        "slot": storage.slots[value.owner],
    }


def _matrices(weights: Sequence[Matrix], stored: Sequence[StoredMatrix], data: _Data) -> Iterator[Fields]:
    headrooms: dict[int, int] = {}
    for group in sharing_operands(weights):
        headrooms |= dict.fromkeys(group, headroom([stored[at] for at in group]))
    for at, (matrix, encoded) in enumerate(zip(weights, stored, strict=True)):
        bias, purpose = bias_of(matrix), lib.EGRU_MULTIPLIED if matrix.operand else lib.EGRU_LOOKED_UP
        yield {
            "layout": encoded.layout
            + purpose
            + lib.EGRU_IS_BASIS * (matrix.is_basis and matrix.is_recurrent),
            "rows": matrix.rows,
            "columns": matrix.columns,
            **encoded.serialize(data.add),
            "bias": lib.EGRU_ABSENT if bias.mantissas is None else data.add(bias.mantissas.tobytes()),
            "bias_exponent": bias.exponent,
            "headroom": headrooms[at],
        }


def _operation(
    op: Operation,
    numbers: Mapping[Value, int],
    clocks: Mapping[Clock, int],
    places: Mapping[Operation, int],
    data: _Data,
) -> Fields:
    def word(parameter: Parameter) -> int:
        if isinstance(parameter, list):
            parameter = (
                np.array([numbers[item] if isinstance(item, Value) else item for item in parameter])
                .astype("<u4")
                .tobytes()
            )
        if isinstance(parameter, bytes):
            return data.add(parameter)
        return clocks[parameter] if isinstance(parameter, Clock) else int(parameter)

    named = {name: word(parameter) for name, parameter in op.parameters.items()}
    out, a, b, *_ = (
        numbers[value] if value else lib.EGRU_ABSENT for value in (op.out, *op.reads, None, None)
    )
    return {
        "code": getattr(lib, f"EGRU_OP_{op.code}"),
        "out": out,
        "a": a,
        "b": places[op.history] if op.history else b,
        "as": {op.code.lower(): named} if named else {},
    }


def _start_state(lowering: Lowering, state_words: int, data: _Data) -> int:
    words = np.zeros((1, state_words), "<i4")
    for node, offset in lowering.state_offsets.items():
        start = g.start_state(node)
        if isinstance(start, g.Constant):
            values = np.tile(np.broadcast_to(start.value, node.width), max(delay_of(node), 1))
            write_one(words[:, offset:], values[None].astype(np.float64), node.width, delay_of(node))
    return data.add(words.tobytes()) if words.any() else int(lib.EGRU_ABSENT)


def _json(content: Mapping[str, Any] | None) -> bytes:
    return json.dumps(content, separators=(",", ":")).encode() if content else b""


def _names(names: Sequence[str] | None) -> bytes:
    if any("\0" in name for name in names or ()):
        raise EdgeGruError("A token or class name holds a zero byte, which C cannot. Rename it.")
    return "".join(f"{name}\0" for name in names or ()).encode()
