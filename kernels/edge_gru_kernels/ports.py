"""A model's inputs and outputs, in the shapes that its source used."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_gru_kernels.errors import EdgeGruError

BATCH = "batch"
TIME = "time"
Axes = tuple[str | int, ...]


class Port(NamedTuple):
    """One input or output.

    `axes` holds BATCH once, TIME at most once, and the sizes of the feature axes. The feature axes,
    flattened in order, make the vector of one step: ONNX's GRU output is (TIME, directions, BATCH, hidden),
    and token ids are (BATCH, TIME). "Rows" are the same data as (batch, time, width), with one step where
    there is no time axis.
    """

    name: str
    axes: Axes
    tokens: int = 0  # the vocabulary's size, for an input of ids

    @property
    def features(self) -> tuple[int, ...]:
        return tuple(axis for axis in self.axes if isinstance(axis, int))

    @property
    def width(self) -> int:
        return math.prod(self.features)

    @property
    def is_sequence(self) -> bool:
        return TIME in self.axes

    @property
    def is_time_first(self) -> bool:
        return self.is_sequence and self.axes.index(TIME) < self.axes.index(BATCH)

    def describe(self) -> str:
        return f"({', '.join(map(str, self.axes))})"

    def is_batched(self, array: NDArray[Any]) -> bool:
        return array.ndim == len(self.axes)

    def sizes(self, shape: tuple[int, ...]) -> tuple[int, int]:
        """The batch and the length of an array in this port's shape, or of one unbatched sequence."""
        axes = self.axes if len(shape) == len(self.axes) else [axis for axis in self.axes if axis != BATCH]
        sizes = list(zip(axes, shape, strict=False))
        if len(shape) != len(axes) or any(isinstance(axis, int) and axis != size for axis, size in sizes):
            raise EdgeGruError(
                f"'{self.name}' has shape {shape}, but the model's is {self.describe()}. "
                "Reshape it to that, or leave out the batch axis for one sequence."
            )
        named = dict(sizes)
        return named.get(BATCH, 1), named.get(TIME, 1)

    def to_rows(self, array: NDArray[Any]) -> NDArray[Any]:
        """Rearrange an array in this port's shape, or one unbatched sequence, as rows."""
        batch, steps = self.sizes(array.shape)
        if not self.is_batched(array):
            array = np.expand_dims(array, self.axes.index(BATCH))
        return array.transpose(self._row_order()).reshape(batch, steps, self.width)

    def from_rows(self, rows: NDArray[Any], batched: bool = True) -> NDArray[Any]:
        """The inverse of `to_rows`."""
        order = self._row_order()
        array = rows.reshape(rows.shape[: 1 + self.is_sequence] + self.features)
        array = array.transpose([order.index(axis) for axis in range(len(order))])
        return array if batched else array.squeeze(self.axes.index(BATCH))

    def shape(self, batch: int, steps: int) -> tuple[int, ...]:
        return tuple(batch if axis == BATCH else steps if axis == TIME else int(axis) for axis in self.axes)

    def _row_order(self) -> list[int]:
        leading = [self.axes.index(axis) for axis in (BATCH, TIME) if axis in self.axes]
        return leading + [place for place, axis in enumerate(self.axes) if isinstance(axis, int)]


class SignalPort(Port):
    """Samples as floats. Integers could be PCM, or in the floats' own unit."""

    __slots__ = ()


class PcmPort(SignalPort):
    """Audio from -1 to 1, or as 16-bit PCM."""

    __slots__ = ()


SAMPLE_PORTS: dict[str | None, type[Port]] = {None: Port, "floats": SignalPort, "pcm": PcmPort}


def same_but_for_ones(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """Whether two shapes differ only by axes of size 1."""
    return [size for size in first if size != 1] == [size for size in second if size != 1]
