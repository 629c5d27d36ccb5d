"""Runs the GRUs of any PyTorch network on the INT8 kernels, and leaves the rest of it to PyTorch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from edge_gru.api.extras import export_extra

with export_extra("edge_gru.torch"):
    import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.nn.utils.rnn import PackedSequence, pad_sequence, unpack_sequence

from edge_gru.api.exporting import export
from edge_gru.torch_layers import GRU, GRUCell, Int8Layer, int8_class
from edge_gru_export.measure.snr import DEFAULT_MIN_SNR
from edge_gru_export.readers.pytorch.copies import OnCpu, copy_module
from edge_gru_export.readers.pytorch.nested import mapped
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.record import Scales

__all__ = ["GRU", "GRUCell", "convert"]

Network = TypeVar("Network", bound=nn.Module)
Layer = nn.GRU | nn.GRUCell
_WEIGHT_PREFIXES = ("weight_", "bias_")
_MAX_VALUES = 1 << 24  # of recorded input, for each layer


def convert(
    module: Network,
    example: Any = None,
    *,
    min_snr: float = DEFAULT_MIN_SNR,
    scales: Scales = "auto",
) -> Network:
    """A copy, on the CPU and in eval mode, in which every nn.GRU and nn.GRUCell runs in INT8.

    `example` is real input: what `forward()` takes, a tuple of its arguments, or a function that is given
    the copy and calls it. Each layer is then rounded for, and measured on, the inputs that reach it, and
    AccuracyError names one that misses `min_snr` dB. Without it, the layers are measured on probes.
    """
    if not isinstance(module, nn.Module):
        raise EdgeGruError(f"convert() takes a torch.nn.Module, not a {type(module).__name__}.")
    copy = copy_module(module).cpu().eval()
    layers = _layers(copy)
    seen = {} if example is None else _record(copy, list(layers.values()), example)
    for name, layer in layers.items():
        _settle_weights(layer)
        try:
            model = export(
                _plain(layer), data=_as_data(layer, seen.get(layer)), min_snr=min_snr, scales=scales
            )
        except EdgeGruError as error:
            raise type(error)(f"Layer '{name}': {error}") from error
        own: type = type(layer)
        layer.__class__ = int8_class(own)
        assert isinstance(layer, Int8Layer)
        layer.adopt(model)
    return copy


def _layers(module: nn.Module) -> dict[str, Layer]:
    found = {}
    for path, child in module.named_modules():
        name = path or type(child).__name__
        if isinstance(child, torch.jit.ScriptModule) and child.original_name in ("GRU", "GRUCell"):
            raise EdgeGruError(
                f"Layer '{name}' is compiled TorchScript. Convert the module before torch.jit."
            )
        if isinstance(child, Layer) and not isinstance(child, Int8Layer):
            forward = type(child).forward
            if (
                forward not in (nn.GRU.forward, nn.GRUCell.forward)
                and "super" not in forward.__code__.co_names
            ):
                raise EdgeGruError(
                    f"Layer '{name}' has a forward() that does not call super().forward(), so it may "
                    "be another kind of cell. Export it with edge_gru.export(), which follows its code."
                )
            found[name] = child
    if not found and not any(isinstance(child, Int8Layer) for child in module.modules()):
        raise EdgeGruError(
            f"{type(module).__name__} has no nn.GRU or nn.GRUCell to convert. For an LSTM or a hand-written "
            "cell, export the module with edge_gru.export()."
        )
    return found


def _record(module: nn.Module, layers: Sequence[Layer], example: Any) -> dict[nn.Module, list[Tensor]]:
    """What each layer is given: sequences, (time, features), or a cell's steps, (batch, features)."""
    seen: dict[nn.Module, list[Tensor]] = defaultdict(list)

    def keep(original: nn.Module, layer: nn.Module, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        x = args[0] if args else kwargs["input"]
        if isinstance(x, PackedSequence):
            parts = unpack_sequence(x)
        elif isinstance(layer, nn.GRUCell) or x.ndim < 3:
            parts = [x.reshape(-1, x.shape[-1])]
        else:
            parts = x.unbind(0 if layer.batch_first else 1)
        seen[original] += [part.float().clone() for part in parts]

    trial = copy_module(module)  # running it may change the state that it keeps
    for original, layer in zip(module.modules(), trial.modules(), strict=True):
        # A subclass may reshape its input, which then says nothing of what the GRU gets.
        if original in layers and type(layer).forward in (nn.GRU.forward, nn.GRUCell.forward):
            layer.register_forward_pre_hook(partial(keep, original), with_kwargs=True)
    given = mapped(lambda leaf: torch.tensor(leaf) if isinstance(leaf, np.ndarray) else leaf, example)
    try:
        with torch.no_grad(), OnCpu():
            if callable(given):
                given(trial)
            elif isinstance(given, dict):
                trial(**given)
            else:
                trial(
                    *(
                        given
                        if isinstance(given, tuple) and not isinstance(given, PackedSequence)
                        else [given]
                    )
                )
    except Exception as error:  # forward() is the user's code
        raise EdgeGruError(
            f"{type(module).__name__} does not run on the example ({type(error).__name__}: {error}). Give "
            "what forward() takes, a tuple of its arguments, or a function that calls the module."
        ) from error
    return seen


def _as_data(layer: Layer, parts: list[Tensor] | None) -> dict[str, Tensor] | None:
    """A cell's calls are taken for consecutive steps."""
    if not parts:
        return None
    if isinstance(layer, nn.GRUCell):
        parts = [*torch.stack([part for part in parts if len(part) == len(parts[0])], 1)]
    parts = parts[:: len(parts) * max(part.numel() for part in parts) // _MAX_VALUES + 1]
    return {
        "x": pad_sequence(parts, batch_first=True),
        "lengths": torch.tensor([len(part) for part in parts]),
    }


def _settle_weights(layer: Layer) -> None:
    """Makes plain parameters of weights that normalisation or pruning computes."""
    for key, hook in list(layer._forward_pre_hooks.items()):
        if type(hook).__module__.startswith("torch.nn.utils."):
            hook(layer, ())
            del layer._forward_pre_hooks[key]
    weights = {name: getattr(layer, name).detach() for name in _weight_names(layer)}
    if parametrize.is_parametrized(layer):
        layer.__class__ = parametrize.type_before_parametrizations(layer)
        del layer.parametrizations
    for holder in (layer._parameters, layer._buffers, vars(layer)):
        for name in [name for name in holder if name.startswith(tuple(weights))]:
            del holder[name]
    for name, weight in weights.items():
        setattr(layer, name, nn.Parameter(weight, requires_grad=False))


def _weight_names(layer: Layer) -> list[str]:
    if isinstance(layer, nn.GRU):
        return list(layer._flat_weights_names)
    return [f"{kind}{side}" for kind in _WEIGHT_PREFIXES[: 1 + layer.bias] for side in ("ih", "hh")]


def _plain(layer: Layer) -> nn.GRU:
    """The same weights in a batch-first nn.GRU."""
    depth, both_ways = (layer.num_layers, layer.bidirectional) if isinstance(layer, nn.GRU) else (1, False)
    plain = nn.GRU(
        layer.input_size, layer.hidden_size, depth, layer.bias, True, bidirectional=both_ways, device="meta"
    )
    weights = [getattr(layer, name).float() for name in _weight_names(layer)]
    plain.load_state_dict(dict(zip(plain.state_dict(), weights, strict=True)), assign=True)
    return plain
