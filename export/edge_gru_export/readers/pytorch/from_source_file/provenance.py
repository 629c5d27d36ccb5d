"""Stops where the files show that the model is another class, or another set of weights, than was read."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from edge_gru_export.readers.pytorch.from_source_file import syntax
from edge_gru_export.readers.pytorch.from_source_file.checkpoint import Checkpoint
from edge_gru_export.readers.pytorch.from_source_file.other_scripts import trains
from edge_gru_export.readers.pytorch.from_source_file.reading import ScriptReading
from edge_gru_export.readers.pytorch.from_source_file.script import AS_NAMED
from edge_gru_export.readers.state_dict import keys
from edge_gru_export.readers.state_dict.nearby import built_layers, values_of
from edge_gru_export.readers.state_dict.weights import Child
from edge_gru_export.source import ReadOptions
from edge_gru_export.undecided import TrialAnswer, Undecided, Way


def require_own_class(
    checkpoint: Checkpoint, reading: ScriptReading, options: ReadOptions, agrees: Callable[[str], bool | None]
) -> None:
    """A base class, or one that another holds, takes the same tensors.

    `agrees` reads another class of the named file, and gives None if that does not fit the checkpoint.
    Classes of other files are judged by their text, since those were not given to be run.
    """
    path, named, name = checkpoint.path, reading.builder.named, reading.class_name
    if named.get(AS_NAMED):
        return
    script, prefix = reading.builder.script, reading.weights.prefix
    file = Path(str(options.model).rpartition(":")[0])
    trees = {file: script.trees[0], **script.others.having(name, *(f"self.{level}" for level in prefix))}
    if pickled := reading.weights.children.get("", Child()).origin.rpartition(".")[2]:
        others = [(each, found.name) for each, found in _classes(trees) if found.name == pickled]
    else:
        # A holder may fail to fit only because its member is built elsewhere, so it must agree.
        others = [
            (each, other)
            for each, other in _holders(trees, reading)
            if each != file or not agrees(f"{file}:{other}")
        ]
        others += [
            (each, other)
            for each, other in _subclasses(trees, reading)
            if each != file or agrees(f"{file}:{other}") is False
        ]
    if pickled not in ("", name):
        problem = f"{path} holds a {pickled}, and not a {name}."
    elif others and not pickled:
        problem = f"{path} may be from {others[0][1]}, which has the tensors of {name} and adds code to it."
    elif any(map(str.isdecimal, prefix)):
        problem = f"{path} is from a Sequential that holds a {name}, and does not record its other steps."
    else:
        return
    as_named = {"model_args": {**named, AS_NAMED: True}}
    ways = [
        Way(
            f"As class {other} does",
            {"model": [*checkpoint.other_scripts(each, other).models, f"{each}:{other}"][0]},
        )
        for each, other in others[:3]
        if other
        in (
            vars(node).get("name") for node in trees[each].body
        )  # one inside a function has no name for --model
    ]
    raise Undecided(
        problem,
        [*ways, Way(f"If {name} alone is meant", as_named)],
        [TrialAnswer(as_named, reading.source)],
        advice="Give --model the class that was trained, or a function that builds the whole module.",
    )


def require_own_weights(path: Path, reading: ScriptReading, options: ReadOptions) -> None:
    """`expected` picks among the sets by itself."""
    weights = reading.weights
    read = _keys_read(reading.builder.script.trees) - {*weights.place.split(".")}
    loaded = [place for place in weights.others if read & {*place.split(".")}]
    if loaded and not options.search:
        places = filter(None, [*loaded, weights.place])
        raise Undecided(
            f"{path} holds several sets of weights, and the script loads those under {keys.listed(loaded)}.",
            [Way(f"Those under {each}", {"only": keys.joined(each, options.only or "")}) for each in places],
        )


def _classes(trees: Mapping[Path, ast.Module]) -> list[tuple[Path, ast.ClassDef]]:
    return [
        (file, node)
        for file, tree in trees.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.ClassDef)
    ]


def _holders(trees: Mapping[Path, ast.Module], reading: ScriptReading) -> Iterator[tuple[Path, str]]:
    """The classes that may hold the module under the keys' prefix, and do more than call it."""
    prefix, classes = reading.weights.prefix, _classes(trees)
    definitions = [*reading.builder.script.definitions, *(each for _, each in classes)]
    networks = {"nn", *(each.name for each in definitions if syntax.is_network(each))}
    for (file, each), level in itertools.product(classes, prefix):
        bases = set().union(*map(syntax.words, each.bases))
        family = [
            *(base for base in definitions if isinstance(base, ast.ClassDef) and base.name in bases),
            each,
        ]
        built = [syntax.words(value) for member in family for value in values_of(member, level)]
        forwards = [method for method in syntax.methods(family) if method.name == "forward"]
        if built and forwards and built_layers(each) <= {level} and not _only_calls(forwards[-1], level):
            is_another = all(words & networks and reading.class_name not in words for words in built)
            yield from [] if is_another and level == prefix[-1] else [(file, each.name)]


