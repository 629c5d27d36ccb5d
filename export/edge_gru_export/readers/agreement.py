"""What the readers that check a followed graph against its source have in common."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

SHORT, MEDIUM = 6, 131  # lengths to check at, besides the one that was followed
_TOLERANCE = 1e-3  # of an output's spread; FP32 rounding stays far below, and INT8 rounding above


class DoesNotRun(Exception):
    """The source itself failed, so it does not take these inputs."""


def allowed_error(wanted: NDArray[Any], rounding: float) -> float:
    """`rounding` is a share of the output's size, for one that hardly varies."""
    spread = wanted.std(dtype=np.float64) if wanted.size else 0
    return float(_TOLERANCE * spread + rounding * np.abs(wanted).max(initial=0.1))


def falling_lengths(full: int, batch: int) -> NDArray[np.int64]:
    """From `full` down to half of it, so that sorting a batch by them changes nothing."""
    return np.linspace(full, (full + 1) // 2, batch).round().astype(np.int64)
