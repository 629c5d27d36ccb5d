"""Builds the features of librosa, torchaudio, python_speech_features and TensorFlow, as each makes them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edge_gru_export import limits
from edge_gru_export.graph import layers
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.nodes import Array, Node
from edge_gru_export.steps import filters, levels, spectra
from edge_gru_export.steps.language import Step
from edge_gru_export.steps.signal_steps import (
    band_count,
    band_limits,
    count_within,
    not_negative,
    optional,
    positive,
    require_real,
)
from edge_gru_export.steps.signal_vocabulary import MELKWARGS
from edge_gru_export.steps.spectra import Framing, Signal
from edge_gru_kernels.errors import EdgeGruError

_WINDOWS = {
    **{kind: kind for kind in ("hann", "hamming", "blackman", "bartlett")},
    "hanning": "hann",
    "ones": "none",
    "boxcar": "none",
}


def apply(step: Step, signal: Signal) -> Signal:
    if not step.kind.startswith("librosa"):  # whose decibels take a magnitude themselves
        require_real(step, signal)
    return _BUILDERS[step.kind](step, signal)


def _window_kind(step: Step, setting: str) -> str:
    """From a name, or that of a function such as torch.hann_window or np.hamming."""
    kind = re.sub(r"^(np|numpy|torch)\.|_window$", "", str(step.setting(setting)))
    if kind not in _WINDOWS:
        raise step.bad(setting, " or ".join(_WINDOWS))
    return _WINDOWS[kind]


def _spectrum(signal: Signal, framing: Framing, window: Array, size: int, name: str) -> Signal:
    frames = spectra.framed(signal, framing, "pad_mode" if framing.padding == "reflect" else name)
    return spectra.transformed(spectra.windowed(frames, window), size, name)


def _centred_spectrum(step: Step, signal: Signal, hop: int, window: Array, pad: int = 0) -> Signal:
    size, is_centred = len(window), step.flag("center")
    reflects = step.choice("pad_mode", ("constant", "reflect")) == "reflect" and is_centred
    if pad and reflects:
        raise step.bad("pad", "0 while the ends are reflected")
    pad += size // 2 * is_centred
    framing = Framing(size, hop, pad, pad, "reflect" if reflects else "zeros")
    return _spectrum(signal, framing, window, size, step.label)


def _mels(step: Step, power: Signal, rate: float, edges: tuple[str, str], is_htk: bool, norm: str) -> Signal:
    bands, by_area = (
        band_count(step, "n_mels", power.x.width),
        step.choice(norm, ("slaney", "none")) == "slaney",
    )
    is_torch = step.kind.startswith(
        "torchaudio"
    )  # whose last bin is at half the rate, be the size odd or even
    places = np.linspace(0, rate // 2, power.x.width) if is_torch else np.fft.rfftfreq(power.fft, 1 / rate)
    weight = filters.mel_triangles(places, bands, *band_limits(step, *edges, rate), is_htk, by_area)
    return replace(power.real(levels.weighed(power.x, weight, step.label)), rate=rate)


def _decibels(step: Step, x: Node, factor: int, floor: float, reference: float | None = 1) -> Node:
    """Relative to the `reference`, or without one, to the clip's peak."""
    y = levels.logarithm(x, floor, 0, factor * levels.DECIBELS, step.label)
    y = levels.within_top(y, optional(step, "top_db"))
    if reference is None:
        return layers.combine("subtract", y, levels.peak_of_clip(y, "ref"))
    return layers.affine(y, 1, -10 * factor * math.log10(max(floor, abs(reference))))


def _cosines(step: Step, bands: int) -> Array:
    step.choice("dct_type", ("2",))
    return filters.cosines(count_within(step, "n_mfcc", bands), bands, step.choice("norm", ("ortho", "none")))


def _lifted(rows: Array, lifter: float, first: int) -> Array:
    places = np.arange(len(rows))[:, None] + first
    return rows * (1 + lifter / 2 * np.sin(np.pi * places / lifter)) if lifter > 0 else rows


