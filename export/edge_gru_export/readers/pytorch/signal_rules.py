"""PyTorch's spellings of Fourier transforms, overlap-add and complex arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from edge_gru_export import tracing as s
from edge_gru_export.graph.nodes import Array
from edge_gru_export.readers.pytorch import maths_rules, shape_rules
from edge_gru_export.readers.pytorch.function_call import FunctionCall
from edge_gru_export.readers.pytorch.layer_rules import RULES as LAYER_RULES
from edge_gru_export.readers.pytorch.nested import mapped
from edge_gru_export.tracing import Operand, Symbolic, Unsupported, retiming, spectra
from edge_gru_export.tracing import complex_numbers as c
from edge_gru_export.tracing.complex_numbers import Complex, Number, Phase
from edge_gru_kernels.ports import TIME

_REAL_RULES = s.spellings(shape_rules.RULES | maths_rules.RULES | LAYER_RULES)
_KEEPS_PHASE = (
    "contiguous clone detach data cpu cuda view reshape flatten unflatten view_as reshape_as expand "
    "expand_as broadcast_to squeeze unsqueeze permute t T transpose swapaxes swapdims mT movedim moveaxis "
    "repeat tile repeat_interleave flip getitem select narrow index_select split chunk tensor_split "
    "split_with_sizes unbind unfold"
)


def _window(window: Operand | None, length: int | None, size: int) -> Array:
    """Centred in the frame."""
    values = np.ones(length or size) if window is None else s.stored(window, "window")
    return np.pad(values.astype(float), ((size - len(values)) // 2, (size - len(values) + 1) // 2))


def _stft(
    x: Symbolic,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Operand | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
    *,
    name: str,
) -> Complex | Symbolic:
    if c.is_complex(x) or c.is_complex(window):
        raise Unsupported("calls stft() on a complex signal or window")
    if align_to_window:
        raise Unsupported("calls stft() with align_to_window")
    x = shape_rules.pad(x, [n_fft // 2] * 2, pad_mode) if center else x
    weights = _window(window, win_length, n_fft) * n_fft ** (-0.5 * normalized)
    pairs = spectra.stft(x, weights, hop_length or n_fft // 4, onesided is not False, name).pairs
    return Complex(pairs.transpose(-2, -3)) if return_complex else pairs.transpose(-2, -3)


def _istft(
    x: Complex,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Operand | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,  # PyTorch reads the first half of the bins either way
    length: int | None = None,
    return_complex: bool = False,
    *,
    name: str,
) -> Symbolic:
    if return_complex:
        raise Unsupported("calls istft() for a complex signal")
    return spectra.istft(
        replace(x, pairs=x.pairs.transpose(-2, -3)),
        _window(window, win_length, n_fft),
        hop_length or n_fft // 4,
        n_fft // 2 * center,
        length,
        n_fft ** (0.5 * normalized),
        name,
    )


def _fourier(
    transform: Callable[..., Any],
    x: Complex | Symbolic,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    call: FunctionCall,
) -> Number:
    size = n or (x if transform is spectra.rfft else call.result).shape[axis]
    result = transform(x, axis, size, call.layer)
    exponent = {"ortho": 0.5, "forward": 1}.get(norm or "", 0) * (1 if "_i" in call.function else -1)
    if not exponent:
        return result  # type: ignore[no-any-return]
    return (c.multiply if isinstance(result, Complex) else s.multiply)(result, size**exponent)


def _fold(
    x: Symbolic, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Symbolic:
    """A picture that is one row, or one column, of samples."""
    settings = np.array(
        [np.broadcast_to(pair, 2) for pair in (output_size, kernel_size, dilation, padding, stride)]
    )
    along = int(settings[0, 0] == 1)
    steps, size, spacing, before, hop = settings[:, along].tolist()
    if x.axes[-1] != TIME or spacing > 1 or settings[[0, 1, 3], 1 - along].tolist() != [1, 1, 0]:
        raise Unsupported("calls fold() other than to add up overlapping frames along time")
    frames = x.reshape((*x.shape[:-2], -1, size, x.steps)).transpose(-1, -2)
    return retiming.fold(frames, hop, before, steps).unsqueeze(-1 - along)


def _on_each_part(x: Any, *args: Any, call: FunctionCall, **settings: Any) -> Any:
    """For the functions that treat real and imaginary parts alike. `x` may be a list of tensors."""
    if isinstance(x, Phase) and call.function in _KEEPS_PHASE.split():
        held = _on_each_part(Complex(x.pairs), *args, call=call, **settings)
        return mapped(lambda z: replace(x, pairs=z.pairs), held)
    if call.function == "pad" and settings.get("value"):
        raise Unsupported("pads complex numbers with a value other than zero")

    def followed(part: int) -> Any:
        operand = mapped(lambda z: c.parts(c.from_parts(z, 0) if isinstance(z, Symbolic) else z)[part], x)
        rest = (args[0], c.parts(args[1])[part]) if call.function == "setitem" else args
        return s.apply_rule(
            _REAL_RULES[call.function], (operand, *rest), settings, call=call, name=call.layer
        )

    real, imaginary = followed(0), followed(1)
    return [*map(c.from_parts, real, imaginary)] if isinstance(real, list) else c.from_parts(real, imaginary)


def _cast(x: Number, *_: Any, call: FunctionCall, **__: Any) -> Number:
    if isinstance(x, Phase) and call.result.is_floating_point():
        return x
    if not (call.result.is_complex() or call.result.is_floating_point()):
        raise Unsupported("rounds values to whole numbers")
    return c.from_parts(*c.parts(x)) if call.result.is_complex() else c.parts(x)[0]


def _power(x: Complex, exponent: Any = 2) -> Complex:
    if isinstance(exponent, Complex | Symbolic) or exponent != 2:
        raise Unsupported("raises complex numbers to a power other than 2")
    return c.multiply(x, x)


def _of_phase(part: int, x: Complex) -> Operand:
    if not isinstance(x, Phase):
        raise Unsupported("takes the sine or the cosine of complex numbers")
    return c.parts(c.polar(1, x))[part]


def _einsum(equation: str, *operands: Any, name: str) -> Complex:
    left, right = operands[0] if len(operands) == 1 else operands
    return c.multiply(left, right, lambda *pair: s.einsum(equation, pair, name))


# For a call that takes or gives a complex number or a phase.
COMPLEX_RULES: dict[str, s.Rule] = {
    f"{_KEEPS_PHASE} sum mean cumsum stack cat concat concatenate pad setitem": _on_each_part,
    "to type type_as float double cfloat cdouble": _cast,
    "resolve_conj resolve_neg": lambda x: x,
    "stft": _stft,
    "istft": _istft,
    **{f"fft_{name}": partial(_fourier, getattr(spectra, name)) for name in ("rfft", "irfft", "fft", "ifft")},
    "complex": lambda real, imag: c.from_parts(real, imag),
    "view_as_complex": Complex,
    "view_as_real": lambda x: c.from_parts(*c.parts(x)).pairs,
    "real": lambda x: c.parts(x)[0],
    "imag": lambda x: c.parts(x)[1],
    "conj conj_physical": c.conjugate,
    "abs absolute": c.magnitude,
    "sgn": lambda x: c.divide(x, s.maximum(c.magnitude(x), float(np.finfo(np.float32).tiny))),
    "angle": c.angle,
    "polar": lambda abs, angle: c.polar(abs, angle),
    "cos": partial(_of_phase, 0),
    "sin": partial(_of_phase, 1),
    "exp": c.exponential,
    "add radd": lambda x, other: c.add(x, other),
    "sub subtract": lambda x, other: c.subtract(x, other),
    "rsub": lambda x, other: c.subtract(other, x),
    "neg negative": lambda x: c.multiply(x, -1),
    "mul multiply rmul": lambda x, other: c.multiply(x, other),
    "div divide truediv true_divide": lambda x, other: c.divide(x, other),
    "rdiv rtruediv": lambda x, other: c.divide(other, x),
    "pow square": _power,
    "matmul mm bmm": lambda x, other, *, name: c.multiply(x, other, partial(s.matmul, name=name)),
    "einsum": _einsum,
}
RULES: dict[str, s.Rule] = {
    "stft": _stft,
    "fft_irfft": COMPLEX_RULES["fft_irfft"],
    "fold": _fold,
    "call_onnx": lambda file, inputs, *, call: file.follow(inputs, call.roller.run),
    "atan2 arctan2": lambda x, other: c.angle(c.from_parts(other, x)),
    "real conj": lambda x: x,
}
