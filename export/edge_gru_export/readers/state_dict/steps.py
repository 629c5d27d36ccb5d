"""The forward pass as a list of steps: read from --layers, and written back as that text or as code."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from edge_gru_export import limits
from edge_gru_export.readers.state_dict import keys
from edge_gru_export.readers.state_dict.parts import Part, as_kind, other_kinds
from edge_gru_export.readers.state_dict.vocabulary import (
    OPERATIONS,
    READOUTS,
    RECURRENT,
    SETTINGS,
    Settings,
    Value,
    operation,
)
from edge_gru_export.readers.state_dict.weights import Child
from edge_gru_export.source import Layout
from edge_gru_kernels.errors import EdgeGruError

Children = Mapping[str, Child]
JOINED = "joined"  # the kind of a step such as mean+max, whose "readouts" setting is that text
_SEPARATOR = re.compile(r"(?:[,;，、→\n]|->)(?![^()]*\))")
_CALL = re.compile(r"([^()]+?)\s*(?:\(([^()]*)\))?")
_SYMBOLS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}


@dataclass(frozen=True, eq=False)
class Step:
    part: Part
    given: Settings = field(default_factory=dict)

    @property
    def kind(self) -> str:
        return self.part.kind

    @property
    def label(self) -> str:
        return self.part.name or self.kind

    def setting(self, name: str) -> Value:
        return {**SETTINGS.get(self.kind, {}), **self.part.shown, **self.given}[name]

    def count(self, name: str, least: int = 1) -> int:
        value = str(self.setting(name))
        if not re.fullmatch(r"[0-9]{1,6}", value) or not least <= int(value) <= limits.MAX_COLUMNS:
            raise self.bad(name, f"a whole number from {least} to {limits.MAX_COLUMNS}")
        return int(value)

    def number(self, name: str) -> float:
        value = self.setting(name)
        if isinstance(value, str) or not abs(value) < 1e38:
            raise self.bad(name, "a number")
        return float(value)

    def choice(self, name: str, choices: Collection[str]) -> str:
        value = str(self.setting(name)).lower()
        if value not in choices:
            raise self.bad(name, " or ".join(choices))
        return value

    def flag(self, name: str) -> bool:
        return self.choice(name, ("true", "false")) == "true"

    def bad(self, name: str, wanted: str) -> EdgeGruError:
        return EdgeGruError(
            f"'{self.label}' has {name}={self.setting(name)}. Give {wanted}, as in {self.label}({name}=...)."
        )


def plain(word: str, **given: Value) -> Step:
    """An operation, or readouts joined by +."""
    return Step(Part("", JOINED), {"readouts": word}) if "+" in word else Step(Part("", word), given)


def parse(text: str, parts: Sequence[Part], children: Children) -> list[Step]:
    limits.check_limit("--layers", len(text), 100 * limits.MAX_LAYERS, "characters")
    named = {part.name: part for part in parts if not (part.kind == "tensor" and operation(part.name))}
    words = [word.strip(" \t\r'\"[]") for word in _SEPARATOR.split(text)]
    steps = [step for word in words if word for step in _parse_word(word, named, children)]
    limits.check_limit("--layers", len(steps), limits.MAX_LAYERS, "steps")
    return [step for step in steps if step.kind != "identity"]


def as_text(steps: Sequence[Step], taken: Collection[str]) -> str:
    """What `parse` reads as these steps, in a file whose layers have the `taken` names."""
    words = []
    for step in steps:
        if step.kind == JOINED:
            words.append(str(step.given["readouts"]))
            continue
        word = step.part.name or (f"F.{step.kind}" if step.kind in taken else step.kind)
        settings = ",".join(
            str(v) if name in ("name", "by") else f"{name}={v}" for name, v in step.given.items()
        )
        words.append(f"{word}({settings})" if settings else word)
    return ",".join(words)


def as_code(steps: Sequence[Step], layout: Layout) -> str:
    """For people to compare with their forward()."""
    time = 1 if layout == "batch-first" else 0
    lines = []
    directions = 1
    for step in steps:
        settings = [f"{name}={value}" for name, value in step.given.items()]
        if step.kind in RECURRENT:
            directions = 1 + step.part.is_bidirectional
        if step.part.name:
            state = {"gru": ", h_n", "rnn": ", h_n", "lstm": ", (h_n, c_n)"}.get(step.kind, "")
            remarks = ([] if step.part.tensors else [step.kind]) + settings
            lines.append(f"x{state} = {step.part.name}(x)" + (f"  # {', '.join(remarks)}" if remarks else ""))
        elif step.kind == JOINED:
            readouts = [
                _readout_code(kind, time, directions) for kind in str(step.given["readouts"]).split("+")
            ]
            lines.append(f"x = cat([{', '.join(readouts)}], -1)")
        elif step.kind in READOUTS:
            lines.append(f"x = {_readout_code(step.kind, time, directions)}")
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


def _parse_word(word: str, named: dict[str, Part], children: Children) -> list[Step]:
    if word in named:
        return [Step(named[word])]
    call = _CALL.fullmatch(word)
    if call is None:
        raise EdgeGruError(f"--layers cannot read '{word}'. Write settings as in conv(padding=1, stride=2).")
    name, arguments = call[1], call[2] or ""
    if name in named:
        return [_with_arguments(named[name], arguments)]
    readouts = [operation(piece) or "" for piece in name.split("+")]
    if len(readouts) > 1 and all(kind in READOUTS for kind in readouts) and not arguments:
        return [plain("+".join(readouts))]
    found = keys.matching(name, named)
    kind = operation(name)
    if kind and not any(named[other].tensors and other.lower() == name.lower() for other in found):
        return [_with_arguments(Part("", kind), arguments)]
    if len(found) > 1:
        raise EdgeGruError(f"'{name}' in --layers could mean {keys.listed(found)}. Give the whole name.")
    if found:
        return [_with_arguments(named[found[0]], arguments)]
    parents = keys.matching(name, {other.rpartition(".")[0] for other in (*named, *children)})
    if len(parents) == 1 and (members := _members(parents[0], named, children)):
        return [Step(member) for member in members]
    if "," not in word and all(piece in named or operation(piece) for piece in word.split()):
        return [step for piece in word.split() for step in _parse_word(piece, named, children)]
    raise _unknown_word(name, named, children)


def _members(parent: str, named: dict[str, Part], children: Children) -> list[Part]:
    """The steps of a Sequential that is named as a whole. Empty for any other module."""
    inside = [name for name in dict.fromkeys([*children, *named]) if name.rpartition(".")[0] == parent]
    if children.get(parent, Child()).torch_class != "Sequential":
        indices = [int(index) for name in inside if (index := name.rpartition(".")[2]).isdecimal()]
        inside = [
            f"{parent}.{index}" for index in range(min(max(indices, default=-1) + 1, limits.MAX_LAYERS))
        ]
    members = []
    for name in inside:
        if not (found := [named[name]] if name in named else _members(name, named, children)):
            steps = ",".join(other if other in named else "relu" for other in inside)
            raise EdgeGruError(
                f"The file does not record what {name} is. Name each step of '{parent}', as in {steps}, "
                "and leave out dropout."
            )
        members += found
    return members


def _unknown_word(name: str, named: dict[str, Part], children: Children) -> EdgeGruError:
    if keys.matching(name, children):
        problem = f"The file does not record what '{name}' does. Write its steps, such as relu, in its place."
    else:
        near = difflib.get_close_matches(name, [*named, *OPERATIONS], 1)
        problem = f"'{name}' in --layers is neither a layer nor an operation."
        problem += f" Did you mean '{near[0]}'?" if near else ""
    return EdgeGruError(
        f"{problem}\n  The file's layers: {keys.listed(named, 40)}\n  Operations: {', '.join(OPERATIONS)}"
    )


def _with_arguments(part: Part, arguments: str) -> Step:
    pairs = [
        [side.strip(" \t'\"") for side in item.rpartition("=")[::2]]
        for item in arguments.split(",")
        if item.strip()
    ]
    given: dict[str, Value] = {name.lower(): _value(value) for name, value in pairs if name}
    if "kind" in given and other_kinds(part):
        part = as_kind(part, Step(part, given).choice("kind", other_kinds(part)))
    known = [*SETTINGS.get(part.kind, {}), *["kind"] * bool(other_kinds(part))]
    unnamed = [_value(value) for name, value in pairs if not name]
    if part.kind == "identity":
        return Step(part)
    if len(unnamed) > len(SETTINGS.get(part.kind, {})) or not given.keys() <= set(known):
        raise EdgeGruError(
            f"'{part.name or part.kind}' cannot take ({arguments}). "
            + (f"Its settings are {', '.join(known)}." if known else "It has no settings.")
        )
    return replace(Step(part), given=dict(zip(known, unnamed, strict=False)) | given)


def _value(text: str) -> Value:
    try:
        number = float(text)
    except ValueError:
        return text
    if not math.isfinite(number):
        return text
    return int(number) if number.is_integer() and abs(number) < 1e9 else number
