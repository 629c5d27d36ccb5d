"""ONNX Runtime, on PyTorch's export and on graphs written by hand."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn

from racing.cache import Cache
from racing.cells import Cell, Floats
from racing.peers.base import Run
from racing.peers.onnx_graphs import Form, write_onnx
from racing.peers.pytorch import torch_gru


def open_session(file: Path | bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])


def torch_to_onnx(module: nn.Module, arguments: Sequence[Any]) -> bytes:
    """For these sizes alone, so that ONNX Runtime can fold all work on shapes away."""
    file: Any = io.BytesIO()
    torch.onnx.export(module, tuple(arguments), file, dynamo=False)
    return bytes(file.getvalue())


class OrtExported:
    def enters(self, cell: Cell) -> bool:
        return True

    def load(self, cell: Cell, cache: Cache) -> Run:
        def build() -> bytes:
            inputs, hidden, layers = cell.shape
            example = (
                torch.zeros(cell.call_steps, cell.batch, inputs),
                torch.zeros(layers, cell.batch, hidden),
            )
            return torch_to_onnx(_StateFirst(torch_gru(cell.shape)), example)

        return _plain_run(open_session(cache.peer_file(f"{cell}-exported.onnx", build)))


@dataclass(frozen=True)
class OrtWritten:
    form: Form

    def enters(self, cell: Cell) -> bool:
        return True

    def load(self, cell: Cell, cache: Cache) -> Run:
        return _plain_run(self._session(cell, cache))

    def _session(self, cell: Cell, cache: Cache) -> Any:
        return open_session(cache.peer_file(f"{cell}-{self.form}.onnx", lambda: write_onnx(cell, self.form)))


class OrtBound(OrtWritten):
    """Streams through two IOBindings that swap their state buffers."""

    def enters(self, cell: Cell) -> bool:
        return cell.streamed

    def load(self, cell: Cell, cache: Cache) -> Run:
        session, (inputs, hidden, layers) = self._session(cell, cache), cell.shape
        frame, states = np.zeros((1, 1, inputs), np.float32), np.zeros((2, layers, 1, 1, hidden), np.float32)
        bindings, results = [session.io_binding(), session.io_binding()], [states[1, -1], states[0, -1]]
        for side, binding in enumerate(bindings):
            for end, array in zip(session.get_inputs(), [frame, *states[side]], strict=True):
                binding.bind_input(end.name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
            for end, array in zip(session.get_outputs(), states[1 - side], strict=True):
                binding.bind_output(end.name, "cpu", 0, np.float32, array.shape, array.ctypes.data)

        def run(x: Floats, side: Any) -> tuple[Floats, Any]:
            if side is None:
                states[...] = side = 0
            frame[...] = x
            session.run_with_iobinding(bindings[side])
            return results[side], 1 - side

        return run


class _StateFirst(nn.Module):
    def __init__(self, gru: nn.GRU) -> None:
        super().__init__()
        self.gru = gru

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        y, state = self.gru(x, state)
        return state, y


def _plain_run(session: Any) -> Run:
    inputs, outputs = [end.name for end in session.get_inputs()], [end.name for end in session.get_outputs()]
    zeros = [np.zeros(end.shape, np.float32) for end in session.get_inputs()[1:]]

    def run(x: Floats, state: Any) -> tuple[Floats, Any]:
        results = session.run(outputs, dict(zip(inputs, (x, *(state or zeros)))))  # noqa: B905 (strict is slower)
        return results[-1], results[: len(zeros)]

    return run
