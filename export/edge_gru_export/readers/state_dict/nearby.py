"""Finds classes near a checkpoint that have its layers, by reading text. Nothing is imported or run."""

from __future__ import annotations

import ast
import itertools
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from edge_gru_export.readers.state_dict.parts import CLASSES, Part
from edge_gru_export.readers.untrusted_files.scripts import parse
from edge_gru_export.steps.vocabulary import RECURRENT
from edge_gru_kernels.errors import EdgeGruError

_USUAL_FOLDERS = re.compile(
    r"(?i)src|code|lib|train(ing)?|(model|module|layer|net|network|script|notebook)s?"
)
_MOST_ENTRIES = 2000  # of one folder
_MOST_FILES = 200
_MOST_BYTES = {".py": 4 << 20, ".ipynb": 32 << 20}  # in all; a notebook holds its pictures too
_TELLING_KINDS = (*RECURRENT, "linear", "conv", "embedding")
_KINDS = {name: kind for name, kind in CLASSES.items() if kind in _TELLING_KINDS}


@dataclass(frozen=True)
class NearbyScript:
    path: Path
    tree: ast.Module
    defining: Callable[
        [str], list[NearbyScript]
    ]  # the scripts nearby that have a class or function of this name

    def calls(self, name: str) -> bool:
        calls = (node for node in self._nodes if isinstance(node, ast.Call))
        return any(self.torch_name(call.func) == name for call in calls)

    def own_class(self, maker: ast.expr) -> NearbyClass | None:
        """One of this script, or one that it imports from another nearby."""
        if definition := self._class(vars(maker).get("id")):
            return NearbyClass(self, definition)
        if self.torch_name(maker):
            return None
        *modules, name = (self._imported(maker) or f"{self._imports['*']}.{ast.unparse(maker)}").split(".")
        others = self.defining(name) if name.isidentifier() else []
        files = [each for each in others if each.path.stem in modules]
        files = files or [each for each in others if each.path.absolute().parent.name in modules]
        if len(files) == 1 and (definition := files[0]._class(name)):
            return NearbyClass(files[0], definition)
        return None

    def is_others_class(self, maker: ast.expr) -> bool:
        """Whether it is imported from outside PyTorch, is named as classes are, and is no function nearby."""
        *modules, name = self._imported(maker).split(".")
        if "nn" in modules or self.torch_name(maker) or not re.match("[A-Z].*[a-z]", name):
            return False
        return all(each._class(name) for each in self.defining(name))

    def _imported(self, maker: ast.expr) -> str:
        """Such as "torch.nn.Conv1d" for nn.Conv1d. Empty for what no import names."""
        first, *rest = ast.unparse(maker).split(".")
        is_imported = first in self._imports and not self._class(first)
        return ".".join([self._imports[first], *rest]) if is_imported else ""

    def torch_name(self, maker: ast.expr) -> str:
        """Such as "Conv1d" for nn.Conv1d. Empty for what was not imported from PyTorch."""
        path = self._imported(maker)
        return path.rpartition(".")[2] if path.startswith("torch.") else ""

    def assigned(self, definition: ast.ClassDef, name: str) -> list[ast.expr | None]:
        """What the class or a subclass gives to this attribute, and what the script gives to any object's."""
        family = [definition]
        for each in self._classes:
            family += [each] * any(self._class(vars(base).get("id")) in family for base in each.bases)
        inside = {node for each in family for node in ast.walk(each)}
        return [
            value
            for node in self._nodes
            for owner, attribute, value in _assignments(node)
            if attribute == name and (owner != "self" or node in inside)
        ]

    def _class(self, name: str | None) -> ast.ClassDef | None:
        return next((each for each in reversed(self._classes) if each.name == name), None)

    @cached_property
    def _nodes(self) -> list[ast.AST]:
        return [node for node in ast.walk(self.tree) if isinstance(node, ast.stmt | ast.Call)]

    @cached_property
    def _classes(self) -> list[ast.ClassDef]:
        return [node for node in self._nodes if isinstance(node, ast.ClassDef)]

    @cached_property
    def _imports(self) -> dict[str, str]:
        """A notebook may have lost the cell with the usual two. "*" has the modules of all `import *`."""
        paths = {"torch": "torch", "nn": "torch.nn", "*": ""}
        for node in self._nodes:
            match node:
                case ast.ImportFrom(module, [ast.alias("*")]):
                    paths["*"] += f".{module}"
                case ast.ImportFrom(module, names):
                    paths |= {each.asname or each.name: f"{module}.{each.name}" for each in names}
                case ast.Import(names):
                    paths |= {(top := each.name.partition(".")[0]): top for each in names if not each.asname}
                    paths |= {each.asname: each.name for each in names if each.asname}
        return paths


@dataclass(frozen=True)
class NearbyClass:
    script: NearbyScript
    definition: ast.ClassDef
    prefix: str = ""  # of the checkpoint's keys, such as a trainer's "model."

    @property
    def model(self) -> str:
        return f"{self.script.path}:{self.definition.name}"


