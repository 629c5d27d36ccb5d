"""nn.GRU and nn.GRUCell with their weights in an INT8 model. `edge_gru.torch.convert` makes them."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, from_numpy, nn
from torch.nn.utils.rnn import PackedSequence

from edge_gru_kernels._native import lib
from edge_gru_kernels.arrays import FLOAT
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.model import Model, load
from edge_gru_kernels.plans import Runner
from edge_gru_kernels.ports import BATCH, TIME, Axes

Floats = NDArray[np.float32]
_ONE = np.array(2.0**lib.EGRU_STATE_BITS, FLOAT)
_UNIT = 1 / _ONE
_SQUARED_LIMIT = lib.EGRU_STATE_LIMIT**2
_WORK_PER_THREAD = 20_000_000  # multiply-adds; starting a thread takes as long as a quarter of these
_is_tracing = torch._C._is_tracing


class Kernel:
    """Runs a stack of GRUs from and to PyTorch's states, which keep all 24 bits of the runtime's."""

    def __init__(self, model: Model, leading: Axes) -> None:
        (given,), (result,), runtime = model.inputs, model.outputs, model.runtime
        (state,) = runtime.manifest["states"]
        self.model, self._leading, self._hidden = model, leading, state["width"]
        self._columns = [np.s_[:, offset : offset + self._hidden] for offset in state["offsets"]]
        self._work = model.record["fp32_bytes"] // 4 // given.width  # for each number of the input
        ends = [(port._replace(axes=(*leading, port.width)),) for port in (given, result)]
        self._runner = Runner(runtime, ends[0], ends[1], False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, (self.model, self._leading)

    def run(self, x: Floats, batch: int, start: Floats | None, lengths: Any = None) -> tuple[Floats, Floats]:
        """States are (layers * directions, batch, hidden)."""
        shape = (len(self._columns), batch, self._hidden)
        words = self.model.runtime.start_state(batch)
        if start is not None:
            _check_start(start, shape)
            scaled = start * _ONE
            for place, columns in enumerate(self._columns):
                words[columns] = scaled[place]
        shares = x.size * self._work // _WORK_PER_THREAD
        (y,) = self._runner.run(
            [x], lengths, min(shares, torch.get_num_threads()) if shares > 1 else 1, words
        )
        final = np.empty(shape, FLOAT)
        for place, columns in enumerate(self._columns):
            final[place] = words[columns]
        final *= _UNIT
        return y, final


class Int8Layer(nn.Module):
    """The weights stay as empty parameters, for code that asks them for a device or a dtype."""

    _kernel: Kernel

    @property
    def model(self) -> Model:
        """The INT8 model, batch first. Its `record` has the measured error."""
        return self._kernel.model

    def adopt(self, model: Model) -> None:
        for name, weight in list(self.named_parameters(recurse=False)):
            if name.startswith(("weight_ih", "weight_hh", "bias_ih", "bias_hh")):
                setattr(self, name, nn.Parameter(weight.new_empty(0), requires_grad=False))
        self._kernel = Kernel(model, (BATCH, TIME) if getattr(self, "batch_first", True) else (TIME, BATCH))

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
        return _blank, (own,), self.__getstate__()

    def _input(self, x: Tensor) -> Floats:
        if self.training and x.requires_grad and torch.is_grad_enabled():
            raise EdgeGruError("An INT8 GRU has no gradients. Call eval(), or train the original module.")
        if _is_tracing():
            raise EdgeGruError("An INT8 GRU cannot be traced. Trace or export the original module.")
        return _floats(x)


class GRU(Int8Layer, nn.GRU):
    def forward(self, input: Any, hx: Tensor | None = None) -> Any:  # type: ignore[override]
        if isinstance(input, PackedSequence):
            return self._packed(input, hx)
        x, start = self._input(input), None if hx is None else _floats(hx)
        if x.ndim == 3:
            y, final = self._kernel.run(x, x.shape[0 if self.batch_first else 1], start)
        else:
            y, final = self._kernel.run(x, 1, None if start is None else start[:, None])
            final = final[:, 0]
        if input.dtype is torch.float32:
            return from_numpy(y), from_numpy(final)
        return from_numpy(y).to(input.dtype), from_numpy(final).to(input.dtype)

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
        y, final = self._kernel.run(x, batch, None if hx is None else _floats(hx), np.bincount(rows))
        return PackedSequence(from_numpy(y[real]).to(dtype), *packed[1:]), from_numpy(final).to(dtype)


class GRUCell(Int8Layer, nn.GRUCell):
    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        x = self._input(input)
        is_batched = x.ndim > 1
        start = None if hx is None else _floats(hx)[None] if is_batched else _floats(hx)[None, None]
        _, final = self._kernel.run(x[:, None] if is_batched else x[None], len(x) if is_batched else 1, start)
        result = from_numpy(final[0] if is_batched else final[0, 0])
        return result if input.dtype is torch.float32 else result.to(input.dtype)


@cache
def int8_class(own: type[nn.Module]) -> Any:
    """A user's subclass stays in front, so that its `super().forward()` reaches the kernels."""
    ours = GRU if issubclass(own, nn.GRU) else GRUCell
    return ours if own in (nn.GRU, nn.GRUCell) else type(own.__name__, (own, ours), {})


def _blank(own: type[nn.Module]) -> Any:
    return object.__new__(int8_class(own))


def _outline(model: Model) -> object:
    return model.inputs, model.outputs, model.runtime.manifest["states"]


def _floats(tensor: Tensor) -> Floats:
    if tensor.dtype is not torch.float32:
        if not tensor.is_floating_point():
            raise EdgeGruError(f"A GRU takes floats, not {tensor.dtype}. Convert the input with float().")
        tensor = tensor.float()
    return np.ascontiguousarray((tensor.detach() if tensor.requires_grad else tensor).numpy())


def _check_start(start: Floats, shape: tuple[int, ...]) -> None:
    if start.shape != shape:
        raise EdgeGruError(
            f"hx amounts to shape {start.shape}, but must be (layers * directions, batch, hidden) = {shape}."
        )
    # The sum of squares settles nearly every call, in a third of the time. NaN fails both tests.
    if not (np.vdot(start, start) <= _SQUARED_LIMIT or np.abs(start).max() <= lib.EGRU_STATE_LIMIT):
        raise EdgeGruError(
            f"hx must be finite and within ±{lib.EGRU_STATE_LIMIT} (a GRU's own state stays within ±1). "
            "Check where it came from."
        )
