"""Builds the graph for a list of steps."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import cast, get_args

from edge_gru_export import limits
from edge_gru_export import tracing as s
from edge_gru_export.graph import cells, layers
from edge_gru_export.graph.clocks import PER_SEQUENCE, InputClock
from edge_gru_export.graph.graph import Graph, Terminal
from edge_gru_export.graph.nodes import Array, Embedding, Input, Node, Padding
from edge_gru_export.readers.state_dict import keys, pictures
from edge_gru_export.readers.state_dict.parts import CELL_ROLES, Part, as_kind
from edge_gru_export.readers.untrusted_files.damage import diverged
from edge_gru_export.readers.untrusted_files.tensors import require_floats
from edge_gru_export.source import Layout
from edge_gru_export.steps import operations
from edge_gru_export.steps.language import Step, as_text
from edge_gru_export.steps.vocabulary import ARITHMETIC, NORMS, RECURRENT
from edge_gru_export.tracing.windows import margins
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import BATCH, TIME, Axes

_WITH_ITS_CLASS = "Give the model's class with --model FILE.py:NAME, or export the live module in Python."
_GATES = {"sigmoid": None, "keras2_hard_sigmoid": 0.2, "keras3_hard_sigmoid": 1 / 6}  # with their slopes
_TENSOR_SETTINGS = ("by", "start", "start_cell")


class ChainBuilder:
    """Graphs whose steps begin alike share those nodes, so that evaluating many costs little."""

    def __init__(self, parts: Iterable[Part]) -> None:
        self.parts = {part.name: part for part in parts}
        self._inputs: dict[tuple[int, int, int], Input] = {}
        self._built: dict[tuple[Node, str], Node] = {}

    def text(self, steps: Sequence[Step]) -> str:
        return as_text(steps, self.parts)

    def part(self, step: Step) -> Part:
        """The step's layer, of the kind that the step gives it. An operation's is empty."""
        part = self.parts[step.name] if step.name else Part("", step.kind)
        return part if part.kind == step.kind else as_kind(part, step.kind)

    def used(self, steps: Sequence[Step]) -> list[Part]:
        """The parts with tensors that the steps read."""
        named = [
            self._tensor_part(step, name)
            for step in steps
            for name in _TENSOR_SETTINGS
            if isinstance(step.given.get(name), str)
        ]
        return list({part.name: part for part in (*map(self.part, steps), *named) if part.tensors}.values())

    def graph(self, steps: Sequence[Step], layout: Layout) -> Graph:
        steps = [step for step in steps if step.kind != "unused"]
        check_parts(self.used(steps))
        front, start = pictures.picture_steps(steps), self._input(steps)
        given = Terminal("x", start, _axes(start, () if start.tokens else (start.width,), steps[0], layout))
        given, x = pictures.build(front, self.part, given) if front else (given, start)
        recurrent = None
        for place, step in enumerate(steps[len(front) :], len(front)):
            if step.kind == "channels_first" and place in (0, len(steps) - 1):
                continue
            key = (x, self.text([step]))
            if key not in self._built:
                with s.blame(step.label):
                    self._built[key] = self._apply(step, x, recurrent, start)
                limits.check_limit(
                    f"Layer '{step.label}'", self._built[key].width, limits.MAX_WIDTH, "features"
                )
            x = self._built[key]
            if step.kind in RECURRENT or step.kind in ("linear", "conv", "sum_directions"):
                recurrent = self.part(step) if step.kind in RECURRENT else None
        return Graph((given,), (Terminal("y", x, _axes(x, (x.width,), steps[-1], layout)),))

    def _input(self, steps: Sequence[Step]) -> Input:
        sized = [step for step in steps if step.kind == "conv2d"] or [
            step for step in steps if self.part(step).outputs
        ]
        opening = sized[0]
        first = self.part(opening)
        tokens = first.tensors["weight"].shape[0] if first.kind == "embedding" else 0
        columns = first.inputs or 1
        if first.kind in ("conv", "conv2d"):
            columns = first.tensors["weight"].shape[1] * opening.count("groups")
            columns *= opening.count("bands") if first.kind == "conv2d" else 1
            limits.check_limit("The input", columns, limits.MAX_WIDTH, "features")
        required = max((step.count("steps", 0) for step in steps if step.kind == "flatten"), default=0)
        made = Input((), columns, InputClock(required=required), tokens, name="x")
        return self._inputs.setdefault((columns, tokens, required), made)

    def _apply(self, step: Step, x: Node, recurrent: Part | None, start: Input) -> Node:
        kind, name, part = step.kind, step.label, self.part(step)
        if kind == "embedding" and isinstance(x, Input):
            return Embedding((x,), part.tensors["weight"].floats, name=name)
        if isinstance(x, Input) and x.tokens:
            raise EdgeGruError(f"'{name}' comes before the embedding, which takes token ids. Put it after.")
        if kind in RECURRENT:
            return self._recurrent(step, x)
        if kind == "tensor":
            raise EdgeGruError(
                f"'{name}' is a lone tensor. Say what it is, as in subtract({name}), gru(start={name}) "
                f"or {name}(kind=rms_norm)."
            )
        if kind == "unknown":
            raise EdgeGruError(
                f"The file does not record what '{name}' does. Write its steps in its place, or use --model."
            )
        values = {role: tensor.floats for role, tensor in part.tensors.items()}
        if kind == "conv":
            return _convolution(step, values, operations.as_sequence(step, x, start))
        if values or kind in NORMS:
            return _layer(step, values, x)
        if kind in ARITHMETIC and isinstance(step.setting("by"), str):
            return operations.arithmetic(step, x, self._tensor(step, "by"))
        if recurrent and step.readouts:
            return layers.concat([_readout(each, x, recurrent) for each in step.readouts])
        if kind == "sum_directions":
            if not (recurrent and recurrent.is_bidirectional):
                raise EdgeGruError("sum_directions has no bidirectional layer just before it. Leave it out.")
            forward, backward = layers.split(x, 2)
            return layers.combine("add", forward, backward, name)
        return operations.apply(step, x, start)

    def _recurrent(self, step: Step, x: Node) -> Node:
        part = self.part(step)
        if x.width != part.inputs:
            raise EdgeGruError(
                f"Layer '{part.name}' takes {part.inputs} features but gets {x.width}. "
                "Check the order of the layers."
            )
        recurrence = _recurrence(step)
        starts = zip(self._starts(step, "start"), self._starts(step, "start_cell"), strict=True)
        for level in part.suffixes:
            x = layers.concat([recurrence.scan(x, _cell(part, suffix), next(starts))[0] for suffix in level])
        return x

    def _starts(self, step: Step, setting: str) -> list[Node | None]:
        """One for each depth and direction, in the order of PyTorch's h_0."""
        part = self.part(step)
        count = sum(map(len, part.suffixes))
        if setting not in step.given:
            return [None] * count
        values = self._tensor(step, setting)
        if values.size not in start_sizes(part):
            raise step.bad(setting, "a tensor that holds one state for each depth and direction")
        rows = values.reshape(-1, min(start_sizes(part)))
        return [layers.constant(rows[index % len(rows)]) for index in range(count)]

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
            raise s.refusal(part.name, part.problem, _WITH_ITS_CLASS)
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


