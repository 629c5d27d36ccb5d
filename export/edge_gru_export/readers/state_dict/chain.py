"""Builds the graph for a list of steps."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, get_args

import numpy as np

from edge_gru_export import limits
from edge_gru_export.graph import cells, layers
from edge_gru_export.graph.clocks import PER_SEQUENCE, InputClock
from edge_gru_export.graph.nodes import (
    Array,
    Embedding,
    Graph,
    Input,
    Node,
    Padding,
    Reduce,
    ReduceKind,
    Softmax,
    Terminal,
    Window,
)
from edge_gru_export.readers.state_dict import keys
from edge_gru_export.readers.state_dict.parts import Part, as_kind
from edge_gru_export.readers.state_dict.steps import JOINED, Step, as_text
from edge_gru_export.readers.state_dict.vocabulary import ARITHMETIC, POOLS, READOUTS, RECURRENT, SOFTMAXES
from edge_gru_export.readers.untrusted_files.damage import diverged
from edge_gru_export.readers.untrusted_files.tensors import require_floats
from edge_gru_export.source import Layout
from edge_gru_export.tracing.maths import with_constant
from edge_gru_export.tracing.recurrence import Recurrence
from edge_gru_export.tracing.refusals import blame, refusal
from edge_gru_export.tracing.tensor import Run, Symbolic
from edge_gru_export.tracing.windows import margins, pool
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import BATCH, TIME, Axes

_ANY_LENGTH = 2**40  # stands for the input's length where that is free: longer than any pool
_TENSOR_SETTINGS = ("by", "start", "start_cell")


class Builder:
    """Graphs whose steps begin alike share those nodes, so that evaluating many costs little."""

    def __init__(self, parts: Iterable[Part]) -> None:
        self.parts = {part.name: part for part in parts}
        self._inputs: dict[tuple[int, int, int], Input] = {}
        self._built: dict[tuple[Node, str], Node] = {}

    def text(self, steps: Sequence[Step]) -> str:
        return as_text(steps, self.parts)

    def used(self, steps: Sequence[Step]) -> list[Part]:
        """The parts with tensors that the steps read."""
        named = [
            self._tensor_part(step, name)
            for step in steps
            for name in _TENSOR_SETTINGS
            if isinstance(step.given.get(name), str)
        ]
        return list(
            {part.name: part for part in (*(step.part for step in steps), *named) if part.tensors}.values()
        )

    def graph(self, steps: Sequence[Step], layout: Layout) -> Graph:
        steps = [step for step in steps if step.kind != "unused"]
        check_parts(self.used(steps))
        x: Node = self._input(steps)
        shape: Axes = () if isinstance(x, Input) and x.tokens else (x.width,)
        given = Terminal("x", x, _axes(x, shape, steps[0], layout))
        recurrent = None
        for place, step in enumerate(steps):
            if step.kind == "channels_first" and place in (0, len(steps) - 1):
                continue
            key = (x, self.text([step]))
            if key not in self._built:
                with blame(step.label):
                    self._built[key] = self._apply(step, x, recurrent, given.node)
                limits.check_limit(
                    f"Layer '{step.label}'", self._built[key].width, limits.MAX_WIDTH, "features"
                )
            x = self._built[key]
            if step.kind in RECURRENT or step.kind in ("linear", "conv", "sum_directions"):
                recurrent = step.part if step.kind in RECURRENT else None
        return Graph((given,), (Terminal("y", x, _axes(x, (x.width,), steps[-1], layout)),))

    def _input(self, steps: Sequence[Step]) -> Input:
        first = next(step.part for step in steps if step.part.outputs)
        tokens = first.tensors["weight"].shape[0] if first.kind == "embedding" else 0
        columns = first.inputs or 1
        if first.kind == "conv":
            groups = next(step for step in steps if step.part is first).count("groups")
            columns = first.tensors["weight"].shape[1] * groups
        required = max((step.count("steps", 0) for step in steps if step.kind == "flatten"), default=0)
        made = Input((), columns, InputClock(required=required), tokens, name="x")
        return self._inputs.setdefault((columns, tokens, required), made)

    def _apply(self, step: Step, x: Node, recurrent: Part | None, given: Node) -> Node:
        kind, name = step.kind, step.label
        if kind == "embedding" and isinstance(x, Input):
            return Embedding((x,), step.part.tensors["weight"].floats, name=name)
        if isinstance(x, Input) and x.tokens:
            raise EdgeGruError(f"'{name}' comes before the embedding, which takes token ids. Put it after.")
        if kind in RECURRENT:
            return self._recurrent(step, x)
        if step.part.kind == "tensor":
            raise EdgeGruError(
                f"'{name}' is a lone tensor. Say what it is, as in subtract({name}), gru(start={name}) "
                f"or {name}(kind=rms_norm)."
            )
        if kind in ARITHMETIC:
            return self._arithmetic(step, x)
        if kind in (*READOUTS, JOINED):
            wanted = str(step.given["readouts"]).split("+") if kind == JOINED else [kind]
            return layers.concat([_readout(each, x, recurrent) for each in wanted])
        if kind == "sum_directions":
            if not (recurrent and recurrent.is_bidirectional):
                raise EdgeGruError("sum_directions has no bidirectional layer just before it. Leave it out.")
            forward, backward = layers.split(x, 2)
            return layers.combine("add", forward, backward, name)
        if kind in (*POOLS, "flatten"):
            assert isinstance(given.clock, InputClock)
            return _over_steps(step, x, given.clock)
        return _layer(step, x)

    def _recurrent(self, step: Step, x: Node) -> Node:
        part = step.part
        if x.width != part.inputs:
            raise EdgeGruError(
                f"Layer '{part.name}' takes {part.inputs} features but gets {x.width}. "
                "Check the order of the layers."
            )
        kinds: tuple[Literal["gru", "lstm", "rnn"], ...] = ("gru", "lstm", "rnn")
        recurrence = Recurrence(kinds[kinds.index(part.kind)])
        if part.kind == "rnn":
            nonlinearity = step.choice("nonlinearity", ("tanh", "relu"))
            recurrence = replace(recurrence, candidate=partial(layers.activation, kind=nonlinearity))
        starts = zip(self._starts(step, "start"), self._starts(step, "start_cell"), strict=True)
        for level in part.suffixes:
            x = layers.concat([recurrence.scan(x, _cell(part, suffix), next(starts))[0] for suffix in level])
        return x

    def _starts(self, step: Step, setting: str) -> list[Node | None]:
        """One for each depth and direction, in the order of PyTorch's h_0."""
        count = sum(map(len, step.part.suffixes))
        if setting not in step.given:
            return [None] * count
        values = self._tensor(step, setting)
        if values.size not in start_sizes(step.part):
            raise step.bad(setting, "a tensor that holds one state for each depth and direction")
        rows = values.reshape(-1, min(start_sizes(step.part)))
        return [layers.constant(rows[index % len(rows)]) for index in range(count)]

    def _arithmetic(self, step: Step, x: Node) -> Node:
        named = isinstance(step.setting("by"), str)
        values = self._tensor(step, "by") if named else np.array([step.number("by")])
        if values.size != max(values.shape, default=1):
            raise step.bad("by", "a number, or a tensor with one value for each feature")
        return with_constant(step.kind, x, values, self.text([step])) or x

    def _tensor(self, step: Step, setting: str) -> Array:
        (tensor,) = self._tensor_part(step, setting).tensors.values()
        return tensor.floats

    def _tensor_part(self, step: Step, setting: str) -> Part:
        lone = [name for name, part in self.parts.items() if len(part.tensors) == 1]
        found = keys.matching(str(step.setting(setting)), lone)
        if len(found) != 1:
            raise step.bad(
                setting, f"the name of one of the file's lone tensors ({keys.listed(lone) or 'it has none'})"
            )
        return self.parts[found[0]]


