"""An ONNX file as a PyTorch layer."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import handle_torch_function, has_torch_function

from edge_gru.paths import PathLike
from edge_gru.torch_gradients import values_of, without_gradients
from edge_gru_export.readers.onnx.called import CalledFile

_NAME = "An OnnxModule"


class OnnxModule(nn.Module):
    """Runs the file on ONNX Runtime, without gradients. Exporting a module takes in the files that it calls.

    Call it with the file's inputs, in order or by name. It returns the file's outputs in order, or the only
    one. If every input was saved with a first axis of 1, that axis takes a batch of any size.

    Leave out a one-step file's states. It then takes and gives (batch, time, *frame), and its states start at
    zero. `states` maps each state's input to its output, where their names and shapes do not show the pairs.
    """

    def __init__(self, path: PathLike, states: Mapping[str, str] | None = None) -> None:
        super().__init__()
        self.file = CalledFile(Path(path), states)

    def extra_repr(self) -> str:
        return repr(str(self.file.path))

    def forward(self, *inputs: Tensor, **named: Tensor) -> Any:
        outputs = call_onnx(self.file, self.file.named(*inputs, **named))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def call_onnx(file: CalledFile, inputs: Mapping[str, Any]) -> list[Tensor]:
    """A function of its own, which an export sees as one operation."""
    tensors = tuple(inputs.values())
    if has_torch_function(tensors):
        return list(handle_torch_function(call_onnx, tensors, file, inputs))
    arrays = file.run({name: values_of(_NAME, x) for name, x in inputs.items()})
    results = [torch.from_numpy(array).to(tensors[0].device) for array in arrays]
    return list(without_gradients(_NAME, results, *tensors))
