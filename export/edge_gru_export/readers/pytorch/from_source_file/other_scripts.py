"""What the scripts near a checkpoint do to a class that they import, by their text. None is run."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from edge_gru_export.readers.pytorch.from_source_file import syntax
from edge_gru_export.readers.state_dict.nearby import scripts_near
from edge_gru_export.readers.untrusted_files.scripts import line_of

_SETTLED_BY_TENSORS = {"Linear", "Embedding"}


class OtherScripts:
    def __init__(self, checkpoint: Path, file: Path, name: str) -> None:
        """`file` has the class `name`."""
        self._checkpoint, self._file, self._name = checkpoint, file.resolve(), name
        self._modules = {self._file.stem, self._file.parent.name}

    def having(self, *words: str) -> dict[Path, ast.Module]:
        """Those with any of these in their text."""
        found = scripts_near(self._checkpoint, [{word} for word in words])
        return {path: tree for path, tree in found if not path.samefile(self._file)}

    @cached_property
    def trainers(self) -> dict[Path, ast.Module]:
        """Those that import the file, and train or import a script that does."""
        training = {path.stem for path, tree in self.having(*syntax.TRAINS_OR_SAVES).items() if trains(tree)}
        return {
            path: tree
            for path, tree in self.having(*self._modules).items()
            if (imported := set().union(*_imports(tree))) & self._modules
            and (trains(tree) or imported & training)
        }

    @property
    def models(self) -> list[str]:
        """The values of --model that name the class by way of a trainer."""
        return [
            f"{path}:{self._name}" for path, tree in self.trainers.items() if any(map(self._binds, tree.body))
        ]

    def _binds(self, statement: ast.stmt) -> bool:
        match statement:
            case ast.ImportFrom(str(module), names) if module.rpartition(".")[2] in self._modules:
                return any(each.name in (self._name, "*") and not each.asname for each in names)
        return False

    def may_call(self, method: str) -> bool:
        """Any method may have been called where there is no trainer, or it has a package of helpers."""
        folders = {path.parent / each[0] for path, tree in self.trainers.items() for each in _imports(tree)}
        if not self.models or any(each.is_dir() and each.name not in self._modules for each in folders):
            return True
        return any(method in syntax.words(tree) for tree in self.having(method).values())

    def changes(self) -> Iterator[tuple[str, str]]:
        """Each attribute that a trainer sets on a module or its layers, with the line."""
        for tree in self.trainers.values():
            held = tuple(f"{module}." for module in _modules_in(tree, self._name))
            lines = (
                node for node in ast.walk(tree) if isinstance(node, ast.Assign | ast.AugAssign | ast.Expr)
            )
            for line in (line for line in lines if not syntax.words(line.value) & _SETTLED_BY_TENSORS):
                for owner, name in _settings(line):
                    yield from [(name, line_of(line))] * f"{ast.unparse(owner)}.".startswith(held)

    def shared_changes(self) -> Iterator[tuple[str, str]]:
        """Each attribute that a trainer sets on what it imports, such as config.GAIN, with the line."""
        for tree in self.trainers.values():
            nodes = [*ast.walk(tree)]
            own = {
                node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
            }
            own |= {node.arg for node in nodes if isinstance(node, ast.arg)}
            for line in (node for node in nodes if isinstance(node, ast.Assign | ast.AugAssign)):
                yield from (
                    (name, line_of(line)) for owner, name in _settings(line) if not own & syntax.words(owner)
                )


def trains(tree: ast.Module) -> bool:
    """What a script saves after it loads a checkpoint is more likely a result."""
    words = syntax.words(tree)
    return bool(words & ({"backward", "fit"} if "load_state_dict" in words else syntax.TRAINS_OR_SAVES))


def _modules_in(tree: ast.Module, name: str) -> set[str]:
    """The class, what is built from it or used as modules are, and the names that those are handed on to."""
    found, nodes = {name}, [*ast.walk(tree)]
    for node in nodes:
        match node:
            case ast.Attribute(owner, "parameters" | "state_dict" | "train" | "eval"):
                found.add(ast.unparse(owner))
            case ast.Assign([target], ast.Call(maker)) if name in syntax.words(maker):
                found.add(ast.unparse(target))
    functions = {node.name: node.args.args for node in nodes if isinstance(node, syntax.FunctionNode)}
    for node in nodes:
        match node:
            case ast.Call(ast.Name(function), args) if function in functions:
                pairs = zip(functions[function], args, strict=False)
                found |= {parameter.arg for parameter, given in pairs if ast.unparse(given) in found}
            case ast.Assign([target], ast.Call(_, [first, *_])) if ast.unparse(first) in found:
                found.add(ast.unparse(target))
    return found - {"self"}


def _settings(line: ast.stmt) -> Iterator[tuple[ast.expr, str]]:
    """The owner and the name of each attribute that it sets. A hook and setattr() count as forward."""
    for node in ast.walk(line):
        match node:
            case ast.Attribute(owner, name, ast.Store()) | ast.Subscript(
                owner, ast.Constant(str(name)), ast.Store()
            ):
                yield owner, name
            case ast.Attribute(owner, name) if syntax.ADDS_HOOK.fullmatch(name):
                yield owner, "forward"
            case ast.Call(ast.Name("setattr"), [owner, *_]):
                yield owner, "forward"


def _imports(tree: ast.Module) -> Iterator[list[str]]:
    """The levels of each, such as ["models", "gru", "Net"]."""
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            yield ".".join(filter(None, [vars(node).get("module"), alias.name])).split(".")
