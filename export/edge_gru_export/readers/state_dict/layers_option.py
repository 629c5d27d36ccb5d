"""--layers for a checkpoint: what the names of its layers mean, and the steps written out as code."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from edge_gru_export import limits
from edge_gru_export.readers.state_dict import keys, pictures
from edge_gru_export.readers.state_dict.parts import Part, suited_kinds
from edge_gru_export.readers.state_dict.weights import Child
from edge_gru_export.source import Layout
from edge_gru_export.steps.language import Parser, Step, with_arguments
from edge_gru_export.steps.vocabulary import RECURRENT, operation
from edge_gru_kernels.errors import EdgeGruError

_SYMBOLS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}


class LayersParser(Parser):
    def __init__(self, parts: Collection[Part], children: Mapping[str, Child]) -> None:
        super().__init__("--layers")
        self.named = {
            part.name: part for part in parts if not (part.kind == "tensor" and operation(part.name))
        }
        self.children = children

    def steps_of(self, name: str, arguments: str) -> list[Step]:
        found = keys.matching(name, self.named)
        is_layer = name in found or any(self.named[n].tensors and n.lower() == name.lower() for n in found)
        if not is_layer and (steps := super().steps_of(name, arguments)):
            return steps
        if len(found) > 1:
            raise EdgeGruError(f"'{name}' in --layers could mean {keys.listed(found)}. Give the whole name.")
        if found:
            part = self.named[found[0]]
            return [with_arguments(pictures.as_step(part), arguments, suited_kinds(part))]
        parents = keys.matching(name, {other.rpartition(".")[0] for other in (*self.named, *self.children)})
        return self._members(parents[0]) if len(parents) == 1 else []

    def unknown(self, name: str, layers: Collection[str] = ()) -> str:
        problem = super().unknown(name, self.named)
        if keys.matching(name, self.children):
            problem = (
                f"The file does not record what '{name}' does. Write its steps, such as relu, in its place."
            )
        return f"{problem}\n  The file's layers: {keys.listed(self.named, 40)}"

    def _members(self, parent: str) -> list[Step]:
        """The steps of a Sequential that is named as a whole. Empty for any other module."""
        named, child = self.named, self.children.get(parent, Child())
        inside = [
            name for name in dict.fromkeys([*self.children, *named]) if name.rpartition(".")[0] == parent
        ]
        if child.is_custom and inside:
            raise EdgeGruError(
                f"'{parent}' is a {child.origin}, whose forward() the file does not record. Name the steps "
                f"that it runs, from {keys.listed(inside)}, or give the class with --model."
            )
        if child.torch_class != "Sequential":
            indices = [int(index) for name in inside if (index := name.rpartition(".")[2]).isdecimal()]
            count = min(max(indices, default=-1) + 1, limits.MAX_LAYERS)
            inside = [f"{parent}.{index}" for index in range(count)]
        members = []
        for name in inside:
            if not (found := [named[name].step()] if name in named else self._members(name)):
                steps = ",".join(other if other in named else "relu" for other in inside)
                raise EdgeGruError(
                    f"The file does not record what {name} is. Name each step of '{parent}', as in {steps}, "
                    "and leave out dropout."
                )
            members += found
        return members


def as_code(steps: Sequence[Step], parts: Mapping[str, Part], layout: Layout) -> str:
    """For people to compare with their forward()."""
    time = 1 if layout == "batch-first" else 0
    lines = []
    directions = 1
    for step in steps:
        settings = [f"{name}={value}" for name, value in step.given.items()]
        if step.kind in RECURRENT:
            directions = 1 + parts[step.name].is_bidirectional
        if step.name:
            state = {"gru": ", h_n", "rnn": ", h_n", "lstm": ", (h_n, c_n)"}.get(step.kind, "")
            remarks = ([] if parts[step.name].tensors else [step.kind]) + settings
            lines.append(f"x{state} = {step.name}(x)" + (f"  # {', '.join(remarks)}" if remarks else ""))
        elif readouts := [_readout_code(kind, time, directions) for kind in step.readouts]:
            lines.append(f"x = cat([{', '.join(readouts)}], -1)" if readouts[1:] else f"x = {readouts[0]}")
        elif step.kind in _SYMBOLS:
            lines.append(f"x = x {_SYMBOLS[step.kind]} {step.setting('by')}")
        elif step.kind == "channels_first":
            lines.append("x = x.transpose(1, 2)")
        elif step.kind != "unused":
            lines.append(f"x = {step.kind}({', '.join(['x', *settings])})")
    return "\n".join(lines)


def _readout_code(kind: str, time: int, directions: int) -> str:
    if kind == "h_n":
        return "h_n[-1]" if directions == 1 else "cat([h_n[-2], h_n[-1]], -1)"
    if kind in ("last", "first"):
        return f"x[{':, ' * time}{-1 if kind == 'last' else 0}]"
    return f"x.{'amax' if kind == 'max' else kind}(dim={time})"
