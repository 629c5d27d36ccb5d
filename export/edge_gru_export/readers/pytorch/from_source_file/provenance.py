"""Stops where the files show that the model is another class, or another set of weights, than was read."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from edge_gru_export.readers.pytorch.from_source_file import syntax
from edge_gru_export.readers.pytorch.from_source_file.reading import ScriptReading
from edge_gru_export.readers.pytorch.from_source_file.script import AS_NAMED
from edge_gru_export.readers.state_dict import keys
from edge_gru_export.readers.state_dict.nearby import built_layers, has_layers, scripts_near
from edge_gru_export.readers.state_dict.weights import Child
from edge_gru_export.source import ReadOptions
from edge_gru_export.undecided import TrialAnswer, Undecided, Way


def require_own_class(path: Path, reading: ScriptReading, options: ReadOptions) -> None:
    """A base class, or one that another holds, takes the same tensors."""
    named, name, script = reading.builder.named, reading.class_name, reading.builder.script
    if named.get(AS_NAMED):
        return
    file = Path(str(options.model).rpartition(":")[0])
    trees = {file: script.trees[0]}
    trees |= {each: tree for each, tree in scripts_near(path, [{name}]) if not each.samefile(file)}
    pickled = reading.weights.children.get("", Child()).origin.rpartition(".")[2]
    others = [(each, found.name) for each, found in _classes(trees) if found.name == pickled]
    if pickled and pickled != name:
        problem = f"{path} holds a {pickled}, and not a {name}."
    elif not pickled and (others := [*_other_classes(trees, reading)]):
        problem = f"{path} may be from {others[0][1]}, which has the tensors of {name} and adds code to it."
    else:
        return
    as_named = {"model_args": {**named, AS_NAMED: True}}
    ways = [Way(f"As class {other} does", {"model": f"{each}:{other}"}) for each, other in others[:3]]
    raise Undecided(
        problem,
        [*ways, Way(f"If {name} alone is meant", as_named)],
        [TrialAnswer(as_named, reading.source)],
        advice="Give --model the class that was trained.",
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
        (file, node) for file, tree in trees.items() for node in tree.body if isinstance(node, ast.ClassDef)
    ]


def _other_classes(trees: Mapping[Path, ast.Module], reading: ScriptReading) -> Iterator[tuple[Path, str]]:
    """Those that hold the module under the keys' prefix, and subclasses that a script builds."""
    script, prefix = reading.builder.script, reading.weights.prefix
    if not prefix and any(recipe.is_saved for recipe in script.memory.recipes if script.is_target(recipe)):
        return
    calls = (node for tree in trees.values() for node in ast.walk(tree) if isinstance(node, ast.Call))
    called = {ast.unparse(call.func).rpartition(".")[2] for call in calls}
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
            is_other = family[each.name] and each.name in called - {reading.class_name}
            if is_other and built_layers(each) <= held:
                yield file, each.name
        elif any(has_layers(each, {level: ""}) and not _only_calls(each, level) for level in prefix):
            yield file, each.name


def _only_calls(definition: ast.ClassDef, member: str) -> bool:
    """Whether forward() hands its arguments to this member, and does nothing else."""
    forward = [method for method in syntax.methods([definition]) if method.name == "forward"][-1]
    body = forward.body[bool(ast.get_docstring(forward)) :]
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