def start_sizes(part: Part) -> tuple[int, int]:
    """The sizes of a learned start state: one for all depths and directions, or one each."""
    hidden = (part.outputs or 0) // len(part.suffixes[0])
    return hidden, hidden * sum(map(len, part.suffixes))


def check_parts(parts: Sequence[Part]) -> None:
    """Refuses what is too large, before any values are read, and what is unsupported or not finite floats."""
    limits.check_weights("The model", sum(part.size for part in parts))
    limits.check_limit(
        "The model", sum(len(part.suffixes) or 1 for part in parts), limits.MAX_LAYERS, "layers"
    )
    for part in parts:
        if part.kind == "unsupported":
            raise refusal(part.name, part.problem)
        for role, tensor in part.tensors.items():
            require_floats(keys.joined(part.name, role), tensor)
            if part.kind != "tensor" and not tensor.is_finite:
                raise diverged(f"Layer '{part.name}'")


def _axes(node: Node, features: Axes, beside: Step, layout: Layout) -> Axes:
    if node.clock == PER_SEQUENCE:
        return (BATCH, *features)
    if beside.kind == "channels_first":
        return (BATCH, *features, TIME)
    return (BATCH, TIME, *features) if layout == "batch-first" else (TIME, BATCH, *features)


def _cell(part: Part, suffix: str) -> cells.Cell:
    def values(role: str) -> Array:
        return part.tensors[role + suffix].floats

    biases = [values(role) for role in ("bias_ih", "bias_hh") if role + suffix in part.tensors]
    input_bias, recurrent_bias = biases or (None, None)
    reverse = suffix.endswith("_reverse")
    name = part.name + (suffix.replace("_", ".") if len(part.suffixes) > 1 else ".reverse" * reverse)
    return cells.Cell(name, values("weight_ih"), values("weight_hh"), input_bias, recurrent_bias, reverse)