def _recurrence(step: Step) -> s.Recurrence:
    if step.kind == "rnn":
        nonlinearity = step.choice("nonlinearity", ("tanh", "relu"))
        return s.Recurrence("rnn", candidate=partial(layers.activation, kind=nonlinearity))
    slope = _GATES[step.choice("recurrent_activation", _GATES)]
    gate = partial(layers.activation, kind="hard_sigmoid", alpha=slope) if slope else None
    kind = step.choice("activation", ("tanh", "relu", "sigmoid", "elu", "selu", "softsign"))
    candidate = None if kind == "tanh" else partial(layers.activation, kind=kind)
    if step.kind == "lstm":
        return s.Recurrence("lstm", gate=gate, candidate=candidate, output=candidate)
    return s.Recurrence("gru", "after" if step.flag("reset_after") else "before", gate, candidate)


def _cell(part: Part, suffix: str) -> cells.Cell:
    tensors = [part.tensors[role + suffix].floats for role in CELL_ROLES if role + suffix in part.tensors]
    reverse = suffix.endswith("_reverse")
    name = part.name + (suffix.replace("_", ".") if len(part.suffixes) > 1 else ".reverse" * reverse)
    return cells.Cell.of(name, tensors, reverse)


def _readout(kind: str, x: Node, recurrent: Part) -> Node:
    if kind != "h_n":
        return operations.readout(kind, x)
    halves = layers.split(x, len(recurrent.suffixes[0]))
    return layers.concat([cells.final_state(half, bool(place), kind) for place, half in enumerate(halves)])


def _layer(step: Step, values: dict[str, Array], x: Node) -> Node:
    name, weight, bias = step.label, values.get("weight", 1.0), values.get("bias", 0.0)
    match step.kind:
        case "batch_norm":
            mean, variance = values["running_mean"], values["running_var"]
            return layers.batch_norm(x, mean, variance, weight, bias, step.number("eps"), name)
        case "layer_norm" | "rms_norm":
            return layers.layer_norm(x, weight, bias, step.number("eps"), step.kind == "layer_norm", name)
        case "prelu":
            return layers.activation(x, "leaky_relu", weight, name=name)
    return layers.dense(x, weight, values.get("bias"), name)  # a Linear, or an embedding tied to the output


def _convolution(step: Step, values: dict[str, Array], x: s.Symbolic) -> Node:
    name, weight, channels = step.label, values["weight"], x.shape[1]
    outputs, group_width, kernel = weight.shape
    if group_width * step.count("groups") != channels:
        raise EdgeGruError(
            f"Layer '{name}' takes {group_width * step.count('groups')} channels but gets {channels}. "
            f"Check the order of the layers, or give {name}(groups=...)."
        )
    limits.check_weights(f"Layer '{name}'", outputs * kernel * channels)
    dilation, padding = step.count("dilation"), str(step.setting("padding")).lower()
    if padding not in ("same", "valid", "causal") and not padding.isdecimal():
        raise step.bad("padding", "a number of steps, same, valid or causal")
    ends = margins(step.count("padding", 0) if padding.isdecimal() else padding, dilation * (kernel - 1) + 1)
    padded = s.pad(x, -1, *ends, cast(Padding, step.choice("padding_mode", get_args(Padding))))
    return s.convolve(padded, weight, values.get("bias"), step.count("stride"), dilation, name=name).vector()
