"""Reads, from a nearby class's text, the call that builds one of a checkpoint's layers."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from edge_gru_export.readers.state_dict.nearby import NearbyClass
from edge_gru_export.readers.state_dict.parts import CLASSES, Part, suited_kinds
from edge_gru_export.steps.vocabulary import SETTINGS, Value

# The classes that have another kind's tensors.
_LOOKALIKES = {
    "layer_norm": re.compile(r"GroupNorm|(Lazy)?InstanceNorm\dd"),
    "conv": re.compile(r"(Lazy)?ConvTranspose1d"),
    "conv2d": re.compile(r"(Lazy)?ConvTranspose2d"),
    "embedding": re.compile(r"EmbeddingBag"),
}
_CONVOLUTION = ("", "", "", "stride", "padding", "dilation", "groups", "", "padding_mode")
_POSITIONS = {"conv": _CONVOLUTION, "conv2d": _CONVOLUTION, "rnn": ("", "", "", "nonlinearity")}
_NORM_POSITIONS = ("", "eps")


@dataclass(frozen=True)
class Constructor:
    model: str  # the value for --model of the class that calls it
    text: str  # such as "nn.Conv1d(4, 8, 3, padding=1)"
    kind: str = ""  # empty if it is no step's
    settings: Mapping[str, Value | None] = field(default_factory=dict)  # None for one that is computed


def constructors(found: NearbyClass, part: Part) -> Iterator[Constructor | None]:
    """Each that may have built the layer and suits its tensors. None for one that the text does not show."""
    if part.is_parametrized and found.calls("register_parametrization"):
        yield Constructor(found.model, "register_parametrization()")
    suited = suited_kinds(part)
    for value in _values(found, found.definition, part.name.removeprefix(found.prefix).split(".")):
        if not isinstance(value, ast.Call):
            yield from [] if isinstance(value, ast.Constant) else [None]
            continue
        name, text = found.torch_name(value.func), ast.unparse(value)
        if name == "Embedding" and "max_norm=" in text:  # it rescales the rows that it reads
            yield Constructor(found.model, text)
        elif (kind := CLASSES.get(name.removeprefix("Lazy"), "")) in suited:
            yield Constructor(found.model, text, kind, _settings(value, kind, name.startswith("Lazy")))
        elif found.own_class(value.func) or any(
            kind in suited and pattern.fullmatch(name) for kind, pattern in _LOOKALIKES.items()
        ):
            yield Constructor(found.model, text)
        elif not name[:1].isupper():
            yield None


def _values(found: NearbyClass, holder: ast.AST | None, levels: Sequence[str]) -> Iterator[ast.AST | None]:
    """The expressions that the member at these levels may come from."""
    call = holder if isinstance(holder, ast.Call) else None
    name = found.torch_name(call.func) if call else ""
    match holder:
        case ast.IfExp(_, body, orelse):
            yield from (*_values(found, body, levels), *_values(found, orelse, levels))
        case ast.Call(ast.Attribute(inner, "to" | "cuda" | "cpu" | "float")):
            yield from _values(found, inner, levels)
        case ast.Call(args=[inner, *_]) if name in ("weight_norm", "ModuleList", "DataParallel"):
            yield from _values(found, inner, levels)
        case _ if not levels:
            yield holder
        case ast.ClassDef():
            for value in found.assigned(holder, levels[0]) or [None]:
                yield from _values(found, value, levels[1:])
        case ast.ListComp(member):
            yield from _values(found, member, levels[1:])
        case ast.List(members) | ast.Call(args=members) if levels[0].isdecimal() and (
            not call or name == "Sequential"
        ):
            before = members[: int(levels[0]) + 1]
            is_placed = len(before) > int(levels[0]) and not any(isinstance(m, ast.Starred) for m in before)
            yield from _values(found, before[-1] if is_placed else None, levels[1:])
        case ast.Call(maker) if own := found.own_class(maker):
            yield from _values(found, own, levels)
        case _:
            yield None


def _settings(call: ast.Call, kind: str, is_lazy: bool) -> dict[str, Value | None]:
    """Those that may differ from PyTorch's defaults."""
    defaults = SETTINGS.get(kind, {})
    given = dict(zip(_POSITIONS.get(kind, _NORM_POSITIONS)[is_lazy:], call.args, strict=False))
    given |= {keyword.arg or "": keyword.value for keyword in call.keywords}
    values = {name: _literal(node) for name, node in given.items() if name in defaults}
    return {
        name: value
        for name, value in values.items()
        if str(value) not in (str(defaults[name]), "valid") and ast.unparse(given[name]) != "None"
    }


def _literal(node: ast.expr) -> Value | None:
    match node:
        case ast.Constant(int() | float() | str() as value):
            return value
        case ast.Tuple(items) | ast.List(items):
            numbers = [number for item in items if isinstance(number := _literal(item), int)]
            if items and len(numbers) == len(items):
                return tuple(numbers) if len(set(numbers)) > 1 else numbers[0]
    return None
