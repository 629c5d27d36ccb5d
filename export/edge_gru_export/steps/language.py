"""Reads and writes steps as text, such as "gru, last, leaky_relu(0.2), fc"."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from edge_gru_export import limits
from edge_gru_export.steps.vocabulary import OPERATIONS, READOUTS, SETTINGS, Settings, Value, operation
from edge_gru_kernels.errors import EdgeGruError

JOINED = "joined"  # the kind of a step such as mean+max, whose "readouts" setting is that text
_SEPARATOR = re.compile(r"(?:[,;，、→\n]|->)(?![^()]*\))")
_COMMA = re.compile(r",(?![^\[\]]*\])")  # outside a list
_CALL = re.compile(r"([^()]+?)\s*(?:\(([^()]*)\))?")


@dataclass(frozen=True, eq=False)
class Step:
    kind: str
    given: Settings = field(default_factory=dict)
    name: str = ""  # of the source's layer; an operation has none
    shown: Settings = field(default_factory=dict)  # the settings that the source records

    @property
    def label(self) -> str:
        return self.name or self.kind

    @property
    def readouts(self) -> list[str]:
        if self.kind == JOINED:
            return str(self.given["readouts"]).split("+")
        return [self.kind] if self.kind in READOUTS else []

    def setting(self, name: str) -> Value:
        return {**SETTINGS.get(self.kind, {}), **self.shown, **self.given}[name]

    def count(self, name: str, least: int = 1) -> int:
        value = str(self.setting(name))
        if not re.fullmatch(r"[0-9]{1,6}", value) or not least <= int(value) <= limits.MAX_COLUMNS:
            raise self.bad(name, f"a whole number from {least} to {limits.MAX_COLUMNS}")
        return int(value)

    def number(self, name: str) -> float:
        value = self.setting(name)
        if isinstance(value, str | tuple) or not abs(value) < 1e38:
            raise self.bad(name, "a number")
        return float(value)

    def numbers(self, name: str) -> list[float]:
        """One, or a list such as [1.5, 2]."""
        value = self.setting(name)
        listed = value if isinstance(value, tuple) else (value,)
        return [replace(self, given={name: each}).number(name) for each in listed]

    def choice(self, name: str, choices: Collection[str]) -> str:
        value = str(self.setting(name)).lower()
        if value not in choices:
            raise self.bad(name, " or ".join(choices))
        return value

    def is_none(self, name: str) -> bool:
        return str(self.setting(name)).lower() == "none"

    def flag(self, name: str) -> bool:
        return self.choice(name, ("true", "false")) == "true"

    def bad(self, name: str, wanted: str) -> EdgeGruError:
        return EdgeGruError(
            f"'{self.label}' has {name}={self.setting(name)}. Give {wanted}, as in {self.label}({name}=...)."
        )


def plain(word: str, **given: Value) -> Step:
    """An operation, or readouts joined by +."""
    return Step(JOINED, {"readouts": word}) if "+" in word else Step(word, given)


class Parser:
    """Knows the operations. A source that has layers to name extends `steps_of`."""

    operations: Sequence[str] = OPERATIONS

    def __init__(self, option: str) -> None:
        self.option = option

    def parse(self, text: str) -> list[Step]:
        limits.check_limit(self.option, len(text), 100 * limits.MAX_LAYERS, "characters")
        words = (word.strip(" \t\r'\"[]") for word in _SEPARATOR.split(text))
        steps = [step for word in words if word for step in self._word(word)]
        limits.check_limit(self.option, len(steps), limits.MAX_LAYERS, "steps")
        return [step for step in steps if step.kind != "identity"]

    def steps_of(self, name: str, arguments: str) -> list[Step]:
        """Empty if the name means nothing."""
        readouts = [operation(piece) or "" for piece in name.split("+")]
        if len(readouts) > 1 and all(kind in READOUTS for kind in readouts) and not arguments:
            return [plain("+".join(readouts))]
        return [with_arguments(Step(kind), arguments)] if (kind := operation(name)) else []

    def unknown(self, name: str, layers: Collection[str] = ()) -> str:
        near = difflib.get_close_matches(name, [*layers, *self.operations], 1)
        problem = f"'{name}' in {self.option} is {'neither a layer nor' if layers else 'not'} an operation."
        return problem + (f" Did you mean '{near[0]}'?" if near else "")

    def _word(self, word: str) -> Iterator[Step]:
        call = _CALL.fullmatch(word)
        name, arguments = (call[1], call[2] or "") if call else (word, "")
        if steps := self.steps_of(name, arguments):
            yield from steps
        elif call is None:
            raise EdgeGruError(
                f"{self.option} cannot read '{word}'. Write settings as in conv(padding=1, stride=2)."
            )
        elif not arguments and all(pieces := [self.steps_of(piece, "") for piece in word.split()]):
            yield from (step for piece in pieces for step in piece)
        else:
            raise EdgeGruError(f"{self.unknown(name)}\n  Operations: {', '.join(self.operations)}")


def with_arguments(step: Step, arguments: str, kinds: Sequence[str] = ()) -> Step:
    """`kinds` are those that the setting `kind` may give the step."""
    items = (item.rpartition("=")[::2] for item in _COMMA.split(arguments) if item.strip())
    pairs = [[side.strip(" \t'\"") for side in item] for item in items]
    given: dict[str, Value] = {name.lower(): _value(value) for name, value in pairs if name}
    if "kind" in given and kinds:
        step = replace(step, kind=replace(step, given=given).choice("kind", kinds))
    if step.kind == "identity":
        return step
    known = [*SETTINGS.get(step.kind, {}), *["kind"] * bool(kinds)]
    unnamed = [_value(value) for name, value in pairs if not name]
    if len(unnamed) > len(SETTINGS.get(step.kind, {})) or not given.keys() <= set(known):
        raise EdgeGruError(
            f"'{step.label}' cannot take ({arguments}). "
            + (f"Its settings are {', '.join(known)}." if known else "It has no settings.")
        )
    given = dict(zip(known, unnamed, strict=False)) | given
    if len(given) < len(pairs):
        raise EdgeGruError(f"'{step.label}' is given a setting twice in ({arguments}). Give each once.")
    return replace(step, given=given)


def as_text(steps: Sequence[Step], taken: Collection[str] = ()) -> str:
    """What a Parser reads as these steps, in a source whose layers have the `taken` names."""
    words = []
    for step in steps:
        word = step.name or (f"F.{step.kind}" if step.kind in taken else step.kind)
        settings = ",".join(
            _written(v) if k in ("name", "by", "readouts") else f"{k}={_written(v)}"
            for k, v in step.given.items()
        )
        words.append(settings if step.kind == JOINED else f"{word}({settings})" if settings else word)
    return ",".join(words)


def _written(value: Value) -> str:
    return str(list(value) if isinstance(value, tuple) else value)


def _value(text: str) -> Value:
    try:
        if text.startswith("[") and text.endswith("]"):
            return tuple(map(float, text[1:-1].split(",")))
        number = float(text)
    except ValueError:
        return text
    if not math.isfinite(number):
        return text
    return int(number) if number.is_integer() and abs(number) < 1e9 else number