def _subclasses(trees: Mapping[Path, ast.Module], reading: ScriptReading) -> Iterator[tuple[Path, str]]:
    """Those that change what the class runs, and that may have been trained."""
    script = reading.builder.script
    if script.saves_target() and not reading.weights.prefix:
        return
    run = syntax.reached(["forward"], syntax.methods(script.definitions)) | {"__init__", "__call__"}
    held = {key.partition(".")[0] for key in reading.weights.tensors}
    family = {reading.class_name: False}  # whether each changes what the first computes
    for file, each in _classes(trees):
        if bases := [family[word] for base in each.bases for word in syntax.words(base) & family.keys()]:
            own = (
                {node.name} if isinstance(node, syntax.Definition) else syntax.words(node)
                for node in each.body
            )
            family[each.name] = any(bases) or any(names & run for names in own)
            if family[each.name] and each.name != reading.class_name and built_layers(each) <= held:
                users = [script.trees[0], *script.others.having(each.name).values()]
                yield from [(file, each.name)] * any(_may_train(tree, each.name) for tree in users)


def _may_train(tree: ast.Module, name: str) -> bool:
    """Whether a script uses this class, and is not one that only loads a checkpoint."""
    inside = [node.body for node in tree.body if isinstance(node, ast.ClassDef) and node.name != name]
    outside = [
        node
        for node in tree.body
        if not isinstance(node, ast.ClassDef) and "__all__" not in syntax.words(node)
    ]
    is_used = any(name in syntax.words(node) for node in itertools.chain(outside, *inside))
    return is_used and (trains(tree) or "load_state_dict" not in syntax.words(tree))


def _only_calls(forward: syntax.FunctionNode, member: str) -> bool:
    """Whether it hands its arguments to this member, and does nothing else."""
    body = forward.body[bool(ast.get_docstring(forward)) :]
    match body:
        case [ast.Assign([ast.Name(name)], value), ast.Return(ast.Name(returned))] if name == returned:
            body = [ast.Return(value)]
    match body:
        case [ast.Return(ast.Call(function, args, keywords))]:
            values = [*(vars(each).get("value") if isinstance(each, ast.Starred) else each for each in args)]
            values += [each.value for each in keywords]
            is_member = ast.unparse(function).removesuffix(".forward") == f"self.{member}"
            return is_member and all(isinstance(value, ast.Name) for value in values)
    return False


def _keys_read(trees: Sequence[ast.AST]) -> set[str]:
    """The strings that a script which loads a file takes from any dict."""
    words = set().union(*map(syntax.words, trees))
    read: set[str] = set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        match node:
            case ast.Subscript(_, key, ast.Load()) | ast.Call(ast.Attribute(_, "get" | "pop"), [key, *_]):
                read |= set() if isinstance(key, ast.Name) else syntax.words(key)
            case ast.Call(ast.Attribute(_, "load_state_dict"), [ast.Subscript(_, key), *_]):
                read |= set() if isinstance(key, ast.Constant) else words  # a variable may hold any of them
    return read if words & {"load", "load_state_dict"} else set()
