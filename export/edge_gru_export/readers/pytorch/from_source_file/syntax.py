"""What can be told from a script's text alone."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from edge_gru_export.readers.untrusted_files.scripts import line_of

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
Definition = FunctionNode | ast.ClassDef
IN_PLACE = re.compile(
    r"append|add|extend|insert|update|setdefault|pop|popitem|remove|discard|clear|sort|reverse|fill|put|shuffle"
    r"|copyto|add_module|(set|register)_(?!.*backward|hook|printoptions)\w+|(?!requires_grad)[a-z]\w*_"
    r"|__(set|del|init)\w+"
)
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
            case ast.Attribute(ctx=ast.Store(), attr=name):
                yield name
            case ast.Call(ast.Attribute(ast.Attribute(attr=name), method)) if IN_PLACE.fullmatch(method):
                yield name


def states_and_learned(definitions: Iterable[Definition]) -> tuple[set[str], dict[str, str]]:
    """The attributes that forward() writes at every call, and by line those that it has from training."""
    every = [method for method in methods(definitions) if method.name != "__init__"]
    called = reached(["forward"], every)
    run = [method for method in every if method.name in called]
    tests = (part for method in run for part in ast.walk(method) if isinstance(part, ast.If))
    in_training = [
        line
        for test in tests
        if "training" in words(test.test)
        for line in (test.orelse if isinstance(test.test, ast.UnaryOp) else test.body)
    ]
    states = set(written_attributes(run)) - set(written_attributes(in_training))
    training = [*in_training, *(method for method in every if _TRAINER_HOOKS.fullmatch(method.name))]
    learned = {name: line_of(part) for part in training for name in written_attributes([part])}
    return states, {name: line for name, line in learned.items() if name in called - states}
