"""nn.GRU and nn.GRUCell with their weights in an INT8 model. `edge_gru.torch.convert` makes them."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, from_numpy, is_grad_enabled, nn
from torch.compiler import is_compiling
from torch.nn.utils.rnn import PackedSequence

from edge_gru.torch_gradients import values_of, without_gradients
from edge_gru_kernels.arrays import FLOAT
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.model import Model, load
from edge_gru_kernels.ports import BATCH, TIME
from edge_gru_kernels.runner import Runner
from edge_gru_kernels.stream import Stream

Floats = NDArray[np.float32]
_WORK_PER_THREAD = 20_000_000  # multiply-adds; starting a thread takes as long as a quarter of these
_KEPT_STREAMS = 16
_NAME = "An INT8 GRU"
_NOT_TRACEABLE = f"{_NAME} cannot be traced. Trace or export the original module."
_is_tracing = torch._C._is_tracing


class Kernel:
    """Runs a stack of GRUs from and to PyTorch's states, which keep all 24 bits of the runtime's."""

    def __init__(self, model: Model, batch_first: bool) -> None:
        self.model, self._batch_first = model, batch_first
        leading = (BATCH, TIME) if batch_first else (TIME, BATCH)
        ports = [port._replace(axes=(*leading, port.width)) for port in model.inputs + model.outputs]
        self._runner = Runner(model.runtime, ports)
        self._width = ports[0].width
        self._work = model.record["fp32_bytes"] // 4 // self._width  # for each number of the input
        self._idle: dict[int, Stream] = {}  # a thread takes one out while it uses it

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, (self.model, self._batch_first)

    def run(self, x: Floats, start: Floats | None, lengths: Any = None) -> tuple[Floats, Floats]:
        """States are (layers * directions, batch, hidden), or without the batch where `x` has none."""
        shares = x.size * self._work // _WORK_PER_THREAD
        threads = min(shares, torch.get_num_threads()) if shares > 1 else 1
        return self._runner.resume(x, lengths, threads, start, exact=False)

    def step(self, x: Floats, start: Floats | None) -> Floats:
        """For a single layer, whose output is its state."""
        size = len(x)
        if not size or x.size * self._work >= 2 * _WORK_PER_THREAD or x.shape[1:] != (self._width,):
            return self.run(x[:, None], start)[0][:, 0]
        stream = self._idle.pop(size, None) or self._stream(size)
        if start is None:
            stream.reset()
        else:
            stream.state = start
        y: Floats = stream.step(x)
        self._idle[size] = stream
        return y

    def _stream(self, size: int) -> Stream:
        if len(self._idle) >= _KEPT_STREAMS:
            self._idle.clear()
        return self.model.stream(size)


class Int8Layer(nn.Module):
    """Each weight stays as one NaN: code may ask it for a device or a dtype, and any use of it shows."""

    _kernel: Kernel

    @property
    def model(self) -> Model:
        """The INT8 model, batch first. Its `record` has the measured error."""
        return self._kernel.model

    def adopt(self, model: Model) -> None:
        for name, weight in list(self.named_parameters(recurse=False)):
            if name.startswith(("weight_ih", "weight_hh", "bias_ih", "bias_hh")):
                setattr(self, name, nn.Parameter(weight.new_full((1,), torch.nan), requires_grad=False))
        self._kernel = Kernel(model, bool(getattr(self, "batch_first", True)))

    def get_extra_state(self) -> Tensor:
        return torch.frombuffer(bytearray(self.model.data), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        model = load(state.cpu().numpy().tobytes())
        if _outline(model) != _outline(self.model):
            raise EdgeGruError(
                f"The state dict holds {model}, which does not fit {self}. Load the right one."
            )
        self.adopt(model)

    def _get_name(self) -> str:
        return f"Int8{type(self).__name__}"

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        own = type(self).__bases__[0] if type(self) not in (GRU, GRUCell) else type(self).__bases__[1]
        return _blank, (own,), self.__getstate__()  # type: ignore[no-untyped-call]

    def _input(self, x: Tensor) -> Floats:
        if self.training and isinstance(self, nn.GRU) and self.dropout and self.num_layers > 1:
            raise EdgeGruError("An INT8 GRU has no dropout. Call eval() on it, or use the original module.")
        if _is_tracing():
            raise EdgeGruError(_NOT_TRACEABLE)
        return _floats(x)


class GRU(Int8Layer, nn.GRU):
    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "batch_first":
            self.adopt(self.model)

    def forward(self, input: Any, hx: Tensor | None = None) -> Any:
        if is_compiling():
            return _uncompiled(GRU.forward)(self, input, hx)
        if isinstance(input, PackedSequence):
            return self._packed(input, hx)
        if hx is not None and hx.ndim != input.ndim:
            raise EdgeGruError(
                f"hx has shape {tuple(hx.shape)}, but must be (layers * directions, batch, hidden), "
                "without the batch if the input has none."
            )
        y, final = self._kernel.run(self._input(input), None if hx is None else _floats(hx))
        results = from_numpy(y), from_numpy(final)
        if input.dtype is not torch.float32:
            results = results[0].to(input.dtype), results[1].to(input.dtype)
        return without_gradients(_NAME, results, input, hx) if is_grad_enabled() else results

    def _packed(self, packed: PackedSequence, hx: Tensor | None) -> tuple[PackedSequence, Tensor]:
        data, sizes, dtype = self._input(packed.data), packed.batch_sizes.numpy(), packed.data.dtype
        batch = int(sizes[0])
        steps, rows = np.nonzero(np.arange(batch) < sizes[:, None])
        if packed.sorted_indices is not None:
            rows = packed.sorted_indices.numpy()[rows]
        real = (rows, steps) if self.batch_first else (steps, rows)
        leading = (batch, len(sizes)) if self.batch_first else (len(sizes), batch)
        x = np.zeros((*leading, *data.shape[1:]), FLOAT)
        x[real] = data
        y, final = self._kernel.run(x, None if hx is None else _floats(hx), np.bincount(rows))
        results = from_numpy(y[real]).to(dtype), from_numpy(final).to(dtype)
        steps_out, state = without_gradients(_NAME, results, packed.data, hx)
        return PackedSequence(steps_out, *packed[1:]), state


class GRUCell(Int8Layer, nn.GRUCell):
    def forward(self, input: Tensor, hx: Tensor | None = None) -> Any:
        if is_compiling():
            return _uncompiled(GRUCell.forward)(self, input, hx)
        x = self._input(input)
        start = None if hx is None else _floats(hx)[None]
        if x.ndim > 1:
            result = from_numpy(self._kernel.step(x, start))
        else:
            result = from_numpy(self._kernel.step(x[None], None if start is None else start[None])[0])
        result = result if input.dtype is torch.float32 else result.to(input.dtype)
        return without_gradients(_NAME, (result,), input, hx)[0] if is_grad_enabled() else result


@cache
def int8_class(own: type) -> Any:
    """A user's subclass stays in front, so that its `super().forward()` reaches the kernels."""
    ours = GRU if issubclass(own, nn.GRU) else GRUCell
    return ours if own in (nn.GRU, nn.GRUCell) else type(own.__name__, (own, ours), {})


def _uncompiled(forward: Any) -> Any:
    """torch.compile goes round the kernels. As a decorator, this would slow every call."""
    if torch.compiler.is_exporting():
        raise EdgeGruError(_NOT_TRACEABLE)
    return torch.compiler.disable(forward)  # type: ignore[no-untyped-call]


def _blank(own: type) -> Any:
    return object.__new__(int8_class(own))


def _outline(model: Model) -> object:
    return model.inputs, model.outputs, model.runtime.manifest["states"]


def _floats(tensor: Tensor) -> Floats:
    if tensor.dtype is not torch.float32:
        if not tensor.is_floating_point():
            raise EdgeGruError(f"A GRU takes floats, not {tensor.dtype}. Convert the input with float().")
        tensor = tensor.float()
    return values_of(_NAME, tensor)
