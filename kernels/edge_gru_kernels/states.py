"""Converts between the runtime's integer state, (batch, words), and the arrays that callers see."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru_kernels._native import lib
from edge_gru_kernels.arrays import FLOAT, WORD, as_numbers
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.manifest import StateEntry

Words = NDArray[np.int32]
State = Any  # an array, or a tuple of them such as an LSTM's (h, c)
_ONE = np.array(2.0**lib.EGRU_STATE_BITS, FLOAT)
_UNIT = np.array(2.0**-lib.EGRU_STATE_BITS, FLOAT)
_LARGEST_FLOAT = float(np.finfo(FLOAT).max)


def padded(width: int) -> int:
    return int(-(-width // lib.EGRU_ROW_WORDS) * lib.EGRU_ROW_WORDS)


def state_words(width: int, delay: int) -> int:
    return padded(delay * (padded(width) + 1) + 1 if delay else width)


class States:
    """A batch's state. Callers see arrays of (stack, batch, width), in a tuple where there are several."""

    def __init__(self, words: Words, entries: Sequence[StateEntry]) -> None:
        """`words` holds the start state."""
        self.words, self._start = words, words[:1].copy()
        self._stacks = [
            _Delays(words, entry) if entry["delay"] else _Cells(words, entry) for entry in entries
        ]

    def reset(self, rows: Any = ...) -> None:
        self.words[rows] = self._start

    def read(self, batched: bool, exact: bool = True) -> State:
        """As float32; but with `exact`, as float64 where float32 would lose bits."""
        arrays = []
        for stack in self._stacks:
            array = stack.read(exact)
            arrays.append(array if batched else array[:, 0])
        return arrays[0] if len(arrays) == 1 else tuple(arrays)

    def write(self, state: State) -> None:
        """Changes nothing if it refuses."""
        if len(self._stacks) == 1:
            stack = self._stacks[0]
            stack.write(stack.checked(state))
            return
        if not isinstance(state, tuple | list) or len(state) != len(self._stacks):
            raise EdgeGruError(
                f"This model's state is a tuple of {len(self._stacks)} arrays. "
                "Give it as `return_state=True` returns it."
            )
        arrays = [stack.checked(given) for stack, given in zip(self._stacks, state, strict=True)]
        for stack, array in zip(self._stacks, arrays, strict=True):
            stack.write(array)


class _Stack:
    """The layers whose states make one array."""

    def __init__(self, words: Words, entry: StateEntry) -> None:
        self._width, self._delay = entry["width"], entry["delay"]
        self._is_gru = entry.get("is_gru", not self._delay)
        self._layers = [words[:, offset:] for offset in entry["offsets"]]
        self._shape = len(self._layers), len(words), self._width * max(self._delay, 1)

    def checked(self, given: Any) -> NDArray[Any]:
        array = given if type(given) is np.ndarray and given.dtype is FLOAT else _as_floats(given)
        if array.shape != self._shape:
            stack, batch, width = self._shape
            # A single layer or a single sequence may go without its axis.
            leads = [(stack * batch,)] * (1 in (stack, batch)) + [()] * (stack * batch == 1)
            if array.shape[-1:] != (width,) or array.shape[:-1] not in leads:
                raise EdgeGruError(
                    f"The state has shape {array.shape}, but must be "
                    f"(layers * directions, batch, hidden) = {self._shape}."
                )
            array = array.reshape(self._shape)
        _check_range(array, self._is_gru)
        return array


class _Cells(_Stack):
    """Fused GRUs. Decoders pass this state in and out at every step, so it takes few NumPy calls."""

    def __init__(self, words: Words, entry: StateEntry) -> None:
        super().__init__(words, entry)
        self._layers = [layer[None, :, : self._width] for layer in self._layers]

    def read(self, exact: bool) -> NDArray[Any]:
        words = self._layers[0] if len(self._layers) == 1 else np.concatenate(self._layers)
        short = words.astype(FLOAT, "C")
        if exact and short.astype(WORD).tobytes() != words.tobytes():
            return words * float(_UNIT)
        short *= _UNIT
        return short

    def write(self, array: NDArray[Any]) -> None:
        words = np.rint(array * _ONE)
        if len(self._layers) == 1:
            self._layers[0][...] = words
            return
        for index, layer in enumerate(self._layers):
            layer[...] = words[index]


class _Delays(_Stack):
    def __init__(self, words: Words, entry: StateEntry) -> None:
        super().__init__(words, entry)
        self._is_memory = entry.get("is_memory", False)

    def read(self, exact: bool) -> NDArray[Any]:
        values = np.array([_read_delay(layer, self._width, self._delay) for layer in self._layers])
        with np.errstate(over="ignore"):
            short = values.astype(FLOAT)
        return values if exact and (short != values).any() else short

    def write(self, array: NDArray[Any]) -> None:
        for layer, values in zip(self._layers, array.astype(np.float64), strict=True):
            _write_delay(layer, values, self._width, self._delay)
            if self._is_memory and (large := np.abs(values).max(1) >= 2**lib.EGRU_FLOAT_MEMORY).any():
                rows, _, place = _ring(layer, self._width, 1)
                rows[large, 0], place[large] = values[large].astype(FLOAT).view(WORD), 1


def write_one(words: Words, values: NDArray[np.float64], width: int, delay: int) -> None:
    """Writes one layer's (batch, width * steps) values, oldest step first, at the start of `words`."""
    States(words, [{"offsets": [0], "width": width, "delay": delay}]).write(values[None])


def _as_floats(given: Any) -> NDArray[Any]:
    array = as_numbers(given, "state")
    return array if array.dtype is FLOAT else array.astype(np.float64)


def _check_range(values: NDArray[Any], is_gru: bool) -> None:
    limit = lib.EGRU_STATE_LIMIT if is_gru else _LARGEST_FLOAT
    # The sum of squares settles most calls, in a third of the time. NaN fails both tests.
    if not (np.vdot(values, values) <= lib.EGRU_STATE_LIMIT**2 or np.abs(values).max() <= limit):
        reach = f" and within ±{limit} (a GRU's own stays within ±1)" * is_gru
        raise EdgeGruError(f"The start state must be finite{reach}. Check where it came from.")


def _write_delay(words: Words, values: NDArray[np.float64], width: int, delay: int) -> None:
    rows, exponents, place = _ring(words, width, delay)
    steps = values.reshape(len(words), delay, width)
    largest = np.abs(steps).max(-1)
    exponent = np.where(largest > 0, np.frexp(largest)[1] - 30, -lib.EGRU_MAX_EXPONENT).clip(
        -lib.EGRU_MAX_EXPONENT
    )
    rows[...] = np.rint(np.ldexp(steps, -exponent[..., None]))
    exponents[...] = exponent + lib.EGRU_MAX_EXPONENT
    place[...] = 0


def _read_delay(words: Words, width: int, delay: int) -> NDArray[np.float64]:
    rows, exponents, place = _ring(words, width, delay)
    values = np.ldexp(rows.astype(np.float64), exponents[..., None] - lib.EGRU_MAX_EXPONENT)
    if delay == 1 and (are_floats := place == 1).any():
        values[are_floats] = rows[are_floats].view(FLOAT)
    oldest_first = (place[:, None] + np.arange(delay)) % delay
    return np.take_along_axis(values, oldest_first[..., None], 1).reshape(len(words), delay * width)


def _ring(words: Words, width: int, delay: int) -> tuple[Words, Words, Words]:
    end = delay * padded(width)
    rows = words[:, :end].reshape(len(words), delay, padded(width))
    return rows[..., :width], words[:, end : end + delay], words[:, end + delay]
