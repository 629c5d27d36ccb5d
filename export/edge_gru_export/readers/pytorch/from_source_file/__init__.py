"""Reads a checkpoint into the module that --model FILE.py:NAME names, without running the script.

A value that decides the outputs has to come from the script's constants, the checkpoint or the user.
Otherwise the reader raises Undecided, with the values to offer and to try on the data's `expected`.

`script` steps through the file and notes a `recipe` for each module that it would build. `building` picks
one, `settings` lists what it depends on, and `fitting` finds the sizes that suit the `checkpoint`. `reading`
does all that once; this file does it again for each value that is in doubt.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.nodes import Delay
from edge_gru_export.readers.pytorch.from_source_file.building import CannotBuild
from edge_gru_export.readers.pytorch.from_source_file.checkpoint import Checkpoint, DoesNotFit
from edge_gru_export.readers.pytorch.from_source_file.interpreter import code_of
from edge_gru_export.readers.pytorch.from_source_file.library_calls import HAS_ACCELERATOR
from edge_gru_export.readers.pytorch.from_source_file.other_scripts import OtherScripts
from edge_gru_export.readers.pytorch.from_source_file.provenance import require_own_class, require_own_weights
from edge_gru_export.readers.pytorch.from_source_file.reading import (
    Lacking,
    ScriptReading,
    Unchanged,
    reaching,
    read_once,
)
from edge_gru_export.readers.pytorch.from_source_file.rival_values import rival_values
from edge_gru_export.readers.pytorch.from_source_file.script import (
    AS_NAMED,
    CELLS_AS_RUN,
    IGNORE_LINES,
    Default,
)
from edge_gru_export.readers.pytorch.from_source_file.settings import is_idle, name_of, spelled
from edge_gru_export.readers.pytorch.from_source_file.unknown import Unknown
from edge_gru_export.source import ReadOptions, Source
from edge_gru_export.undecided import TrialAnswer, Undecided, Way
from edge_gru_kernels.errors import EdgeGruError

MAX_CANDIDATES = 24
_OTHER_REMEDIES = (
    "Or add `expected` to the data, or export the live module with edge_gru.export(module, path)."
)


def read_with_class(path: Path, root: object, options: ReadOptions) -> Source:
    checkpoint = Checkpoint(path, root, options)
    try:
        return _read(checkpoint, options)
    except (CannotBuild, DoesNotFit) as error:
        file, _, name = str(options.model).rpartition(":")
        if ways := _trainers(checkpoint.other_scripts(Path(file), name)):
            raise Undecided(str(error), ways) from error
        raise


def _read(checkpoint: Checkpoint, options: ReadOptions) -> Source:
    try:
        reading = read_once(checkpoint, options)
    except Lacking as lacking:
        return _settle_unknown(checkpoint, options, lacking)
    require_own_class(checkpoint, reading, options, partial(_agrees, checkpoint, options, reading))
    require_own_weights(checkpoint.path, reading, options)
    told = {*checkpoint.hyperparameters, *reading.builder.named}
    defaults = {key: each for key, each in reading.builder.script.defaults.items() if key not in told}
    names = [key for key in defaults if not is_idle(key)]
    reached = reaching(checkpoint, options, reading, names) if names else []
    rivals = {key: _rivals(checkpoint, options, reading, key) for key in reached}
    if not (open_values := {key: defaults[key].value for key, found in rivals.items() if found}):
        return reading.source

    def choice(values: Mapping[str, Any]) -> dict[str, Any]:
        return {"model_args": {**reading.builder.named, **open_values, **values}}

    others = [({key: value}, source) for key, found in rivals.items() for value, source in found]
    offered = [values for values, source in others if source and _is_listed(values, defaults)]
    raise Undecided(
        f"The outputs of {options.model} depend on {', '.join(map(repr, open_values))}. The script has only "
        "defaults, and the checkpoint does not record what it was trained with.",
        [
            *_trainers(reading.builder.script.others),
            Way("The defaults", choice({})),
            *(Way(_label(each), choice(each)) for each in offered[:6]),
        ],
        [TrialAnswer(choice(values), source) for values, source in [({}, reading.source), *others] if source],
        advice=f"Put in the values that you trained with. {_OTHER_REMEDIES}",
    )


def _agrees(checkpoint: Checkpoint, options: ReadOptions, usual: ScriptReading, model: str) -> bool | None:
    """Whether this other class is known to give the same network. None if it does not fit the checkpoint."""
    other = replace(options, model=model, model_args={**usual.builder.named, AS_NAMED: True}, search=False)
    try:
        return _is_same(_read(checkpoint, other).graph, usual.source.graph)
    except EdgeGruError as error:
        return None if isinstance(error, DoesNotFit) else False


def _trainers(others: OtherScripts) -> list[Way]:
    """The script that trained a class shows what the file that defines it leaves open."""
    return [
        Way(f"As {Path(each.rpartition(':')[0]).name} builds it", {"model": each})
        for each in others.models[:3]
    ]


def _rivals(
    checkpoint: Checkpoint, options: ReadOptions, usual: ScriptReading, key: str
) -> list[tuple[Any, Source | None]]:
    """Other values that fit the weights and change the network, each with its source if that can be read."""
    script = usual.builder.script
    found: list[tuple[Any, Source | None]] = []
    failed: list[tuple[Any, Source | None]] = []
    is_tested = False
    for value in rival_values(key, script.defaults[key], script.trees):
        try:
            source = read_once(checkpoint, options, {key: value}, usual).source
            found += [] if _is_same(source.graph, usual.source.graph) else [(value, source)]
            is_tested = True
        except Unchanged:
            continue
        except DoesNotFit:
            is_tested = True
        except (EdgeGruError, Lacking) as error:
            is_built = error.is_fitted if isinstance(error, Lacking) else not isinstance(error, CannotBuild)
            # Code for a GPU that fails here only says where the numbers are kept, and a cell that
            # was run again may come after those that need it.
            (found if is_built and key not in (HAS_ACCELERATOR, CELLS_AS_RUN) else failed).append(
                (value, None)
            )
    # A word may name anything, as in getattr(nn, word), so failing to find another proves nothing.
    default = script.defaults[key]
    is_word = isinstance(default.value, str) and not default.choices
    return found or (failed if is_word and not is_tested else [])


def _settle_unknown(checkpoint: Checkpoint, options: ReadOptions, lacking: Lacking) -> Source:
    """The checkpoint may tell which of a class's definitions is meant. All else is for the user or data."""
    unknown, named = lacking.unknown, lacking.named
    name, line = name_of(unknown._name or "a value"), unknown._line
    if unknown._failure:
        raise EdgeGruError(f"{options.model} needs '{name}', but {unknown._failure}. Install or mend it.")
    values = [spelled(each) for each in unknown._choices if not isinstance(each, Unknown)]
    is_definition = len(unknown._choices) > 1 and all(map(code_of, unknown._choices))
    ways = [Way(_label({name: value}), {"model_args": {**named, name: value}}) for value in values]
    if line in (setters := lacking.script.set_elsewhere().values()):
        changed = f"'{name}'" if unknown._name else "the module"
        problem = f"{line} changes {changed} if training ran it, and the checkpoint does not hold that."
        lines = [*named.get(IGNORE_LINES, ()), *dict.fromkeys(setters)]
        ways = [Way("If it did not", {"model_args": {**named, IGNORE_LINES: lines}})]
        remedy = (
            f"""give the value, as in --model-args '{{"{name}": ...}}'"""
            if unknown._name
            else "name that script with --model"
        )
        advice = f"If it did, {remedy}. {_OTHER_REMEDIES}"
    elif not unknown._name and line:
        problem = f"{line} may change the module of {options.model}, in a way that cannot be followed."
        ways = [
            Way(
                "If it does not",
                {"model_args": {**named, IGNORE_LINES: [*named.get(IGNORE_LINES, ()), line]}},
            )
        ]
        advice = "If it does, export the live module with edge_gru.export(module, path)."
    elif is_definition:
        problem, advice = (
            f"'{name}' is defined more than once, and the checkpoint does not tell which is meant.",
            "",
        )
    else:
        where = f"{line} leaves unknown" if line else "is not a constant of the script"
        problem = f"{options.model} needs '{name}', which {where}, and which does not show in the checkpoint."
        advice = f"""Give it, as in --model-args '{{"{name}": ...}}'. {_OTHER_REMEDIES}"""
        rivals = rival_values(name, Default(next(iter(values), None)), lacking.script.trees)
        values += [rival for rival in rivals if rival not in values]
    tried = [way.options for way in ways] + [
        {"model_args": {**named, name: value}} for value in values[len(ways) :]
    ]
    if is_definition:
        fitting = [way for way in ways if _fits(checkpoint, replace(options, **way.options))]
        if len(fitting) < 2:
            return _read(checkpoint, replace(options, **(fitting or ways)[-1].options))
    can_try = options.search and name not in named
    candidates = islice(_candidates(checkpoint, options, tried), MAX_CANDIDATES * can_try)
    raise Undecided(
        problem, [*_trainers(lacking.script.others), *ways], [*candidates], advice=advice
    ) from None


