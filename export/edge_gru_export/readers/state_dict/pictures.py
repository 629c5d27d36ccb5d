"""The first steps of a chain that takes a spectrum as a picture: (batch, channels, time, bands)."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from edge_gru_export import limits
from edge_gru_export import tracing as s
from edge_gru_export.graph.graph import Terminal
from edge_gru_export.graph.nodes import Input, Node
from edge_gru_export.readers.state_dict.parts import IS_2D, Part
from edge_gru_export.steps import operations
from edge_gru_export.steps.language import Step
from edge_gru_export.steps.vocabulary import FUNCTIONS, PICTURE_OPERATIONS
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import BATCH, TIME

_KINDS = ("conv2d", "batch_norm", "prelu", *FUNCTIONS, *PICTURE_OPERATIONS)
_RUN_BATCH, _RUN_STEPS = 999_983, 2**40  # no size of the model's own


def as_step(part: Part) -> Step:
    """A state dict's 2-D convolution is never guessed at, but --layers may say how it runs."""
    return replace(part.step(), kind="conv2d") if part.problem == IS_2D else part.step()


def picture_steps(steps: Sequence[Step]) -> list[Step]:
    """Those at the start that work on the picture. Empty for a chain without a 2-D convolution."""
    front = list(itertools.takewhile(lambda step: step.kind in _KINDS, steps))
    while front and front[-1].kind not in ("conv2d", "batch_norm", "prelu", *PICTURE_OPERATIONS):
        front.pop()
    front *= any(step.kind == "conv2d" for step in front)
    for step in steps[len(front) :]:
        if step.kind in ("conv2d", *PICTURE_OPERATIONS):
            raise EdgeGruError(
                f"'{step.label}' works on a picture, which a chain only has at its start, with a 2-D "
                "convolution. Move it there, or give the class with --model."
            )
    return front


def build(steps: Sequence[Step], part_of: Callable[[Step], Part], given: Terminal) -> tuple[Terminal, Node]:
    """The input, and each step's features: channel after channel, unless a step is `channels_last`."""
    start, bands = given.node, next(step for step in steps if step.kind == "conv2d").count("bands")
    assert isinstance(start, Input)
    run = s.Run(_RUN_BATCH, {start.time: _RUN_STEPS}, budget=s.Budget(limits.MAX_WEIGHTS))
    x = run.tensor(start, (BATCH, start.width // bands, TIME, bands))
    given = given if start.width == bands else replace(given, axes=x.axes)
    for step in steps:
        with s.blame(step.label):
            x = _apply(step, part_of(step), x, start)
        limits.check_limit(f"Layer '{step.label}'", x.node.width, limits.MAX_WIDTH, "features")
    return given, (x.move(1, -1) if any(step.kind == "channels_last" for step in steps) else x).vector()


def _apply(step: Step, part: Part, x: s.Symbolic, start: Input) -> s.Symbolic:
    values, name = {role: tensor.floats for role, tensor in part.tensors.items()}, step.label
    weight, bias = values.get("weight"), values.get("bias")
    if step.kind in ("batch_norm", "prelu") and part.inputs not in (None, x.shape[1]):
        raise EdgeGruError(
            f"Layer '{name}' takes {part.inputs} channels but gets {x.shape[1]}. "
            "Check the order of the layers."
        )
    match step.kind:
        case "conv2d":
            return _convolve(step, x, values["weight"], bias)
        case "batch_norm":
            return s.batch_norm(
                x, values["running_mean"], values["running_var"], weight, bias, step.number("eps"), name
            )
        case "prelu":
            return s.prelu(x, values["weight"].reshape(-1, 1, 1), name)
        case "max_pool2d" | "avg_pool2d":
            kernel, stride, padding = (
                _pair(step, "kernel_size"),
                _pair(step, "stride", 0),
                _pair(step, "padding", 0),
            )
            if any(2 * margin > size for margin, size in zip(padding, kernel, strict=True)):
                raise step.bad("padding", "half of kernel_size at most")
            return s.pool(
                x,
                "max" if step.kind == "max_pool2d" else "mean",
                kernel,
                stride if all(stride) else kernel,
                1,
                padding,
                name=name,
            )
        case "channels_last":
            return x
    return s.pointwise(x, lambda node: operations.apply(step, node, start))


def _convolve(step: Step, x: s.Symbolic, weight: s.Operand, bias: s.Operand | None) -> s.Symbolic:
    dilation, padding = _pair(step, "dilation"), step.setting("padding")
    if weight.shape[1] * step.count("groups") != x.shape[1]:
        raise EdgeGruError(
            f"Layer '{step.label}' takes {weight.shape[1] * step.count('groups')} channels but gets "
            f"{x.shape[1]}. Check the order of the layers, or give {step.label}(groups=...)."
        )
    margins: str | list[int]
    if not isinstance(padding, str):
        margins = _pair(step, "padding", 0)
    elif (margins := step.choice("padding", ("same", "valid"))) == "same" and max(_pair(step, "stride")) > 1:
        raise step.bad("padding", "numbers, as PyTorch needs beside a stride")
    if step.flag("causal"):
        if isinstance(margins, str) or margins[0]:
            raise step.bad("padding", "[0, BANDS] beside causal=True")
        margins = [(weight.shape[2] - 1) * dilation[0], margins[1], 0, margins[1]]
    return s.convolve(x, weight, bias, _pair(step, "stride"), dilation, margins, step.label)


def _pair(step: Step, name: str, least: int = 1) -> list[int]:
    """A setting for time and for bands."""
    numbers = step.numbers(name)
    if len(numbers) > 2:
        raise step.bad(name, "a number, or one for time and one for bands")
    return [replace(step, given={name: f"{each:g}"}).count(name, least) for each in np.resize(numbers, 2)]