def _librosa_mel(step: Step, signal: Signal, norm: str = "norm") -> Signal:
    size = step.count("n_fft")
    length = count_within(step, "win_length", size, size)
    hop = max(length // 4, 1) if step.is_none("hop_length") else step.count("hop_length")
    is_periodic = not str(step.setting("window")).startswith(("np.", "numpy."))
    window = filters.window(_window_kind(step, "window"), length, size, is_periodic)
    spectrum = _centred_spectrum(step, signal, hop, window)
    power = spectra.magnitude(spectrum, positive(step, "power"), "")
    return _mels(step, power, positive(step, "sr"), ("fmin", "fmax"), step.flag("htk"), norm)


def _librosa_decibels(step: Step, signal: Signal) -> Signal:
    is_peak = str(step.setting("ref")) in ("np.max", "numpy.max", "np.amax", "max")
    if not is_peak and isinstance(step.setting("ref"), str):
        raise step.bad("ref", "a number or np.max")
    signal = spectra.as_bins(signal, "auto", "magnitude") if signal.fft else signal
    x = spectra.magnitude(signal, 1, "").x if signal.is_complex else signal.x
    factor = 2 if "amplitude" in step.kind else 1
    x = layers.activation(x, "abs") if factor == 2 and not signal.framing else x
    return signal.real(
        _decibels(step, x, factor, positive(step, "amin"), None if is_peak else step.number("ref"))
    )


def _librosa_mfcc(step: Step, signal: Signal) -> Signal:
    if signal.framing:  # as with S=, it takes decibels
        require_real(step, signal)
        if unused := step.given.keys() - {"sr", "n_mfcc", "dct_type", "norm", "lifter"}:
            raise EdgeGruError(
                f"'{step.label}' follows a spectrogram here, so {min(unused)} would do nothing. "
                "Give it to the earlier step."
            )
    else:
        signal = _librosa_mel(step, signal, "mel_norm")
        signal = signal.real(_decibels(step, signal.x, 1, 1e-10))
    rows = _lifted(_cosines(step, signal.x.width), not_negative(step, "lifter"), 1)
    return signal.real(levels.weighed(signal.x, rows, step.label))


def _torch_spectrogram(step: Step, signal: Signal) -> Signal:
    step.choice("wkwargs", ("none",))
    step.choice("onesided", ("true", "none"))
    size = step.count("n_fft")
    length = count_within(step, "win_length", size, size)
    hop = max(length // 2, 1) if step.is_none("hop_length") else step.count("hop_length")
    window = filters.window(_window_kind(step, "window_fn"), length, size)
    energy = np.square(window).sum()
    energies = {"false": 1, "true": energy, "window": energy, "frame_length": size}
    window = window / math.sqrt(energies[step.choice("normalized", energies)])
    spectrum = _centred_spectrum(step, signal, hop, window, step.count("pad", 0))
    return spectra.magnitude(spectrum, positive(step, "power"), "")


def _torch_mel(step: Step, signal: Signal) -> Signal:
    is_htk = step.choice("mel_scale", ("htk", "slaney")) == "htk"
    power = _torch_spectrogram(step, signal)
    return _mels(step, power, positive(step, "sample_rate"), ("f_min", "f_max"), is_htk, "norm")


def _torch_decibels(step: Step, signal: Signal) -> Signal:
    factor = 1 if step.choice("stype", ("power", "magnitude", "amplitude")) == "power" else 2
    return signal.real(_decibels(step, signal.x, factor, 1e-10))


def _torch_mfcc(step: Step, signal: Signal) -> Signal:
    given = {name.removeprefix(MELKWARGS): value for name, value in step.given.items() if MELKWARGS in name}
    inner = Step("torchaudio.MelSpectrogram", {"sample_rate": step.setting("sample_rate"), **given})
    mels = _torch_mel(inner, signal)
    if not step.flag("log_mels"):
        logs = _decibels(step, mels.x, 1, 1e-10)
    elif "top_db" in step.given and not step.is_none("top_db"):
        raise step.bad("top_db", "None beside log_mels")
    else:
        logs = levels.logarithm(mels.x, 0, 1e-6, 1, step.label)
    return mels.real(levels.weighed(logs, _cosines(step, logs.width), step.label))


def _speech_logs(step: Step, signal: Signal, window: str = "none", with_energy: bool = False) -> Signal:
    rate, size = positive(step, "samplerate"), step.count("nfft")

    def samples(setting: str) -> int:
        if not 1 <= (count := math.floor(positive(step, setting) * rate + 0.5)) <= limits.MAX_COLUMNS:
            raise step.bad(setting, f"seconds that make 1 to {limits.MAX_COLUMNS} samples")
        return count

    length, hop = samples("winlen"), samples("winstep")
    signal = spectra.emphasised(signal, step.number("preemph"), "")
    weights = filters.window(window, length, length, periodic=False)
    power = spectra.magnitude(
        _spectrum(signal, Framing(length, hop, after=hop - 1), weights, size, step.label), 2, ""
    )
    bands, bins = band_count(step, "nfilt", power.x.width), np.arange(power.x.width, dtype=float)
    low, high = band_limits(step, "lowfreq", "highfreq", rate)
    if high > rate / 2:
        raise step.bad("highfreq", f"{rate / 2:g} at most")
    weight = filters.triangles(np.floor((size + 1) * filters.mel_edges(bands, low, high, True) / rate), bins)
    sums = levels.weighed(power.x, np.vstack([weight, *[np.ones_like(bins)] * with_energy]) / size, "")
    return replace(power.real(g.Log((sums,), math.log(np.finfo(float).eps), name=step.label)), rate=rate)


def _speech_mfcc(step: Step, signal: Signal) -> Signal:
    with_energy = step.flag("appendenergy")
    logs = _speech_logs(step, signal, _window_kind(step, "winfunc"), with_energy)
    bands = logs.x.width - with_energy
    rows = filters.cosines(min(step.count("numcep"), bands), bands, "ortho")
    rows = np.pad(_lifted(rows, step.number("ceplifter"), 0), ((0, 0), (0, int(with_energy))))
    if with_energy:
        rows[0] = np.arange(bands + 1) == bands
    return logs.real(levels.weighed(logs.x, rows, step.label))


def _tensorflow_mfcc(step: Step, signal: Signal) -> Signal:
    """Its AudioSpectrogram, and then its Mfcc, which takes the root of what it is given."""
    length, rate = step.count("window_size", 2), positive(step, "sample_rate")
    framing, size = Framing(length, step.count("stride")), 1 << (length - 1).bit_length()
    spectrum = _spectrum(signal, framing, filters.window("hann", length, length), size, step.label)
    roots = spectra.magnitude(spectrum, 1 if step.flag("magnitude_squared") else 0.5, "")
    bands, hertz = (
        band_count(step, "filterbank_channel_count", roots.x.width),
        np.fft.rfftfreq(size, 1 / rate),
    )
    low, high = band_limits(step, "lower_frequency_limit", "upper_frequency_limit", rate)
    if high > rate / 2:
        raise step.bad("upper_frequency_limit", f"{rate / 2:g} at most")
    edges = filters.to_mels(filters.mel_edges(bands, low, high, True), True)
    weight = filters.triangles(edges, filters.to_mels(hertz, True))
    weight[:, : int(1.5 + low / hertz[1])] = 0
    logs = levels.logarithm(levels.weighed(roots.x, weight, ""), 1e-12, 0, 1, "")
    rows = filters.cosines(count_within(step, "dct_coefficient_count", bands), bands, "htk")
    return replace(roots.real(levels.weighed(logs, rows, step.label)), rate=rate)


_BUILDERS: dict[str, Callable[[Step, Signal], Signal]] = {
    "librosa.melspectrogram": _librosa_mel,
    "librosa.power_to_db": _librosa_decibels,
    "librosa.amplitude_to_db": _librosa_decibels,
    "librosa.mfcc": _librosa_mfcc,
    "torchaudio.Spectrogram": _torch_spectrogram,
    "torchaudio.MelSpectrogram": _torch_mel,
    "torchaudio.AmplitudeToDB": _torch_decibels,
    "torchaudio.MFCC": _torch_mfcc,
    "python_speech_features.logfbank": _speech_logs,
    "python_speech_features.mfcc": _speech_mfcc,
    "tensorflow.mfcc": _tensorflow_mfcc,
}
