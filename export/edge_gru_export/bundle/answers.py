"""Inputs for a bundle's test, and the bits that Python gets from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.bundle.interface import PCM_EXPONENT, fed_steps
from edge_gru_export.bundle.text import Fields
from edge_gru_export.writer.container import parameters_of
from edge_gru_kernels._native import ffi, lib
from edge_gru_kernels.calls import Call, edge_of, refusal
from edge_gru_kernels.model import Model
from edge_gru_kernels.ports import BATCH, TIME, Port

_STEPS, _MOST_HOPS = 12, 64
_INPUT_BITS, _OUTPUT_BITS = 24, 30  # float32 holds such an input exactly


class _Rows(NamedTuple):
    """One sequence as (1, time, width): integers times 2^exponent, or floats if that is None."""

    numbers: NDArray[Any]
    exponent: int | None = None


def with_known_answers(model: Model, fields: Fields) -> Fields:
    """`outputs` are a run's, of the inputs' first `whole_steps`. `fed` are a stream's, if it has rates."""
    random, steps = np.random.default_rng(0), _test_steps(model, fields)
    inputs = [_random_input(model, port, steps, random) for port in fields["inputs"]]
    cut = max(fields["max_steps"], model.runtime.fewest_steps(0)) if fields["rates"] else None
    whole = [_Rows(np.ascontiguousarray(rows[:, :cut]), exponent) for rows, exponent in inputs]
    fed = [{**port, "id": f"{port['id']}_fed"} for port in fields["outputs"]]
    return {
        **fields,
        "inputs": [
            _known(port, _as_floats(model.inputs[port["index"]], x), x, x.numbers)
            for port, x in zip(fields["inputs"], inputs, strict=True)
        ],
        "whole_steps": [whole[count["first"]].numbers.shape[1] for count in fields["counts"]],
        "outputs": _answers(model, fields["outputs"], whole, is_fed=False),
        "fed": _answers(model, fed, inputs, is_fed=True) if fields["rates"] else [],
    }


def _test_steps(model: Model, fields: Fields) -> int:
    fewest = model.runtime.fewest_steps(0)
    if model.window:  # past the window's end, unless that would take many answers
        return max(min(model.window + model.hop, _MOST_HOPS * model.hop), fewest)
    if fields["rates"]:
        return int(max(fields["first_answer"] + model.latency + max(3 * model.hop, _STEPS) + 1, fewest))
    steps: int = min(max(_STEPS, fewest), fields["max_steps"])
    # Strides and crops may need a longer input to give any output.
    while steps < fields["max_steps"] and not all(
        model.runtime.output_steps(index, steps) for index in range(len(model.outputs))
    ):
        steps = min(2 * steps, fields["max_steps"])
    return steps


def _random_input(model: Model, port: Fields, steps: int, random: np.random.Generator) -> _Rows:
    required = 0 if model.window else model.runtime.required_steps(port["index"])
    shape = 1, (required or steps) if port["is_sequence"] else 1, port["width"]
    if port["tokens"]:
        return _Rows(random.integers(0, port["tokens"], shape, np.int32), 0)
    offsets, scales = _input_range(model, port["index"])
    values = offsets + random.uniform(-1, 1, shape) / scales
    if port["is_audio"]:
        return _Rows(_as_pcm(np.ldexp(values, -PCM_EXPONENT)), PCM_EXPONENT)
    exponent = _exponent(values, _INPUT_BITS)
    return _Rows(np.ldexp(values, -exponent).astype(np.int32), exponent)


def _input_range(model: Model, index: int) -> tuple[NDArray[Any], ...]:
    """The offsets and scales that bring an input near to unit range."""
    handle, width = model.runtime.handle, model.inputs[index].width
    for op in handle.ops[0 : handle.summary.op_count]:
        if op.code == lib.EGRU_OP_INPUT and (given := parameters_of(op))["port"] == index:
            tables = given["offsets_at"], given["scales_at"]
            return tuple(np.frombuffer(ffi.buffer(handle.data + at, 4 * width), "<f4") for at in tables)
    return np.zeros(width), np.ones(width)


