"""Finds classes near a checkpoint that have its layers, by reading text. Nothing is imported or run."""

from __future__ import annotations

import ast
import itertools
import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from edge_gru_export.readers.state_dict.parts import Part
from edge_gru_export.readers.untrusted_files.scripts import parse
from edge_gru_kernels.errors import EdgeGruError

_USUAL_FOLDERS = re.compile(r"(?i)src|code|lib|train(ing)?|(model|net|network|script|notebook)s?")
_MOST_ENTRIES = 2000  # of one folder
_MOST_FILES = 200
_MOST_BYTES = {".py": 4 << 20, ".ipynb": 32 << 20}  # in all; a notebook holds its pictures too
_MOST_CLASSES = 3
_KINDS = {
    **dict.fromkeys(("GRU", "GRUCell"), "gru"),
    **dict.fromkeys(("LSTM", "LSTMCell"), "lstm"),
    **dict.fromkeys(("RNN", "RNNCell"), "rnn"),
    "Linear": "linear",
    "Conv1d": "conv",
    "Embedding": "embedding",
}


def classes_near(checkpoint: Path, parts: Sequence[Part]) -> list[str]:
    """Values for --model, the nearest first."""
    layers = {part.name: part.kind for part in parts if part.tensors}
    names = [layers]
    if len({name.partition(".")[0] for name in layers}) == 1 and all("." in name for name in layers):
        names.append({name.partition(".")[2]: kind for name, kind in layers.items()})  # a trainer's "model."
    found = (
        f"{script}:{definition.name}"
        for script in _scripts(checkpoint)
        for definition in _classes(script)
        if any(_has_layers(definition, each) for each in names)
    )
    return list(dict.fromkeys(itertools.islice(found, _MOST_CLASSES)))


def _scripts(checkpoint: Path) -> Iterator[Path]:
    files = (entry for folder in _folders(checkpoint) for entry in _entries(folder))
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


def _classes(script: Path) -> list[ast.ClassDef]:
    """A file that cannot be read as Python has none."""
    with suppress(EdgeGruError, OSError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if b"forward" in script.read_bytes():
            return [node for node in parse(script).body if isinstance(node, ast.ClassDef)]
    return []


def _has_layers(definition: ast.ClassDef, layers: Mapping[str, str]) -> bool:
    """Whether it sets each layer's name, none to another kind of layer, and always builds no other."""
    methods = {node.name: node for node in definition.body if isinstance(node, ast.FunctionDef)}
    if not {"__init__", "forward"} <= methods.keys():
        return False
    made: dict[str, set[str]] = {}
    for name, kind in itertools.chain.from_iterable(map(_attributes, ast.walk(definition))):
        made.setdefault(name, set()).add(kind)
    always = {name for node in methods["__init__"].body for name, kind in _attributes(node) if kind}
    held = {name.partition(".")[0]: "" if "." in name else kind for name, kind in layers.items()}
    return always <= held.keys() and all(
        made.get(name, set())
        & {"", kind, *(("linear", "embedding") if kind in ("linear", "embedding") else ())}
        for name, kind in held.items()
    )


def _attributes(node: ast.AST) -> Iterator[tuple[str, str]]:
    """Each name that a statement gives to a part of `self`, with the kind of layer where that shows."""
    match node:
        case ast.Assign(targets, value):
            for target in targets:
                yield from _assigned(target, value)
        case ast.AnnAssign(target, _, ast.expr() as value):
            yield from _assigned(target, value)
        case ast.Call(ast.Attribute(ast.Name("self"), method), [ast.Constant(str(name)), *_]):
            if method in ("register_buffer", "register_parameter", "add_module"):
                yield name, ""


def _assigned(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, str]]:
    match target, value:
        case ast.Tuple(targets), ast.Tuple(values):
            yield from itertools.chain.from_iterable(map(_assigned, targets, values))
        case ast.Attribute(ast.Name("self"), name), ast.Call(ast.Attribute(_, maker) | ast.Name(maker)):
            yield name, _KINDS.get(maker, "")
        case ast.Attribute(ast.Name("self"), name), _:
            yield name, ""