def _fits(checkpoint: Checkpoint, options: ReadOptions) -> bool:
    try:
        read_once(checkpoint, options)
    except (EdgeGruError, Lacking) as error:
        return not isinstance(error, DoesNotFit)
    return True


def _candidates(
    checkpoint: Checkpoint, options: ReadOptions, tried: Sequence[Mapping[str, Any]]
) -> Iterator[TrialAnswer]:
    for choice in tried:
        with suppress(EdgeGruError):
            try:
                yield TrialAnswer(choice, _read(checkpoint, replace(options, **choice)))
            except Undecided as further:
                yield from further.candidates


def _is_listed(values: Mapping[str, Any], defaults: Mapping[str, Default]) -> bool:
    """Whether the script itself speaks of this value: other numbers were only made up for the trial."""
    return all(
        defaults[key].choices
        or isinstance(value, bool)
        or (isinstance(value, str) and not value.startswith("not "))
        for key, value in values.items()
    )


def _label(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value!r}" for key, value in values.items())


def _wiring(graph: Graph) -> object:
    places = {node: place for place, node in enumerate(graph.nodes)}
    ends = [(places[end.node], end.axes) for end in graph.inputs + graph.outputs]
    feeds = [places[node.feed] for node in graph.nodes if isinstance(node, Delay)]
    return ends, feeds, [[places[source] for source in node.sources] for node in graph.nodes]


def _is_same(first: Graph, second: Graph) -> bool:
    return _wiring(first) == _wiring(second) and all(
        type(one) is type(other)
        and all(
            np.array_equal(getattr(one, field.name), getattr(other, field.name))
            for field in fields(one)
            if field.name not in ("sources", "_feed", "name", "serial")
        )
        for one, other in zip(first.nodes, second.nodes, strict=True)
    )
