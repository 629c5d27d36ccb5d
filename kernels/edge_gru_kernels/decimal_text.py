"""Numbers as text, at the speed of C."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru_kernels._native import ffi, lib

_LONGEST = len("-1.23456789e-10,")


def csv_lines(table: NDArray[Any]) -> str:
    """A line for each row of float32 values or counts, with the nine digits that give each back."""
    values, text = np.ascontiguousarray(table, np.float64), np.empty(table.size * _LONGEST, np.uint8)
    size = lib.write_csv(ffi.from_buffer(text), ffi.from_buffer("double[]", values), *table.shape)
    return str(text[:size].data, "ascii")
