"""What can be told from a script's text alone."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache

from torch import nn

from edge_gru_export.readers.untrusted_files.scripts import line_of

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
Definition = FunctionNode | ast.ClassDef
IN_PLACE = re.compile(
    r"append|add|extend|insert|update|setdefault|pop|popitem|remove|discard|clear|sort|reverse|fill|put|shuffle"
    r"|copyto|add_module|(set|register)_(?!.*backward|hook|printoptions)\w+|(?!requires_grad)[a-z]\w*_"
    r"|__(set|del|init)\w+"
)
ADDS_HOOK = re.compile(r"register_\w*forward\w*_hook")
TRAINS_OR_SAVES = {"backward", "fit", "save", "save_file", "save_checkpoint"}
_TRAINER_HOOKS = re.compile(r"(on|configure|training|validation|test)_\w+|setup|prepare_data")


@lru_cache(4096)
def words(node: ast.AST) -> set[str]:
    """The names, attributes and strings that occur in a piece of code."""
    found = (getattr(part, field, None) for part in ast.walk(node) for field in ("id", "attr", "value"))
    return {word for word in found if isinstance(word, str)}


def reached(roots: Iterable[str], definitions: Iterable[Definition]) -> set[str]:
    """The roots, and the words in every definition that they lead to."""
    found, left = set(roots), list(definitions)
    while used := [definition for definition in left if definition.name in found]:
        left = [definition for definition in left if definition not in used]
        found = found.union(*map(words, used))
    return found


@lru_cache(4096)
def contains(node: ast.AST, kinds: type | tuple[type, ...]) -> bool:
    return any(isinstance(part, kinds) for part in ast.walk(node))


def methods(definitions: Iterable[Definition]) -> list[FunctionNode]:
    classes = (each for each in definitions if isinstance(each, ast.ClassDef))
    return [part for each in classes for part in each.body if isinstance(part, FunctionNode)]


def is_network(definition: Definition) -> bool:
    return any(method.name == "forward" for method in methods([definition]))


def written_attributes(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for part in (part for node in nodes for part in ast.walk(node)):
        match part:
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
                yield from _attribute(part)
            case ast.Call(ast.Attribute(_, "batch_norm" | "instance_norm"), [_, mean, variance, *_]):
                yield from (*_attribute(mean), *_attribute(variance))
            case ast.Call(ast.Attribute(owner, method)) if IN_PLACE.fullmatch(method):
                yield from _attribute(owner)


def _attribute(node: ast.expr) -> list[str]:
    """The one that holds the value, such as `mean` in self.mean.data[0]."""
    match node:
        case ast.Subscript(inner) | ast.Attribute(inner, "data") | ast.Call(ast.Attribute(inner, "detach")):
            return _attribute(inner) or ([node.attr] if isinstance(node, ast.Attribute) else [])
        case ast.Attribute(_, name):
            return [name]
    return []


def states_and_learned(definitions: Iterable[Definition]) -> tuple[set[str], dict[str, str]]:
    """The attributes that forward() writes at every call, and by line those that it has from training."""
    every = [method for method in methods(definitions) if method.name != "__init__"]
    called = reached(["forward"], every)
    run = [method for method in every if method.name in called]
    in_training = [line for method in run for line in _in_training(method.body)]
    hooks = [method for method in every if _TRAINER_HOOKS.fullmatch(method.name)]
    in_training += _helpers(in_training, run)
    states = set(written_attributes(run)) - set(written_attributes(in_training))
    training = [*in_training, *hooks, *_helpers(hooks, every)]
    learned = {name: line_of(part) for part in training for name in written_attributes([part])}
    return states, {name: line for name, line in learned.items() if name in called - states}


def _in_training(block: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements that run in training and not at inference, or that differ between the two."""
    for place, line in enumerate(block):
        inner = [*vars(line).get("body", ()), *vars(line).get("orelse", ())]
        if isinstance(line, ast.If) and "training" in words(line.test):
            is_negated = isinstance(line.test, ast.UnaryOp)
            yield from line.orelse if is_negated else line.body
            yield from block[place + 1 :] if is_negated and isinstance(line.body[-1], ast.Return) else ()
        elif not inner and "training" in words(line) and not re.search("(?i)drop", " ".join(words(line))):
            yield line
        yield from _in_training(inner)


def _helpers(callers: Iterable[ast.stmt], every: Sequence[FunctionNode]) -> list[FunctionNode]:
    others = [method for method in every if method.name != "forward"]
    names = reached(set().union(*map(words, callers)), others)
    return [method for method in others if method.name in names]


def set_by_callers(
    definitions: Sequence[Definition], may_call: Callable[[str], bool], changes: Iterable[tuple[str, str]]
) -> dict[str, str]:
    """By line, what forward() reads, and is among `changes` or set by a method such as fit_scaler(x)."""
    every = methods(filter(is_network, definitions))
    states, _ = states_and_learned(definitions)
    read, own = reached(["forward"], every) - states, reached(["forward", "__init__"], every)
    setters = [m for m in every if m.name not in own and m.args.args[1:] and not hasattr(nn.Module, m.name)]
    lines = ((method, line) for method in setters for line in method.body if "nn" not in words(line))
    found = {
        name: line_of(line)
        for method, line in lines
        for name in written_attributes([line])
        if name in read and may_call(method.name)
    }
    return found | {name: line for name, line in changes if name in read}


def taken_attributes(trees: Iterable[ast.AST], definitions: Iterable[Definition]) -> set[str]:
    """Those that are used outside the constructors and the forward passes."""
    every = methods(definitions)
    own = reached(["forward"], [each for each in every if each.name != "__init__"]) | {"__init__"}
    inside = {node for method in every if method.name in own for node in ast.walk(method)}
    nodes = (node for tree in trees for node in ast.walk(tree) if node not in inside)
    return {node.attr for node in nodes if isinstance(node, ast.Attribute)}