def _answers(model: Model, ports: Sequence[Fields], inputs: list[_Rows], *, is_fed: bool) -> list[Fields]:
    def outputs(exponents: Sequence[int | None]) -> list[_Rows]:
        return _slide(model, inputs[0], exponents) if model.window else _run(model, inputs, exponents, is_fed)

    floats = [rows for rows, _ in outputs([None] * len(ports))]
    fixed = outputs([_exponent(rows, _OUTPUT_BITS) for rows in floats])
    return [
        _known(port, rows, integers, _as_pcm(pcm.numbers))
        for port, rows, integers, pcm in zip(
            ports, floats, fixed, outputs([PCM_EXPONENT] * len(ports)), strict=True
        )
    ]


def _known(port: Fields, floats: NDArray[Any], fixed: _Rows, samples: NDArray[Any]) -> Fields:
    return {
        **port,
        "steps": floats.shape[1],
        "room": max(floats.size, 1),
        "numbers": floats.size,
        "exponent": fixed.exponent,
        "float_bytes": floats.tobytes() or bytes(4),
        "integers": fixed.numbers.ravel().tolist() or [0],
        "samples": samples.ravel().tolist() or [0],
    }


def _as_pcm(numbers: NDArray[Any]) -> NDArray[np.int32]:
    return numbers.clip(-(2**15), 2**15 - 1).astype(np.int32)


def _exponent(values: NDArray[Any], bits: int) -> int:
    return int(np.frexp(np.abs(values[np.isfinite(values)]).max(initial=0))[1]) - bits


def _as_floats(port: Port, x: _Rows) -> NDArray[Any]:
    return x.numbers if port.tokens else np.ldexp(x.numbers.astype(np.float32), x.exponent or 0)


def _slide(model: Model, x: _Rows, exponents: Sequence[int | None]) -> list[_Rows]:
    """A window holds its answers as floats, and rounds those."""
    (port,) = model.inputs
    found = model.stream().feed(port.from_rows(_as_floats(port, x), batched=False))
    answers = [y.reshape(1, 1, -1) for y in (found if isinstance(found, tuple) else [found])]
    return [
        _Rows(y if exponent is None else _rounded(y, exponent), exponent)
        for y, exponent in zip(answers, exponents, strict=True)
    ]


def _rounded(y: NDArray[Any], exponent: int) -> NDArray[np.int32]:
    sizes = np.floor(np.ldexp(np.abs(y, dtype=float), -exponent) + 0.5).clip(max=2**31 - 1)
    integers: NDArray[np.int32] = (np.sign(y) * sizes).astype(np.int32)
    return integers


def _run(model: Model, inputs: list[_Rows], exponents: Sequence[int | None], is_fed: bool) -> list[_Rows]:
    """A whole sequence, or the first feed of a stream."""
    runtime, outputs = model.runtime, []
    for index, (port, exponent) in enumerate(zip(model.outputs, exponents, strict=True)):
        given = inputs[runtime.manifest["outputs"][index]["follows"]].numbers.shape[1]
        steps = fed_steps(model, index, given) if is_fed else runtime.output_steps(index, given)
        outputs.append(
            _Rows(np.zeros((1, steps, port.width), np.float32 if exponent is None else np.int32), exponent)
        )
    arrays = [rows for rows, _ in inputs + outputs]
    edges = [edge_of(Port("", (BATCH, TIME, rows.shape[2])), 1, rows.shape[1], True) for rows in arrays]
    call, state = Call(runtime, edges, 0, 1), runtime.states(1).words
    call.settle(state if is_fed else None)
    call.point(arrays)
    for buffer, (_, exponent) in zip(call.buffers, inputs + outputs, strict=True):
        buffer.number, buffer.exponent = lib.EGRU_FLOAT if exponent is None else lib.EGRU_FIXED, exponent or 0
    if status := (lib.egru_feed if is_fed else lib.egru_run)(call.c):
        raise refusal(runtime, status, arrays[0].shape[1])
    return outputs
