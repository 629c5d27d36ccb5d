"""Reads, from a nearby class's text, the call that builds one of a checkpoint's layers."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from edge_gru_export.readers.state_dict.nearby import NearbyClass, NearbyScript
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
_MAKES_TENSOR = re.compile(r"Parameter|register_(parameter|buffer)")


@dataclass(frozen=True)
class Constructor:
    model: str  # the value for --model of the class that calls it
    text: str  # such as "nn.Conv1d(4, 8, 3, padding=1)"
    kind: str = ""  # empty if it is no step's
    settings: Mapping[str, Value | None] = field(default_factory=dict)  # None for one that is computed


def constructors(found: NearbyClass, part: Part) -> Iterator[Constructor | None]:
    """Each that may have built the layer and suits its tensors. None for one that the text does not show."""
    if part.is_parametrized and found.script.calls("register_parametrization"):
        yield Constructor(found.model, "register_parametrization()")
    suited = suited_kinds(part)
    levels = part.name.removeprefix(found.prefix).split(".")
    for script, value in _values(found.script, found.definition, levels):
        if not isinstance(value, ast.Call):
            yield from [] if isinstance(value, ast.Constant) else [None]
            continue
        name, text = script.torch_name(value.func), ast.unparse(value)
        if name == "Embedding" and "max_norm=" in text:  # it rescales the rows that it reads
            yield Constructor(found.model, text)
        elif (kind := CLASSES.get(name.removeprefix("Lazy"), "")) in suited:
            yield Constructor(found.model, text, kind, _settings(value, kind, name.startswith("Lazy")))
        elif any(kind in suited and pattern.fullmatch(name) for kind, pattern in _LOOKALIKES.items()):
            yield Constructor(found.model, text)
        elif own := script.own_class(value.func):
            yield from [Constructor(found.model, text)] * _may_hold_tensors(own)
        elif not name[:1].isupper():
            yield Constructor(found.model, text) if script.is_others_class(value.func) else None


def _may_hold_tensors(own: NearbyClass) -> bool:
    """Its own, and not only those of its layers."""
    bases = {own.script.torch_name(base) for base in own.definition.bases}
    return not bases <= {"Module", "Sequential"} or bool(_MAKES_TENSOR.search(ast.unparse(own.definition)))


def _values(
    script: NearbyScript, holder: ast.AST | None, levels: Sequence[str]
) -> Iterator[tuple[NearbyScript, ast.AST | None]]:
    """The expressions that the member at these levels may come from, each with its script."""
    call = holder if isinstance(holder, ast.Call) else None
    name = script.torch_name(call.func) if call else ""
    match holder:
        case ast.IfExp(_, body, orelse):
            yield from (*_values(script, body, levels), *_values(script, orelse, levels))
        case ast.Call(ast.Attribute(inner, "to" | "cuda" | "cpu" | "float")):
            yield from _values(script, inner, levels)
        case ast.Call(args=[inner, *_]) if name in ("weight_norm", "ModuleList", "DataParallel"):
            yield from _values(script, inner, levels)
        case _ if not levels:
            yield script, holder
        case ast.ClassDef():
            for value in script.assigned(holder, levels[0]) or [None]:
                yield from _values(script, value, levels[1:])
        case ast.ListComp(member):
            yield from _values(script, member, levels[1:])
        case ast.List(members) | ast.Call(args=members) if levels[0].isdecimal() and (
            not call or name == "Sequential"
        ):
            before = members[: int(levels[0]) + 1]
            is_placed = len(before) > int(levels[0]) and not any(isinstance(m, ast.Starred) for m in before)
            yield from _values(script, before[-1] if is_placed else None, levels[1:])
        case ast.Call(maker) if own := script.own_class(maker):
            for inner_script, found in _values(own.script, own.definition, levels):
                yield inner_script, _with_constants(found, own.definition, holder)
        case _:
            yield script, None


def _with_constants(layer: ast.AST | None, block: ast.ClassDef, call: ast.Call) -> ast.AST | None:
    """A layer that a block's constructor builds, with the constants that `call` or the defaults give that."""
    method = next((each for each in block.body if vars(each).get("name") == "__init__"), None)
    if not (
        isinstance(method, ast.FunctionDef) and isinstance(layer, ast.Call) and layer in ast.walk(method)
    ):
        return layer
    if any(isinstance(each, ast.Starred) for each in call.args) or not all(
        each.arg for each in call.keywords
    ):
        return layer
    names = [each.arg for each in method.args.args[1:]]
    given = dict(zip(reversed(names), reversed(method.args.defaults), strict=False))
    given |= dict(zip(names, call.args, strict=False)) | {str(each.arg): each.value for each in call.keywords}
    changed = {
        each.id for each in ast.walk(method) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)
    }
    known = {
        name: value for name, value in given.items() if name not in changed and _literal(value) is not None
    }
    args = [known.get(vars(each).get("id", ""), each) for each in layer.args]
    keywords = [
        ast.keyword(each.arg, known.get(vars(each.value).get("id", ""), each.value))
        for each in layer.keywords
    ]
    return ast.Call(layer.func, args, keywords)


def _settings(call: ast.Call, kind: str, is_lazy: bool) -> dict[str, Value | None]:
    """Those that may differ from PyTorch's defaults."""
    defaults = SETTINGS.get(kind, {})
    positions = _POSITIONS.get(kind, _NORM_POSITIONS)[is_lazy:]
    given = dict(zip(positions, call.args, strict=False))
    given |= {keyword.arg or "**": keyword.value for keyword in call.keywords}
    if rest := given.get("**") or next((each for each in call.args if isinstance(each, ast.Starred)), None):
        # They may hold any setting. Groups would show in the widths.
        given = {name: rest for name in positions if name != "groups"} | given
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
