"""Example inputs for a model, with whatever is known about the right outputs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru_kernels.record import NormalizeRecord


@dataclass(frozen=True)
class Samples:
    """Arrays are rows, (batch, time, width), as `Port.to_rows` gives them."""

    inputs: tuple[NDArray[Any], ...]
    lengths: NDArray[np.int64] | None = None  # of the first input
    expected: tuple[NDArray[Any], ...] = ()  # the user's own FP32 outputs
    labels: NDArray[Any] | None = None  # for the first output, batch first

    def __len__(self) -> int:
        return len(self.inputs[0])

    def take(self, sequences: slice | NDArray[np.intp]) -> Samples:
        return Samples(
            tuple(rows[sequences] for rows in self.inputs),
            None if self.lengths is None else self.lengths[sequences],
            tuple(rows[sequences] for rows in self.expected),
            None if self.labels is None else self.labels[sequences],
        )

    def chunks(self, size: int) -> Iterator[tuple[int, Samples]]:
        """Runs of `size` sequences, or of one at least, each with its start."""
        size = max(size, 1)
        return ((start, self.take(slice(start, start + size))) for start in range(0, len(self), size))


def real_lengths(samples: Samples) -> NDArray[np.int64]:
    return np.full(len(samples), samples.inputs[0].shape[1]) if samples.lengths is None else samples.lengths


def normalize_samples(samples: Samples, normalization: NormalizeRecord | None) -> Samples:
    """As the source takes them. The arithmetic is in float64."""
    if normalization is None:
        return samples
    first, *others = samples.inputs
    scaled = (first - np.array(normalization["mean"])) / np.array(normalization["std"])
    return replace(samples, inputs=(scaled, *others))
