"""Inputs for a bundle's test, and the bits that Python gets from them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.bundle.text import Fields
from edge_gru_export.writer.container import parameters_of
from edge_gru_kernels._native import ffi, lib
from edge_gru_kernels.calls import Call, edge_of, refusal
from edge_gru_kernels.model import Model
from edge_gru_kernels.ports import BATCH, TIME, Port

_STEPS, _MOST_HOPS = 12, 64
_INPUT_BITS, _OUTPUT_BITS = 24, 30  # float32 holds such an input exactly


def with_known_answers(model: Model, fields: Fields) -> Fields:
    max_steps = fields["max_steps"]
    random = np.random.default_rng(0)
    steps = min(_STEPS, max_steps)
    # Strides and crops may need a longer input to give any output.
    while steps < max_steps and not all(
        model.runtime.output_steps(i, steps) for i in range(len(model.outputs))
    ):
        steps = min(2 * steps, max_steps)
    if model.window:  # past the window's end, unless that would take many answers
        steps = min(model.window + model.hop, _MOST_HOPS * model.hop)
    floats, inputs = [], []
    for index, port in enumerate(model.inputs):
        required = 0 if model.window else model.runtime.required_steps(index)
        shape = 1, (required or steps) if port.is_sequence else 1, port.width
        if port.tokens:
            integers, exponent = random.integers(0, port.tokens, shape, np.int32), 0
        else:
            offsets, scales = _input_range(model, index)
            values = offsets + random.uniform(-1, 1, shape) / scales
            exponent = _exponent(values, _INPUT_BITS)
            integers = np.ldexp(values, -exponent).astype(np.int32)
        floats.append(integers if port.tokens else np.ldexp(integers.astype(np.float32), exponent))
        inputs.append((integers, exponent))
    expected = _slid(model, floats[0]) if model.window else model.run_rows(floats)
    outputs = [(np.zeros(rows.shape, np.int32), _exponent(rows, _OUTPUT_BITS)) for rows in expected]
    if model.window:  # which holds its answers as floats
        for (integers, exponent), rows in zip(outputs, expected, strict=True):
            integers[...] = np.sign(rows) * np.floor(np.ldexp(np.abs(rows, dtype=float), -exponent) + 0.5)
    else:
        _run_fixed(model, inputs + outputs)
    ports = [
        {
            **port,
            "steps": rows.shape[1],
            "room": max(rows.size, 1),
            "numbers": rows.size,
            "exponent": exponent,
            "float_bytes": rows.tobytes() or bytes(4),
            "integers": integers.ravel().tolist() or [0],
        }
        for port, rows, (integers, exponent) in zip(
            fields["inputs"] + fields["outputs"], floats + expected, inputs + outputs, strict=True
        )
    ]
    return {**fields, "ports": ports, "inputs": ports[: len(inputs)], "outputs": ports[len(inputs) :]}


def _slid(model: Model, rows: NDArray[Any]) -> list[NDArray[np.float32]]:
    found = model.stream().feed(model.inputs[0].from_rows(rows, batched=False))
    return [y.reshape(1, 1, -1) for y in (found if isinstance(found, tuple) else [found])]


def _exponent(values: NDArray[Any], bits: int) -> int:
    return int(np.frexp(np.abs(values[np.isfinite(values)]).max(initial=0))[1]) - bits


def _input_range(model: Model, index: int) -> tuple[NDArray[Any], ...]:
    """The offsets and scales that bring an input near to unit range."""
    handle, width = model.runtime.handle, model.inputs[index].width
    for op in handle.ops[0 : handle.summary.op_count]:
        if op.code == lib.EGRU_OP_INPUT and (given := parameters_of(op))["port"] == index:
            tables = given["offsets_at"], given["scales_at"]
            return tuple(np.frombuffer(ffi.buffer(handle.data + at, 4 * width), "<f4") for at in tables)
    return np.zeros(width), np.ones(width)


def _run_fixed(model: Model, ports: list[tuple[NDArray[np.int32], int]]) -> None:
    """Fills the outputs, which follow the inputs, through the runtime's integer entry."""
    arrays = [integers for integers, _ in ports]
    edges = [edge_of(Port("", (BATCH, TIME, rows.shape[2])), 1, rows.shape[1], True) for rows in arrays]
    call = Call(model.runtime, edges, 0, 1)
    call.settle(None)
    call.point(arrays)
    for buffer, (_, exponent) in zip(call.buffers, ports, strict=True):
        buffer.number, buffer.exponent = lib.EGRU_FIXED, exponent
    if status := lib.egru_run(call.c):
        raise refusal(model.runtime, status, arrays[0].shape[1])
