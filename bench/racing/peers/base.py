"""What every entrant in the race provides."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from racing.cache import Cache
from racing.cells import Cell, Floats

# Takes (time, batch, inputs) and the state that the last call returned, or None at the start. Returns the
# outputs, which the next call may overwrite, and the state. NumPy goes in and comes out.
Run = Callable[[Floats, Any], tuple[Floats, Any]]


class Peer(Protocol):
    def enters(self, cell: Cell) -> bool: ...

    def load(self, cell: Cell, cache: Cache) -> Run: ...


def quantize_rows(weight: Floats, top: int = 127) -> tuple[NDArray[np.int8], Floats]:
    scale = (np.abs(weight).max(1) / top).astype(np.float32)
    return np.rint(weight / scale[:, None]).astype(np.int8), scale
