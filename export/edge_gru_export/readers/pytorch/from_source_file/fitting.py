"""Finds the sizes at which a module has the checkpoint's tensors, by building it and watching its shapes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from edge_gru_export.readers.pytorch.from_source_file.settings import ModuleSettings, name_of
from edge_gru_export.readers.pytorch.from_source_file.unknown import Needed

Shapes = Mapping[str, tuple[int, ...]]
Values = dict[str, Any]
Effect = dict[tuple[str, int], int]  # how each axis of each tensor changed; axis -1 if it came or went
MAX_ROUNDS = 24
MAX_DEPTH = 8
_CELLS = (("gru", "lstm", "rnn"), ("GRU", "LSTM", "RNN"))
_FILLS = ("uniform_", "normal_", "kaiming_uniform_", "fill_", "zero_")


class _Unfilled(TorchFunctionMode):
    """Only shapes matter here, and drawing the weights is most of a constructor's time."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        return (args[0] if args else kwargs["tensor"]) if func.__name__ in _FILLS else func(*args, **kwargs)


class Fitter:
    def __init__(self, settings: ModuleSettings, shapes_of: Callable[[Any], tuple[Shapes, Shapes]]) -> None:
        """`shapes_of` gives a module's shapes, and those of the checkpoint's tensors for it."""
        self._settings, self._shapes_of = settings, shapes_of

    def fit(self, stored: Shapes) -> Values | None:
        """The script's values where they fit. Others only where nothing else would give the same shapes.

        `stored` has the shapes of all the checkpoint's tensors. None if no guess builds a module.
        """
        for library in (np, torch):
            self._settings.use_blanks(stored, partial(library.full, fill_value=np.nan, dtype=library.float32))
            values = dict(self._settings.values)
            if current := self._shapes(values):
                break
        if current is None:
            return None
        for _ in range(MAX_ROUNDS):
            best, least = None, _misfit(*current)
            for trial in self._steps(values, *current) if least else ():
                if (shapes := self._shapes(trial)) and _misfit(*shapes) < least:
                    best, least = (trial, shapes), _misfit(*shapes)
            if best is None:
                break
            values, current = best
        return values if _misfit(*current) else self._determined(values, current[0])

    def _shapes(self, values: Values) -> tuple[Shapes, Shapes] | None:
        try:
            with _Unfilled():
                return self._shapes_of(self._settings.build(values, guessing=True))
        except (Exception, Needed):  # the constructor is the user's code, and these values are guesses
            return None

    def _free(self, values: Values) -> list[str]:
        """Unknowns first, so that of two ways to fit, the one that keeps the script's values wins."""
        paths = [path for path in values if name_of(path) not in self._settings.fixed]
        return sorted(paths, key=self._settings.values.__contains__)

    def _others(self, path: str, value: Any) -> list[Any]:
        if isinstance(value, int):
            return [not value] if isinstance(value, bool) else [value + 1, value - 1]
        return [choice for choice in self._settings.choices(path) if choice is not value] or other_cells(
            value
        )

    def _effect(self, values: Values, path: str, value: Any, own: Shapes) -> Effect | None:
        shapes = self._shapes(values | {path: value})
        if shapes is None:
            return None
        effect = {(key, -1): 1 for key in own.keys() ^ shapes[0].keys()}
        for key in own.keys() & shapes[0].keys():
            pairs = enumerate(zip(own[key], shapes[0][key], strict=False))
            effect |= {(key, axis): new - old for axis, (old, new) in pairs if new != old}
        return effect

    def _steps(self, values: Values, own: Shapes, wanted: Shapes) -> Iterator[Values]:
        for path in self._free(values):
            value = values[path]
            if type(value) is not int:
                yield from (values | {path: other} for other in self._others(path, value))
                continue
            step = max(value, 1)  # doubling survives checks such as that the heads divide the width
            effect = self._effect(values, path, value + step, own)
            if effect is None or any(axis < 0 for _, axis in effect):
                tried = set(range(MAX_DEPTH + 1))
            else:
                tried = {
                    max(value + round((wanted[key][axis] - own[key][axis]) * step / change), 1)
                    for (key, axis), change in effect.items()
                    if len(wanted.get(key, ())) == len(own[key])
                }
                tried |= {0} if value == 1 else set()
            yield from (values | {path: other} for other in sorted(tried - {value}))

    def _determined(self, values: Values, own: Shapes) -> Values:
        script = self._settings.values
        changed = [path for path in self._free(values) if path not in script or values[path] != script[path]]
        effects = {
            path: [self._effect(values, path, other, own) for other in self._others(path, values[path])]
            for path in changed
        }
        # Two sizes that only ever appear as a sum or a product cannot be told apart.
        reach = {path: set().union(*filter(None, found)) for path, found in effects.items()}
        loose = [
            path
            for path in changed
            if not reach[path]
            or [*reach.values()].count(reach[path]) > 1
            or ({} in effects[path] and not _is_flag(values[path]))
        ]
        return {path: value for path, value in values.items() if path not in loose}


def other_cells(value: Any) -> list[str]:
    return [
        cell
        for cells in _CELLS
        if isinstance(value, str) and value in cells
        for cell in cells
        if cell != value
    ]


def _misfit(own: Shapes, wanted: Shapes) -> float:
    """Counts tensors that one side lacks, and axes that differ; nearer is a little better."""
    total = 3.0 * len(own.keys() ^ wanted.keys())
    for key in own.keys() & wanted.keys():
        pairs = zip(own[key], wanted[key], strict=False)
        total += sum(1 + 0.01 * abs(a - b) / (a + b) for a, b in pairs if a != b)
    return total


def _is_flag(value: Any) -> bool:
    """An unknown flag is guessed as 0 or 1, and other numbers then mean the same."""
    return type(value) is int and value in (0, 1)
