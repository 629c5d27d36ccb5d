"""What is raced: a bare GRU's size, how it is called, and its weights, inputs and FP32 outputs."""

from __future__ import annotations

import math
import random
import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
STEPS = 100


class Layer(NamedTuple):
    """In PyTorch's gate order: reset, update, candidate."""

    input_weight: Floats
    hidden_weight: Floats
    input_bias: Floats
    hidden_bias: Floats


class Shape(NamedTuple):
    inputs: int
    hidden: int
    layers: int

    def __str__(self) -> str:
        return "x".join(map(str, self))

    @property
    def multiply_adds(self) -> int:
        """In one step of one sequence."""
        return 3 * self.hidden * (self.inputs + (2 * self.layers - 1) * self.hidden)

    def weights(self) -> list[Layer]:
        """Drawn as PyTorch initialises them."""
        generator, bound, rows = np.random.default_rng(0), self.hidden**-0.5, 3 * self.hidden

        def draw(*size: int) -> Floats:
            return generator.uniform(-bound, bound, size).astype(np.float32)

        widths = [self.inputs] + [self.hidden] * (self.layers - 1)
        return [Layer(draw(rows, width), draw(rows, self.hidden), draw(rows), draw(rows)) for width in widths]


class Cell(NamedTuple):
    """STEPS steps of `batch` sequences: a step at a call if `streamed`, otherwise in one call."""

    shape: Shape
    batch: int = 1
    streamed: bool = False
    ragged: bool = False

    @classmethod
    def parse(cls, name: str) -> Cell:
        match = re.fullmatch(r"([1-9]\d*)x([1-9]\d*)x([1-9]\d*):(?:step|(batch|ragged)([1-9]\d*))", name)
        if not match:
            raise ValueError(f"'{name}' is not like 57x128x1:step, 57x128x1:batch32 or 57x128x1:ragged32.")
        *sizes, kind, batch = match.groups()
        return cls(Shape(*map(int, sizes)), int(batch or 1), kind is None, kind == "ragged")

    def __str__(self) -> str:
        mode = "step" if self.streamed else f"{'ragged' if self.ragged else 'batch'}{self.batch}"
        return f"{self.shape}:{mode}"

    @property
    def call_steps(self) -> int:
        return 1 if self.streamed else STEPS

    def x(self) -> Floats:
        """(time, batch, inputs)."""
        return np.random.default_rng(1).standard_normal((STEPS, self.batch, self.shape.inputs), np.float32)

    def lengths(self) -> NDArray[np.int32]:
        """Ragged ones are spread evenly up to STEPS, in no order."""
        if not self.ragged:
            return np.full(self.batch, STEPS, np.int32)
        return np.random.default_rng(3).permutation(np.linspace(STEPS, 1, self.batch).astype(np.int32))

    def expected(self) -> Floats:
        """The FP32 outputs, (time, batch, hidden), with the padding run like any other step."""
        x, hidden = self.x(), self.shape.hidden
        for layer in self.shape.weights():
            projected = x @ layer.input_weight.T + layer.input_bias
            state = np.zeros((self.batch, hidden), np.float32)
            x = np.empty((STEPS, self.batch, hidden), np.float32)
            for step, fresh in enumerate(projected):
                carried = state @ layer.hidden_weight.T + layer.hidden_bias
                reset, update = np.hsplit(1 / (1 + np.exp(-(fresh + carried)[:, :-hidden])), 2)
                candidate = np.tanh(fresh[:, -hidden:] + reset * carried[:, -hidden:])
                x[step] = state = candidate + update * (state - candidate)
        return x


def _three_ways(shape: Shape, batch: int = 32) -> list[Cell]:
    return [Cell(shape, streamed=True), Cell(shape), Cell(shape, batch)]


def standard() -> list[Cell]:
    shapes = [Shape(8, 32, 1), Shape(57, 128, 1), Shape(64, 256, 2), Shape(256, 512, 1)]
    return [cell for shape in shapes for cell in _three_ways(shape)]


def odd() -> list[Cell]:
    """Sizes and batches that fill no vector register, and ragged lengths."""
    sizes = [(3, 4), (6, 20), (13, 50), (1, 64), (9, 87), (30, 100), (100, 300), (40, 1000)]
    shapes = [Shape(8, 32, 1), Shape(57, 128, 1)]
    return [
        *(cell for inputs, hidden in sizes for cell in _three_ways(Shape(inputs, hidden, 1))),
        *(Cell(shape, batch) for shape in shapes for batch in (2, 3, 7, 500)),
        *(Cell(shape, batch, ragged=True) for shape in shapes for batch in (7, 32)),
    ]


def drawn(count: int, seed: int) -> list[Cell]:
    """`count` shapes, each streamed, as one sequence and as a batch. Sizes are uniform in their logarithm."""
    generator = random.Random(seed)

    def size(low: int, high: int) -> int:
        return round(math.exp(generator.uniform(math.log(low), math.log(high))))

    return [
        cell
        for _ in range(count)
        for cell in _three_ways(Shape(size(1, 256), size(8, 512), generator.randint(1, 3)), size(2, 128))
    ]
