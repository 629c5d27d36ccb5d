"""Runs the GRUs of any PyTorch network on the INT8 kernels, and leaves the rest of it to PyTorch."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from edge_gru.extras import export_extra

with export_extra("edge_gru.torch"):
    import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.nn.utils.rnn import PackedSequence, pad_sequence, unpack_sequence

from edge_gru.api.exporting import export
from edge_gru.torch_layers import GRU, GRUCell, Int8Layer, int8_class
from edge_gru.torch_onnx import OnnxModule
from edge_gru_export.measure.snr import DEFAULT_MIN_SNR, SAMPLING_DB, SnrMeter
from edge_gru_export.readers.pytorch.copies import OnCpu, copy_module
from edge_gru_export.readers.pytorch.nested import leaves, mapped
from edge_gru_kernels.errors import AccuracyError, EdgeGruError
from edge_gru_kernels.record import Scales

__all__ = ["GRU", "GRUCell", "OnnxModule", "convert"]

Network = TypeVar("Network", bound=nn.Module)
Layer = nn.GRU | nn.GRUCell
_WEIGHT_PREFIXES = ("weight_", "bias_")
_MAX_VALUES = 1 << 24  # of recorded input, for each layer
_FINER_DB = 12  # asked of a second export, where the first falls short on the layer's real calls
_HALF_PRECISION_STEPS = 4  # of its type, by which a layer's own result may be off


@dataclass
class _RecordedCall:
    """One call of a layer, with what PyTorch gave for it."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any = None


def convert(
    module: Network,
    example: Any = None,
    *,
    min_snr: float = DEFAULT_MIN_SNR,
    scales: Scales = "auto",
) -> Network:
    """A copy, on the CPU and in eval mode, in which every nn.GRU and nn.GRUCell runs in INT8.

    `example` is real input: what `forward()` takes, a tuple of its arguments, or a function that is given
    the copy and calls it. Each layer is then rounded for the inputs that reach it, and compared with the
    original on those very calls. Without it, the layers are measured on probes. AccuracyError names a layer
    that misses `min_snr` dB. The floor holds for each layer, not for the network's own output.
    """
    if not isinstance(module, nn.Module):
        raise EdgeGruError(f"convert() takes a torch.nn.Module, not a {type(module).__name__}.")
    copy = copy_module(module).cpu().eval()
    layers = _layers(copy)
    calls = {} if example is None else _record(copy, list(layers.values()), example)
    for name, layer in layers.items():
        try:
            _refuse_stale_weights(copy, layer)
            _convert_layer(layer, calls.get(layer, []), min_snr, scales)
        except EdgeGruError as error:
            raise type(error)(f"Layer '{name}': {error}") from error
    return copy


def _convert_layer(layer: Layer, calls: Sequence[_RecordedCall], min_snr: float, scales: Scales) -> None:
    _settle_weights(layer)
    exported = partial(export, _plain(layer), data=_as_data(layer, calls), scales=scales)
    own_error = _HALF_PRECISION_STEPS * torch.finfo(getattr(layer, _weight_names(layer)[0]).dtype).eps
    floor = min(min_snr - SAMPLING_DB, -20 * math.log10(own_error))
    own: type = type(layer)
    layer.__class__ = int8_class(own)
    assert isinstance(layer, Int8Layer)
    layer.adopt(exported(min_snr=min_snr))
    if _snr_on(layer, calls) >= floor:
        return
    with suppress(AccuracyError):
        layer.adopt(exported(min_snr=min_snr + _FINER_DB))
    if not (snr := _snr_on(layer, calls)) >= floor:
        raise AccuracyError(
            f"On the example it gives {snr:.1f} dB SNR against the original, under the floor of {min_snr:g} "
            "dB. If its weights change as it runs, make them plain parameters first. Or lower min_snr."
        )


def _snr_on(layer: nn.Module, calls: Sequence[_RecordedCall]) -> float:
    """The export knows nothing of the start states that a layer is given, or of a subclass's own code."""
    meter, trial = SnrMeter((-1, 1)), copy_module(layer)
    with torch.no_grad(), OnCpu():
        for call in calls:
            result = trial.forward(*_cloned(call.args), **_cloned(call.kwargs))
            for theirs, ours in zip(leaves(call.result), leaves(result), strict=True):
                if isinstance(theirs, Tensor) and theirs.is_floating_point():
                    meter.add(theirs.double().numpy(), ours.double().numpy())
    return meter.db if meter.count else math.inf


def _refuse_stale_weights(network: nn.Module, layer: Layer) -> None:
    """Weight dropout keeps the trained weights in a wrapper, which hands them over only when it is called."""
    for wrapper in (module for module in network.modules() if layer in module.children()):
        for held, trained in wrapper.named_parameters(recurse=False):
            name = held.removesuffix("_raw")
            if (
                name != held
                and name in _weight_names(layer)
                and not torch.equal(trained, getattr(layer, name))
            ):
                raise EdgeGruError(
                    f"Its {name} differs from {type(wrapper).__name__}'s {held}. Call the module once in "
                    "eval mode, and convert it then."
                )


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


def _record(module: nn.Module, layers: Sequence[Layer], example: Any) -> dict[nn.Module, list[_RecordedCall]]:
    calls: dict[nn.Module, list[_RecordedCall]] = defaultdict(list)

    def keep_call(original: nn.Module, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        calls[original].append(_RecordedCall(_cloned(args), _cloned(kwargs)))

    def keep_result(original: nn.Module, _: nn.Module, args: tuple[Any, ...], result: Any) -> None:
        calls[original][-1].result = _cloned(result)

    trial = copy_module(module)  # running it may change the state that it keeps
    for original, layer in zip(module.modules(), trial.modules(), strict=True):
        if original in layers:  # both inside any hooks of the user's
            layer.register_forward_pre_hook(partial(keep_call, original), with_kwargs=True)
            layer.register_forward_hook(partial(keep_result, original), prepend=True)
    given = mapped(lambda leaf: torch.tensor(leaf) if isinstance(leaf, np.ndarray) else leaf, example)
    try:
        with torch.no_grad(), OnCpu():
            if callable(given):
                given(trial)
            elif isinstance(given, dict):
                trial(**given)
            elif isinstance(given, tuple) and not isinstance(given, PackedSequence):
                trial(*given)
            else:
                trial(given)
    except Exception as error:  # forward() is the user's code
        raise EdgeGruError(
            f"{type(module).__name__} does not run on the example ({type(error).__name__}: {error}). Give "
            "what forward() takes, a tuple of its arguments, or a function that calls the module."
        ) from error
    return calls


def _cloned(value: Any) -> Any:
    return mapped(lambda leaf: leaf.clone() if isinstance(leaf, Tensor) else leaf, value)


def _sequences(layer: Layer, call: _RecordedCall) -> Sequence[Tensor]:
    """Each as (time, features); or a cell's one step, (batch, features)."""
    x = call.args[0] if call.args else call.kwargs["input"]
    if isinstance(x, PackedSequence):
        return unpack_sequence(x)
    if isinstance(layer, nn.GRUCell) or x.ndim < 3:
        return [x.reshape(-1, x.shape[-1])]
    return list(x.unbind(0 if layer.batch_first else 1))


def _as_data(layer: Layer, calls: Sequence[_RecordedCall]) -> dict[str, Tensor] | None:
    """A cell's calls are taken for consecutive steps."""
    # A subclass may reshape its input, which then says nothing of what the GRU gets.
    if not calls or type(layer).forward not in (nn.GRU.forward, nn.GRUCell.forward):
        return None
    parts = [part.float() for call in calls for part in _sequences(layer, call)]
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
