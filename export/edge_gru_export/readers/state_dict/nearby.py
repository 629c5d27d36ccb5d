"""Finds classes near a checkpoint that have its layers, by reading text. Nothing is imported or run."""

from __future__ import annotations

import ast
import itertools
import json
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from edge_gru_export.readers.state_dict.parts import Part

_USUAL_FOLDERS = ("src", "model", "models", "net", "nets", "networks", "scripts", "notebooks")
_MOST_ENTRIES = 2000  # of one folder
_MOST_FILES = 200
_MOST_BYTES = 64 << 20  # read in all; a notebook holds its pictures too
_MOST_CODE = 1 << 20  # characters parsed at once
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
    scripts = (file for file in files if file.suffix in (".py", ".ipynb") and os.path.isfile(file))  # noqa: PTH113
    left = _MOST_BYTES
    for script in itertools.islice(scripts, _MOST_FILES):
        if (size := script.stat().st_size) <= left:
            left -= size
            yield script


def _folders(checkpoint: Path) -> list[Path]:
    """Its own, the one above, and the rest up to the current one; and in each, those that hold code."""
    here, current = checkpoint.absolute().parent.resolve(), Path.cwd()
    above = [*here.parents[:1], *(folder for folder in here.parents if folder.is_relative_to(current))]
    folders = []
    for folder in dict.fromkeys([here, *above]):
        inside = (each for each in _entries(folder) if each.name in _USUAL_FOLDERS or _is_package(each))
        folders += [folder, *inside]
    return [
        each.relative_to(current) if each.is_relative_to(current) else each for each in dict.fromkeys(folders)
    ]


def _is_package(folder: Path) -> bool:
    return os.path.isfile(folder / "__init__.py")  # noqa: PTH113 (Path.is_file raises where rights are lacking)


def _entries(folder: Path) -> list[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        return sorted(folder / entry.name for entry in itertools.islice(entries, _MOST_ENTRIES))
    return []


def _classes(script: Path) -> Iterator[ast.ClassDef]:
    """A file or a cell that is not valid Python has none."""
    unreadable = suppress(
        OSError, ValueError, SyntaxError, LookupError, TypeError, RecursionError, MemoryError
    )
    pieces = []
    with unreadable:
        pieces = [script.read_bytes()] if script.suffix == ".py" else _code_cells(script)
    for code in pieces:
        if b"forward" in code and len(code) <= _MOST_CODE:
            body = []
            with unreadable, warnings.catch_warnings():
                warnings.simplefilter("ignore")
                body = ast.parse(code).body
            yield from (node for node in body if isinstance(node, ast.ClassDef))


def _code_cells(notebook: Path) -> list[bytes]:
    cells = (cell for cell in json.loads(notebook.read_bytes())["cells"] if cell["cell_type"] == "code")
    lines = ("".join(cell["source"]).splitlines() for cell in cells)
    return ["\n".join(line for line in cell if not line.startswith(("!", "%"))).encode() for cell in lines]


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
