"""A model's C interface: its calls' parameters, and the sizes of its static buffers."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from edge_gru_export.bundle.targets import Target
from edge_gru_export.bundle.text import Fields
from edge_gru_export.sample_form import MOST_GAIN
from edge_gru_kernels._native import ffi, lib
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.generation import generation_obstacle
from edge_gru_kernels.model import Model
from edge_gru_kernels.ports import Port
from edge_gru_kernels.vocabulary import Vocabulary

PCM_EXPONENT = -15
_USUAL_MAX_STEPS = 128
_MOST_CHANNELS = 2  # of audio
_HEARD_STEPS = 4096
_LONG = 2**20  # steps, by which any stream is under way
_MOST_BYTES = 2**30  # of scratch, which a static array must hold


@dataclass(frozen=True)
class Buffers:
    """Bytes."""

    state: int
    scratch: int
    lean_scratch: int
    packed: int


def longest_call(model: Model, asked: int | None) -> int:
    """The steps that scratch is sized for. A stream's is large enough for any number."""
    if asked is not None and not 1 <= asked <= lib.EGRU_MAX_STEPS:
        raise EdgeGruError(f"--max-steps is {asked}. Give from 1 to {lib.EGRU_MAX_STEPS:,}.")
    if model.window:
        return model.window
    if model.keeps_pace:
        return int(lib.EGRU_BLOCK_ROWS)
    sequences = [index for index, port in enumerate(model.inputs) if port.is_sequence]
    required = [model.runtime.required_steps(index) for index in sequences]
    if asked is not None and asked < max(required, default=0):
        raise EdgeGruError(f"The model takes exactly {max(required)} steps. Leave out --max-steps.")
    frames = _USUAL_MAX_STEPS * model.runtime.manifest.get("frame_hop", 1)
    usual = (
        max(_USUAL_MAX_STEPS, model.hop) if has_rates(model) else max(frames, model.runtime.fewest_steps(0))
    )
    return max([1, *(steps or asked or usual for steps in required)])


def has_rates(model: Model) -> bool:
    """Whether it streams, but not step for step."""
    return not (model.keeps_pace or model.stream_obstacle)


def fed_steps(model: Model, output: int, steps: int) -> int:
    """How many a new stream gives for `steps`."""
    ready = ffi.new("uint32_t *")
    lib.egru_ready_steps(model.runtime.handle, ffi.NULL, output, steps, ready)
    return int(ready[0])


def first_answer(model: Model) -> int:
    """The steps after which every operation of a stream is at work."""
    clocks = range(model.runtime.handle.summary.clock_count)
    if not has_rates(model):
        return 0
    ticking = [clock for clock in clocks if model.runtime.clock_steps(clock, _LONG)]
    return model.latency + bisect_left(
        range(_LONG),
        True,
        key=lambda steps: all(model.runtime.clock_steps(clock, steps) for clock in ticking),
    )


def require_room_for_windows(model: Model, steps: int) -> None:
    """A convolution that is longer than the longest call would never give a step, unless it is fed."""
    runtime = model.runtime
    for clock in range(0 if has_rates(model) else runtime.handle.summary.clock_count):
        is_idle = runtime.clock_steps(clock, lib.EGRU_MAX_STEPS) and not runtime.clock_steps(clock, steps)
        if is_idle or steps < runtime.fewest_steps(0):
            raise EdgeGruError(
                f"An input of {steps:,} steps is too short for the model's convolutions or pooling. "
                "Give a larger --max-steps."
            )


def buffers_of(model: Model, steps: int) -> Buffers:
    runtime = model.runtime
    scratch, lean = ffi.new("size_t *"), ffi.new("size_t *")
    if lib.egru_scratch_size(runtime.handle, 1, steps, scratch) or scratch[0] > _MOST_BYTES:
        raise EdgeGruError(f"{steps:,} steps need more than 1 GiB of scratch. Give a smaller --max-steps.")
    lib.egru_lean_scratch_size(runtime.handle, steps, lean)
    return Buffers(runtime.state_size(1) + runtime.window_size(), scratch[0], lean[0], _packed_bound(model))


def _packed_bound(model: Model) -> int:
    """No backend's copy of the weights is larger."""
    handle = model.runtime.handle
    size = 4 * _round_up(handle.summary.matrix_count, lib.EGRU_ROW_WORDS)
    for matrix in handle.matrices[0 : handle.summary.matrix_count]:
        if matrix.layout % 2 == lib.EGRU_MULTIPLIED:
            residual = _round_up(matrix.residual_rows, 64) + 128 if matrix.residual_rows else 0
            widening = 4 * (matrix.layout % lib.EGRU_TAKES_BYTES >= 2 * lib.EGRU_TWO_BITS)
            size += (_round_up(matrix.rows, 64) + residual + widening) * (_round_up(matrix.columns, 16) + 16)
    return size


def _round_up(count: int, multiple: int) -> int:
    return count + -count % multiple