def classes_near(checkpoint: Path, parts: Sequence[Part]) -> list[NearbyClass]:
    """The nearest first."""
    layers = {part.name: part.kind for part in parts if part.tensors}
    names = {"": layers}
    if len(tops := {name.partition(".")[0] for name in layers}) == 1 and all("." in name for name in layers):
        names[f"{tops.pop()}."] = {name.partition(".")[2]: kind for name, kind in layers.items()}
    words = [{"forward", *(name.partition(".")[0] for name in each)} for each in names.values()]

    @cache
    def defining(name: str) -> list[NearbyScript]:
        found = scripts_near(checkpoint, [{f"class {name}"}, {f"def {name}("}])
        return [NearbyScript(path, tree, defining) for path, tree in found if name in _defined(tree)]

    return [
        NearbyClass(script, definition, prefix)
        for script in (NearbyScript(*each, defining) for each in scripts_near(checkpoint, words))
        for definition in script.tree.body
        for prefix, each in names.items()
        if isinstance(definition, ast.ClassDef) and has_layers(definition, each)
    ]


def _defined(tree: ast.Module) -> set[str]:
    return {node.name for node in tree.body if isinstance(node, ast.ClassDef | ast.FunctionDef)}


def scripts_near(checkpoint: Path, words: Sequence[set[str]]) -> list[tuple[Path, ast.Module]]:
    """Those that have all of one set of words, and can be read as Python."""
    found = []
    for script in _scripts(checkpoint):
        with (
            suppress(EdgeGruError, OSError, ValueError, RecursionError, MemoryError),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            content = script.read_bytes()
            if any(all(word.encode() in content for word in each) for each in words):
                found.append((script, parse(script)))
    return found


def _scripts(checkpoint: Path) -> Iterator[Path]:
    """Those in the folders around it, after the program that is running."""
    folders = _folders(checkpoint)
    program = Path(getattr(sys.modules.get("__main__"), "__file__", None) or "")
    is_listed = program.resolve().parent in map(Path.resolve, folders)
    files = itertools.chain([] if is_listed else [program], *map(_entries, folders))
    scripts = (file for file in files if file.suffix in _MOST_BYTES and _is_file(file))
    left = dict(_MOST_BYTES)
    for script in itertools.islice(scripts, _MOST_FILES):
        if (size := script.stat().st_size) <= left[script.suffix]:
            left[script.suffix] -= size
            yield script


def _folders(checkpoint: Path) -> list[Path]:
    """Its own, the one above, and the rest up to the current one; and in each, those that hold code."""
    here, current = checkpoint.absolute().parent.resolve(), Path.cwd()
    above = [*here.parents[:1], *(folder for folder in here.parents if folder.is_relative_to(current))]
    folders = []
    for folder in dict.fromkeys([here, *above]):
        inside = (
            each
            for each in _entries(folder)
            if _USUAL_FOLDERS.fullmatch(each.name) or _is_file(each / "__init__.py")
        )
        folders += [folder, *inside]
    return [
        each.relative_to(current) if each.is_relative_to(current) else each for each in dict.fromkeys(folders)
    ]


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises where rights are lacking)


def _entries(folder: Path) -> list[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        return sorted(folder / entry.name for entry in itertools.islice(entries, _MOST_ENTRIES))
    return []


def has_layers(definition: ast.ClassDef, layers: Mapping[str, str]) -> bool:
    """Whether it sets each layer's name, none to another kind of layer, and always builds no other."""
    if not {"__init__", "forward"} <= {vars(node).get("name") for node in definition.body}:
        return False
    made: dict[str, set[str]] = {}
    for name, kind in itertools.chain.from_iterable(map(_attributes, ast.walk(definition))):
        made.setdefault(name, set()).add(kind)
    held = {name.partition(".")[0]: "" if "." in name else kind for name, kind in layers.items()}
    return built_layers(definition) <= held.keys() and all(
        made.get(name, set())
        & {"", kind, *(("linear", "embedding") if kind in ("linear", "embedding") else ())}
        for name, kind in held.items()
    )


def built_layers(definition: ast.ClassDef) -> set[str]:
    """The names of the layers with weights that its constructor always builds."""
    own = (node for node in definition.body if isinstance(node, ast.FunctionDef) and node.name == "__init__")
    return {name for method in own for node in method.body for name, kind in _attributes(node) if kind}


def values_of(definition: ast.ClassDef, member: str) -> list[ast.expr]:
    """What the class gives to this part of `self`."""
    found = itertools.chain.from_iterable(map(_assignments, ast.walk(definition)))
    return [value for owner, name, value in found if (owner, name) == ("self", member) and value]


def _attributes(node: ast.AST) -> Iterator[tuple[str, str]]:
    """Each name that a statement gives to a part of `self`, with the kind of layer where that shows."""
    for owner, name, value in _assignments(node):
        match owner, value:
            case "self", ast.Call(ast.Attribute(_, maker) | ast.Name(maker)):
                yield name, _KINDS.get(maker, "")
            case "self", _:
                yield name, ""


def _assignments(node: ast.AST) -> Iterator[tuple[str, str, ast.expr | None]]:
    """The owner, the name and the value of each attribute that a statement sets."""
    match node:
        case ast.Assign(targets, value):
            for target in targets:
                yield from _assigned(target, value)
        case ast.AnnAssign(target, _, ast.expr() as value):
            yield from _assigned(target, value)
        case ast.Call(ast.Attribute(ast.Name(owner), method), [ast.Constant(str(name)), *rest]):
            if method in ("register_buffer", "register_parameter", "add_module"):
                yield owner, name, next(iter(rest), None)


def _assigned(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, str, ast.expr]]:
    match target, value:
        case ast.Tuple(targets), ast.Tuple(values):
            yield from itertools.chain.from_iterable(map(_assigned, targets, values))
        case ast.Attribute(owner, name), _:
            yield vars(owner).get("id", ""), name, value
