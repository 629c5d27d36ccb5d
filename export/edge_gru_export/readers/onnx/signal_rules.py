"""ONNX's spellings of Fourier transforms. A last axis of 2 holds complex numbers, and one of 1 real ones."""

from __future__ import annotations

import numpy as np

from edge_gru_export import tracing as s
from edge_gru_export.readers.onnx.operator_call import OperatorCall
from edge_gru_export.tracing import Operand, Symbolic, Unsupported, integers, spectra, stored
from edge_gru_export.tracing.complex_numbers import Complex

_AXIS_AS_INPUT = 20  # the operator set in which DFT's default axis changed too


def _stft(
    signal: Symbolic,
    frame_step: Operand,
    window: Operand | None = None,
    frame_length: Operand | None = None,
    onesided: int = 1,
    *,
    name: str,
) -> Symbolic:
    if signal.ndim == 3 and signal.axes[-1] != 1:
        raise Unsupported("transforms a complex signal")
    samples = s.select(signal, -1, 0) if signal.ndim == 3 else signal
    size = signal.shape[1:2] if frame_length is None else integers(frame_length)
    weights = np.ones(size) if window is None else stored(window, "window")
    return spectra.stft(samples, weights, integers(frame_step)[0], bool(onesided), name).pairs


def _dft(
    x: Symbolic,
    dft_length: Operand | None = None,
    axis: Operand | int | None = None,
    inverse: int = 0,
    onesided: int = 0,
    *,
    call: OperatorCall,
) -> Symbolic:
    usual = -2 if call.program.opset >= _AXIS_AS_INPUT else 1
    place = integers(usual if axis is None else axis)[0] % x.ndim
    z = Complex(x) if x.shape[-1] == 2 else s.select(x, -1, 0)
    whole = 2 * x.shape[place] - 2 if inverse and onesided else x.shape[place]
    size = whole if dft_length is None else integers(dft_length)[0]
    if inverse and onesided:
        return spectra.irfft(z, place, size, call.layer).unsqueeze(-1)
    if not onesided:
        return (spectra.ifft if inverse else spectra.fft)(z, place, size, call.layer).pairs
    if isinstance(z, Complex):
        raise Unsupported("keeps one side of a complex signal's spectrum")
    return spectra.rfft(z, place, size, call.layer).pairs


RULES: dict[str, s.Rule] = {"STFT": _stft, "DFT": _dft}
