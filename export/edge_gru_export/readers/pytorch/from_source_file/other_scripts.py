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
        """Those that import the file, and train or save."""
        return {
            path: tree
            for path, tree in self.having(*self._modules).items()
            if any(self._modules & {*levels} for levels in _imports(tree))
            and syntax.words(tree) & syntax.TRAINS_OR_SAVES
        }

    @property
    def models(self) -> list[str]:
        """The values of --model that name the class by way of a trainer."""
        endings = [[module, name] for module in self._modules for name in (self._name, "*")]
        paths = (
            path for path, tree in self.trainers.items() if any(e[-2:] in endings for e in _imports(tree))
        )
        return [f"{path}:{self._name}" for path in paths]

    def may_call(self, method: str) -> bool:
        """Any method may have been called where there is no trainer, or it has a package of helpers."""
        folders = {path.parent / each[0] for path, tree in self.trainers.items() for each in _imports(tree)}
        if not self.models or any(each.is_dir() and each.name not in self._modules for each in folders):
            return True
        return any(method in syntax.words(tree) for tree in self.having(method).values())

    def changes(self) -> Iterator[tuple[str, str]]:
        """Each attribute that a trainer sets on a module or its layers, by line. A hook sets forward."""
        for tree in self.trainers.values():
            nodes, modules = [*ast.walk(tree)], {self._name}
            for node in nodes:
                match node:
                    case ast.Attribute(owner, "parameters" | "state_dict" | "train" | "eval"):
                        modules.add(ast.unparse(owner))
            inside = tuple(f"{module}." for module in modules)
            for line in (node for node in nodes if isinstance(node, ast.Assign | ast.AugAssign | ast.Expr)):
                if syntax.words(line.value) & _SETTLED_BY_TENSORS:
                    continue
                for target in ast.walk(line):
                    if isinstance(target, ast.Attribute) and ast.unparse(target).startswith(inside):
                        if isinstance(target.ctx, ast.Store):
                            yield target.attr, line_of(line)
                        elif syntax.ADDS_HOOK.fullmatch(target.attr):
                            yield "forward", line_of(line)


def _imports(tree: ast.Module) -> Iterator[list[str]]:
    """The levels of each, such as ["models", "gru", "Net"]."""
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            yield ".".join(filter(None, [vars(node).get("module"), alias.name])).split(".")
