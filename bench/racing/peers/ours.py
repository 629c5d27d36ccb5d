"""edge-gru with no option but `--optimize`, calibrated on inputs that the race does not use."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

import edge_gru
from racing.cache import Cache
from racing.cells import STEPS, Cell, Floats, Shape
from racing.peers.base import Run
from racing.peers.pytorch import torch_gru


class EdgeGru:
    def enters(self, cell: Cell) -> bool:
        return True

    def load(self, cell: Cell, cache: Cache) -> Run:
        model = edge_gru.load(exported(cell.shape, cache))
        stream, lengths = model.stream(), cell.lengths() if cell.ragged else None

        def step(x: Floats, started: Any) -> tuple[Floats, Any]:
            if not started:
                stream.reset()
            return stream.step(x[0, 0]), True

        return step if cell.streamed else lambda x, _: (model.run(x, lengths), None)


def exported(shape: Shape, cache: Cache) -> Path:
    def export() -> edge_gru.Model:
        x = np.random.default_rng(2).standard_normal((STEPS, 32, shape.inputs), np.float32)
        return edge_gru.export(torch_gru(shape), example=x, data={"x": x}, optimize=cache.optimize)

    return cache.export(f"{shape}-{cache.optimize}", export)
