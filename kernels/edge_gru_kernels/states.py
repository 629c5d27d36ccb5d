"""Converts between the runtime's integer state, (batch, words), and the arrays that callers see."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru_kernels._native import lib
from edge_gru_kernels.arrays import as_numbers
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.manifest import StateEntry

Words = NDArray[np.int32]
State = Any  # an array, or a tuple of them such as an LSTM's (h, c)


def padded(width: int) -> int:
    return int(-(-width // lib.EGRU_ROW_WORDS) * lib.EGRU_ROW_WORDS)


def state_words(width: int, delay: int) -> int:
    return padded(delay * (padded(width) + 1) + 1 if delay else width)


def read_state(words: Words, entries: Sequence[StateEntry], batched: bool) -> State:
    """Arrays are (stack, batch, width): float32, or float64 where float32 would lose bits."""
    arrays = []
    for entry in entries:
        exact = np.array(
            [_read(words[:, offset:], entry["width"], entry["delay"]) for offset in entry["offsets"]]
        )
        exact = exact if batched else exact[:, 0]
        short = exact.astype(np.float32)
        arrays.append(short if (short == exact).all() else exact)
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def write_state(words: Words, entries: Sequence[StateEntry], state: State) -> None:
    """Leaves `words` partly written if it refuses."""
    arrays = [state] if len(entries) == 1 else state
    if not isinstance(arrays, tuple | list) or len(arrays) != len(entries):
        raise EdgeGruError(
            f"This model's state is a tuple of {len(entries)} arrays. Give it as `return_state=True` returns it."
        )
    for entry, given in zip(entries, arrays, strict=True):
        array = as_numbers(given, "state")
        stack, batch, width = shape = (
            len(entry["offsets"]),
            len(words),
            entry["width"] * max(entry["delay"], 1),
        )
        # A single layer or a single sequence may go without its axis.
        lead = array.shape[:-1]
        if array.shape[-1:] != (width,) or not (
            lead == (stack, batch)
            or (1 in shape[:2] and lead == (stack * batch,))
            or (not lead and stack * batch == 1)
        ):
            raise EdgeGruError(
                f"The state has shape {array.shape}, but must be (layers * directions, batch, hidden) = {shape}."
            )
        for offset, values in zip(entry["offsets"], array.reshape(shape).astype(np.float64), strict=True):
            write_one(words[:, offset:], values, entry["width"], entry["delay"])


def write_one(words: Words, values: NDArray[np.float64], width: int, delay: int) -> None:
    """Writes one layer's (batch, width * steps) values, oldest step first, at the start of `words`."""
    if not np.abs(values).max(initial=0) <= (np.finfo(np.float32).max if delay else lib.EGRU_STATE_LIMIT):
        reach = "" if delay else f" and within ±{lib.EGRU_STATE_LIMIT} (a GRU's own stays within ±1)"
        raise EdgeGruError(f"The start state must be finite{reach}. Check where it came from.")
    if not delay:
        words[:, :width] = np.rint(values * 2.0**lib.EGRU_STATE_BITS)
        return
    rows, exponents, place = _ring(words, width, delay)
    steps = values.reshape(len(words), delay, width)
    largest = np.abs(steps).max(-1)
    exponent = np.where(largest > 0, np.frexp(largest)[1] - 30, -lib.EGRU_MAX_EXPONENT).clip(
        -lib.EGRU_MAX_EXPONENT
    )
    rows[...] = np.rint(np.ldexp(steps, -exponent[..., None]))
    exponents[...] = exponent + lib.EGRU_MAX_EXPONENT
    place[...] = 0


def _read(words: Words, width: int, delay: int) -> NDArray[np.float64]:
    if not delay:
        return np.asarray(words[:, :width] * 2.0**-lib.EGRU_STATE_BITS)
    rows, exponents, place = _ring(words, width, delay)
    values = np.ldexp(rows.astype(np.float64), exponents[..., None] - lib.EGRU_MAX_EXPONENT)
    oldest_first = (place[:, None] + np.arange(delay)) % delay
    return np.take_along_axis(values, oldest_first[..., None], 1).reshape(len(words), delay * width)


def _ring(words: Words, width: int, delay: int) -> tuple[Words, Words, Words]:
    end = delay * padded(width)
    rows = words[:, :end].reshape(len(words), delay, padded(width))
    return rows[..., :width], words[:, end : end + delay], words[:, end + delay]
