"""Reads a script's source, and rewrites its statements so that every call in them has to ask first."""

from __future__ import annotations

import ast
import copy
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from edge_gru_kernels.errors import EdgeGruError

ATTEMPT, CALL, DECORATOR, UNKNOWN = (f"__{name}__" for name in ("attempt", "ask", "decorator", "unknown"))
MUTATORS = frozenset(("append", "extend", "insert", "add", "update", "setdefault", "pop", "remove", "sort"))
Definition = ast.FunctionDef | ast.ClassDef
Assignment = ast.Assign | ast.AnnAssign | ast.AugAssign
_NOTEBOOK_COMMAND = re.compile(r"^([ \t]*)(?:!|%+)[A-Za-z].*", re.MULTILINE)


def parse(path: Path) -> ast.Module:
    """A Python file, or the code cells of a notebook."""
    try:
        if path.suffix != ".ipynb":
            return ast.parse(path.read_bytes(), str(path))
        cells = [cell for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == "code"]
        code = "\n".join("".join(cell["source"]) for cell in cells)
        return ast.parse(_NOTEBOOK_COMMAND.sub(r"\1pass", code), str(path))
    except OSError as error:
        raise EdgeGruError(f"Cannot read {path}: {error.strerror}. Check the path after --model.") from None
    except (SyntaxError, ValueError, LookupError, TypeError) as error:
        raise EdgeGruError(
            f"{path} is not valid Python ({error}). Give --model the file that defines the module's class."
        ) from None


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


def is_network(definition: Definition) -> bool:
    return any(isinstance(part, ast.FunctionDef) and part.name == "forward" for part in definition.body)


def run_time_words(definitions: Iterable[Definition]) -> set[str]:
    """The words of the networks' methods, other than their constructors."""
    methods = (part for each in definitions if is_network(each) for part in each.body)
    return set().union(*(words(part) for part in methods if getattr(part, "name", "") != "__init__"))


def is_used(name: str, node: ast.AST) -> bool:
    """Whether code outside a class's or function's own definition does something with it."""
    if isinstance(node, Definition):
        return node.name != name and any(is_used(name, part) for part in node.body)
    mentions = name in (getattr(node, "id", None), getattr(node, "attr", None))
    return mentions or any(is_used(name, child) for child in ast.iter_child_nodes(node))


def is_main_test(test: ast.expr) -> bool:
    return isinstance(test, ast.Compare) and words(test) == {"__name__", "__main__"}


def written(node: ast.AST) -> Iterator[ast.expr]:
    """The names, attributes and items that a statement assigns to or changes in place."""
    if isinstance(node, Definition | ast.Lambda | ast.comprehension):
        return
    if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
        yield node
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in MUTATORS:
        yield node.func.value
    for child in ast.iter_child_nodes(node):
        yield from written(child)


def base_name(target: ast.expr) -> str:
    """`config` of config.sizes[0]."""
    while isinstance(target, ast.Attribute | ast.Subscript):
        target = target.value
    return target.id if isinstance(target, ast.Name) else ""


def guarded(node: ast.stmt | ast.expr) -> Any:
    """f(x) becomes CALL(f, x). The bodies of functions stay as they are: they run when the module does."""
    return ast.fix_missing_locations(_Guard().visit(copy.deepcopy(node)))


def _through(helper: str, first: ast.expr, call: ast.Call | None = None) -> ast.expr:
    args, keywords = (call.args, call.keywords) if call else ([], [])
    return ast.copy_location(ast.Call(ast.Name(helper, ast.Load()), [first, *args], keywords), first)


class _Guard(ast.NodeTransformer):
    _in_class = False

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        node.args = [self._attempted(value) for value in node.args]
        for keyword in node.keywords:
            keyword.value = self._attempted(keyword.value)
        return _through(CALL, node.func, node)

    def visit_Dict(self, node: ast.Dict) -> ast.expr:
        self.generic_visit(node)
        node.values = [self._attempted(value) for value in node.values]
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """The exporter's command line is not the one that the script was trained with."""
        is_command_line = node.attr == "argv" and isinstance(node.ctx, ast.Load)
        return _through(UNKNOWN, ast.Constant("")) if is_command_line else self.generic_visit(node)

    def _attempted(self, value: ast.expr) -> ast.expr:
        """One unknown argument must not cost the others. A lambda cannot see a class's own names, though."""
        if self._in_class or isinstance(value, ast.Constant | ast.Starred):
            return value
        return _through(ATTEMPT, ast.Lambda(ast.arguments([], [], None, [], [], None, []), value))

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        node.args = self.visit(node.args)
        node.decorator_list = [_through(DECORATOR, self.visit(item)) for item in node.decorator_list]
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.stmt:
        node.decorator_list = [_through(DECORATOR, self.visit(item)) for item in node.decorator_list]
        self._in_class = True
        kept = [self.visit(part) for part in node.body if isinstance(part, Definition | Assignment | ast.If)]
        node.body = [part if isinstance(part, Definition) else _or_unknown(part) for part in kept]
        node.body.append(ast.Pass())
        return node


def _or_unknown(statement: ast.stmt) -> ast.stmt:
    names = [target.id for target in written(statement) if isinstance(target, ast.Name)]
    otherwise = ast.parse(" = ".join([*names, f"{UNKNOWN}()"])).body
    return ast.Try([statement], [ast.ExceptHandler(None, None, otherwise)], [], [])