def describe(model: Model, name: str, steps: int) -> Fields:
    """What the templates know of a model. An `id` is the name of a C parameter."""
    runtime = model.runtime
    inputs = _ports(model.inputs, "x", f"{name.upper()}_INPUT")
    outputs = _ports(model.outputs, "y", f"{name.upper()}_OUTPUT")
    # Inputs that advance together share one count of steps, which is named after the first of them.
    clocks = {at: runtime.handle.ports[at].clock for at, port in enumerate(model.inputs) if port.is_sequence}
    counts: dict[int, dict[str, Any]] = {}
    for index, clock in clocks.items():
        count = "steps" if len(set(clocks.values())) == 1 else f"{inputs[index]['id']}_steps"
        counts.setdefault(clock, {"id": count, "required": runtime.required_steps(index), "first": index})
        inputs[index]["count"] = counts[clock]["id"]
    for index, fields in enumerate(outputs):
        fields["follows"] = runtime.manifest["outputs"][index]["follows"]
        fields["most_steps"] = runtime.output_steps(index, steps)
        fields["per_hop"] = fed_steps(model, index, _LONG + model.hop) - fed_steps(model, index, _LONG)
    _mark_audio(model, inputs, outputs)
    for port in inputs + outputs:
        port["forms"] = _forms(port)
    return {
        "name": name,
        "NAME": name.upper(),
        "inputs": inputs,
        "outputs": outputs,
        "counts": list(counts.values()),
        "grus": [
            {"start": start, "width": entry["width"]}
            for entry in runtime.manifest["states"]
            for start in entry["offsets"]
            if not entry["delay"]
        ],
        "streams": model.keeps_pace,
        "gives_steps": any(port.is_sequence for port in model.outputs),
        "own_operations": lib.egru_operations(runtime.handle),
        "rates": has_rates(model),
        "latency": model.latency,
        "first_answer": first_answer(model),
        "sample_rate": model.record.get("sample_rate"),
        "has_frames": "frames" in runtime.manifest["operations"],
        "forms": ["", "_fixed", *["_pcm"] * any(port["is_audio"] for port in inputs + outputs)],
        "max_steps": steps,
        "classes": len(model.classes or ()),
        "vocab": len(model.vocab or ()),
        "separator": Vocabulary(model.vocab or ()).separator,
        "generates": generation_obstacle(model) is None,
        "window": runtime.window,
        "hop": model.hop,
        "window_bytes": runtime.window_size(),
        **asdict(buffers_of(model, steps)),
    }


def _ports(ports: Sequence[Port], letter: str, macro: str) -> list[dict[str, Any]]:
    return [
        {
            "id": letter + str(index) * (len(ports) > 1),
            "index": index,
            "macro": macro + str(index) * (len(ports) > 1),
            "name": port.name,
            "type": "int32_t" if port.tokens else "float",
            "width": port.width,
            "tokens": port.tokens,
            "is_sequence": port.is_sequence,
            "count": 1,
        }
        for index, port in enumerate(ports)
    ]


def _mark_audio(model: Model, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
    """Audio is what the `_pcm` calls take or give as 16-bit samples."""
    hears = model.record.get("samples") == "pcm"
    for port in inputs:
        port["is_audio"] = hears and not port["index"]
    is_large = model.record.get("takes_large")
    makes_samples = hears or (not is_large and "unpack" in model.runtime.manifest["operations"])
    for port in outputs:
        steps = model.runtime.output_steps(port["index"], _LONG)
        is_sound = makes_samples and port["width"] <= _MOST_CHANNELS and steps > 0.75 * _LONG
        port["is_audio"] = is_sound and not (hears and _is_in_another_unit(model, port["index"]))


def _is_in_another_unit(model: Model, output: int) -> bool:
    """As after multiply(32768) with no division. It would saturate as PCM."""
    runtime, random = model.runtime, np.random.default_rng(0)
    steps = runtime.required_steps(0) or max(runtime.fewest_steps(0), _HEARD_STEPS)
    inputs = [
        random.uniform(-1, 1, (1, steps if port.is_sequence else 1, port.width)).astype(
            int if port.tokens else float
        )
        for port in model.inputs
    ]
    return bool(abs(model.run_rows(inputs)[output]).max(initial=0) > MOST_GAIN)


def _forms(port: Fields) -> dict[str, Fields]:
    """How a port's numbers are given to the calls with each suffix. `array` names them in the test."""
    floats = {"type": port["type"], "number": "EGRU_FLOAT", "exponent": 0, "array": "floats"}
    exponent = 0 if port["tokens"] else f"{port['id']}_exponent"
    fixed = {"type": "int32_t", "number": "EGRU_FIXED", "exponent": exponent, "array": "integers"}
    pcm = {"type": "int16_t", "number": "EGRU_SHORT", "exponent": PCM_EXPONENT, "array": "samples"}
    return {"": floats, "_fixed": fixed, "_pcm": pcm if port["is_audio"] else floats}


def context_bytes(model: Model, need: Buffers, cpu: Target) -> int:
    """The size of the model's context struct, as the target's compiler lays it out."""
    pointer, ports = cpu.pointer_bytes, len(model.inputs) + len(model.outputs)
    size = need.state + sum(_struct_bytes(f"egru_{part}", pointer) for part in ("model", "call", "prepared"))
    size += ports * _struct_bytes("egru_buffer", pointer)
    if cpu.is_microcontroller:
        return size + need.lean_scratch
    return size + need.scratch + pointer + need.packed + 2 * int(lib.EGRU_BEST_ALIGNMENT)


def _struct_bytes(struct: str, pointer: int) -> int:
    size = 0
    for _, field in ffi.typeof(struct).fields:
        if field.type.kind == "pointer" or field.type.cname == "size_t":
            size = _round_up(size, pointer) + pointer
        else:
            size += ffi.sizeof(field.type)
    return _round_up(size, pointer)