def _readout(kind: str, x: Node, recurrent: Part | None) -> Node:
    if kind == "mean":
        return layers.mean_over_time(x, kind)
    if kind != "h_n":
        reductions: tuple[ReduceKind, ...] = get_args(ReduceKind)
        return Reduce((x,), reductions[reductions.index(kind)], name=kind)
    if recurrent is None:
        raise EdgeGruError("h_n has no recurrent layer just before it. Move it there, or use last.")
    halves = layers.split(x, len(recurrent.suffixes[0]))
    return layers.concat([cells.final_state(half, bool(place), kind) for place, half in enumerate(halves)])


def _over_steps(step: Step, x: Node, clock: InputClock) -> Node:
    if x.clock == PER_SEQUENCE:
        if step.kind == "flatten":
            return x
        raise EdgeGruError(
            f"'{step.label}' needs a sequence but gets one vector. Check the order of the layers."
        )
    sequence: Symbolic = Run(2, {clock: clock.required or _ANY_LENGTH}).tensor(x, (BATCH, TIME, x.width))
    if step.kind == "flatten":
        if not clock.required or sequence.steps < 1:
            raise step.bad("steps", "the length of the input")
        limits.check_limit(f"Layer '{step.label}'", sequence.steps * x.width, limits.MAX_WIDTH, "features")
        return sequence.time_as_features().vector()
    kernel, padding, is_max = step.count("kernel_size"), step.count("padding", 0), step.kind == "max_pool"
    limits.check_limit(f"Layer '{step.label}'", kernel, limits.MAX_LAYERS, "steps in its window")
    if 2 * padding > kernel:
        raise step.bad("padding", "half of kernel_size at most")
    pooled = pool(
        sequence.transpose(1, 2),
        "max" if is_max else "mean",
        kernel,
        step.count("stride", 0) or kernel,
        step.count("dilation") if is_max else 1,
        padding,
        step.flag("ceil_mode"),
        is_max or step.flag("count_include_pad"),
        step.label,
    )
    return pooled.vector()


def _layer(step: Step, x: Node) -> Node:
    name = step.label
    if step.kind == "unknown":
        raise EdgeGruError(
            f"The file does not record what '{name}' does. Write its steps in its place, or use --model."
        )
    if step.kind == "embedding":  # tied to the output
        step = Step(as_kind(step.part, "linear"))
    values = {role: tensor.floats for role, tensor in step.part.tensors.items()}
    weight, bias = values.get("weight", 1.0), values.get("bias", 0.0)
    match step.kind:
        case "linear":
            return layers.dense(x, weight, values.get("bias"), name)
        case "conv":
            return _convolution(step, x)
        case "batch_norm":
            mean, variance = values["running_mean"], values["running_var"]
            return layers.batch_norm(x, mean, variance, weight, bias, step.number("eps"), name)
        case "layer_norm" | "rms_norm":
            return layers.layer_norm(x, weight, bias, step.number("eps"), step.kind == "layer_norm", name)
        case "prelu":
            return layers.activation(x, "leaky_relu", weight, name=name)
        case "channels_first":
            raise EdgeGruError("channels_first describes the input or the output. Put it first or last.")
    return _function(step, x)


def _function(step: Step, x: Node) -> Node:
    kind, name = step.kind, step.label
    if kind in SOFTMAXES:
        if step.number("dim") not in ((-1, 1, 2) if x.clock == PER_SEQUENCE else (-1, 2)):
            raise refusal(name, f"takes a softmax along axis {step.setting('dim')} and not over the features")
        return Softmax((x,), kind == "log_softmax", name=name)
    if kind == "gelu":
        return layers.activation(x, kind, step.choice("approximate", ("none", "tanh")), name=name)
    alpha, beta, *_ = *map(step.number, layers.ACTIVATION_SETTINGS.get(kind, ())), None, None
    return layers.activation(x, kind, alpha, beta, name)


def _convolution(step: Step, x: Node) -> Node:
    tensors = step.part.tensors
    outputs, group_width, kernel = tensors["weight"].shape
    if group_width * step.count("groups") != x.width:
        raise EdgeGruError(
            f"Layer '{step.label}' takes {group_width * step.count('groups')} channels but gets {x.width}. "
            f"Check the order of the layers, or give {step.label}(groups=...)."
        )
    limits.check_weights(f"Layer '{step.label}'", outputs * kernel * x.width)
    dilation = step.count("dilation")
    padding = str(step.setting("padding")).lower()
    if padding not in ("same", "valid", "causal") and not padding.isdecimal():
        raise step.bad("padding", "a number of steps, same, valid or causal")
    before, after = margins(
        step.count("padding", 0) if padding.isdecimal() else padding, dilation * (kernel - 1) + 1
    )
    modes: tuple[Padding, ...] = get_args(Padding)
    mode = modes[modes.index(step.choice("padding_mode", modes))]
    window = Window((x,), kernel, step.count("stride"), dilation, before, after, mode, name=step.label)
    bias = tensors["bias"].floats if "bias" in tensors else None
    return layers.conv1d(window, tensors["weight"].floats, bias, step.label)
