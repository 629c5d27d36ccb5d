"""Builds the plain steps on signals."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from edge_gru_export import limits
from edge_gru_export.graph import layers
from edge_gru_export.graph.clocks import is_sequence
from edge_gru_export.graph.gathers import take
from edge_gru_export.graph.nodes import Array, Node
from edge_gru_export.steps import filters, levels, spectra
from edge_gru_export.steps.language import Step
from edge_gru_export.steps.spectra import Framing, Signal
from edge_gru_kernels.errors import EdgeGruError

_PARTS = ("auto", "pairs", "halves")
_BIN_BY_BIN = ("magnitude", "power", "features", "running_unit")  # be the bins real or complex
_MOST_FILTER_WEIGHTS = 2**24
_MOST_REACH = 64


def apply(step: Step, signal: Signal) -> Signal:
    if step.kind in _BIN_BY_BIN:
        signal = spectra.as_bins(signal, step.choice("parts", (*_PARTS, "none")), step.kind)
    name, x = step.label, signal.x
    match step.kind:
        case "preemphasis":
            return spectra.emphasised(signal, step.number("coefficient"), name)
        case "frames":
            return spectra.framed(signal, _framing(step, 1), name)
        case "stft":
            framing = _framing(step, 4)
            frames = spectra.windowed(spectra.framed(signal, framing, name), _window(step, framing.size))
            return _transformed(step, frames, "fft")
        case "magnitude":
            return spectra.magnitude(signal, 1, name)
        case "power":
            return _power(signal, positive(step, "exponent"), name)
        case "features":
            return _features(step, signal)
        case "running_unit":
            return _unit(step, signal)
        case "complex_mask":
            return spectra.masked(
                signal, *spectra.as_complex(signal, step.choice("parts", _PARTS), name), name
            )
        case "irfft":
            return spectra.inverted(signal, step.choice("parts", _PARTS), name)
        case "istft":
            return _istft(step, signal)
        case "overlap_add":
            return spectra.overlapped(signal, step.count("hop", 0), name)
    require_real(step, signal)
    match step.kind:
        case "window":
            return spectra.windowed(signal, _window(step, x.width))
        case "rfft":
            return _transformed(step, signal, "size")
        case "mask":
            return spectra.masked(signal, x, None, name)
        case "mel":
            return _mel(step, signal)
    return signal.real(_of_real_numbers(step, x))


def require_real(step: Step, signal: Signal) -> None:
    if signal.is_complex:
        raise EdgeGruError(f"'{step.label}' gets complex numbers. Put magnitude or power before it.")


def positive(step: Step, name: str) -> float:
    if step.number(name) <= 0:
        raise step.bad(name, "a number above 0")
    return step.number(name)


def not_negative(step: Step, name: str) -> float:
    if step.number(name) < 0:
        raise step.bad(name, "0 or more")
    return step.number(name)


def optional(step: Step, name: str) -> float | None:
    return None if step.is_none(name) else not_negative(step, name)


def count_within(step: Step, name: str, most: int, default: int = 0) -> int:
    count = default if default and (step.is_none(name) or step.setting(name) == 0) else step.count(name)
    if count > most:
        raise step.bad(name, f"{most} at most")
    return count


def band_limits(step: Step, low: str, high: str, rate: float) -> tuple[float, float]:
    lowest, highest = not_negative(step, low), optional(step, high) or rate / 2
    if lowest >= highest:
        raise step.bad(low, f"less than {highest:g}")
    return lowest, highest


def band_count(step: Step, name: str, bins: int) -> int:
    return count_within(step, name, _MOST_FILTER_WEIGHTS // bins)


def _of_real_numbers(step: Step, x: Node) -> Node:
    name = step.label
    match step.kind:
        case "sqrt":
            return spectra.raised(x, 0.5, name)
        case "clip":
            low, high = (None if step.is_none(end) else step.number(end) for end in ("min", "max"))
            return layers.clip(x, low, high, name)
        case "bands":
            return levels.weighed(x, _band_means(step, x.width), name)
        case "filterbank":
            return levels.weighed(x, _stored_filters(step, x.width), name)
        case "log1p":
            return levels.logarithm(x, 0, 1, 1, name)
        case "log" | "log10" | "db":
            factor = {"log": 1, "log10": 1 / math.log(10), "db": levels.DECIBELS}[step.kind]
            y = levels.logarithm(x, not_negative(step, "floor"), not_negative(step, "offset"), factor, name)
            return levels.within_top(y, optional(step, "top_db")) if step.kind == "db" else y
        case "dct":
            count = count_within(step, "count", min(x.width, _MOST_FILTER_WEIGHTS // x.width), x.width)
            norm = step.choice("norm", ("ortho", "none", "htk"))
            return levels.weighed(x, filters.cosines(count, x.width, norm), name)
        case "deltas":
            is_zeros, orders = step.choice("padding", ("replicate", "zeros")) == "zeros", [x]
            reach = count_within(step, "reach", _MOST_REACH)
            for _ in range(count_within(step, "order", 2)):
                orders.append(levels.slope(orders[-1], reach, "zeros" if is_zeros else "replicate", name))
            return layers.concat(orders, name)
        case "running_mean":
            return layers.combine("subtract", x, _average(step, x), name)
    centred = layers.combine("subtract", x, _average(replace(step, given={**step.given, "start": 0}), x))
    variance = layers.affine(_average(step, spectra.raised(centred, 2, "")), 1, not_negative(step, "eps"))
    return layers.combine("multiply", centred, spectra.raised(variance, -0.5, ""), name)


def _framing(step: Step, hops_by_default: int) -> Framing:
    size = step.count("size")
    hop = count_within(step, "hop", size, max(size // hops_by_default, 1))
    framings = {
        "causal": Framing(size, hop, size - hop),
        "none": Framing(size, hop),
        "end": Framing(size, hop, after=hop - 1),
        "center": Framing(size, hop, size // 2, size // 2),
        "reflect": Framing(size, hop, size // 2, size // 2, "reflect"),
    }
    return framings[step.choice("padding", framings)]


def _window(step: Step, size: int) -> Array:
    length = count_within(step, "length", size, size)
    return filters.window(step.choice("window", filters.WINDOWS), length, size, step.flag("periodic"))


def _transformed(step: Step, frames: Signal, setting: str) -> Signal:
    size = step.count(setting, 0) or frames.x.width
    if size < frames.x.width:
        raise step.bad(setting, f"the frame's {frames.x.width} at least")
    return replace(spectra.transformed(frames, size, step.label), parts=step.choice("parts", _PARTS))


def _istft(step: Step, signal: Signal) -> Signal:
    size = step.count("size", 0)
    if size and signal.framing and size != signal.framing.size:
        raise step.bad("size", f"the {signal.framing.size} of --before")
    frames = spectra.inverted(
        replace(signal, fft=signal.fft or size), step.choice("parts", _PARTS), step.label
    )
    window = signal.window if signal.window is not None else np.ones(frames.x.width)
    if not signal.framing or step.given.keys() & {"window", "periodic", "length"}:
        own = _window(step, frames.x.width)
        if signal.framing and not np.allclose(own, window):
            raise EdgeGruError(
                "istft undoes the window of --before, and is given another. Leave it out; for another "
                "window, give irfft, window(...), overlap_add."
            )
        window = own
    return spectra.overlapped(frames, step.count("hop", 0), step.label, window)


def _power(signal: Signal, exponent: float, name: str) -> Signal:
    """Of the magnitude, except that a real number's odd power keeps its sign."""
    if signal.is_complex or exponent % 2 != 1:
        return spectra.magnitude(signal, exponent, name)
    if exponent == 1:
        return signal
    even = spectra.magnitude(signal, exponent - 1, "").x
    return signal.real(layers.combine("multiply", signal.x, even, name))


def _features(step: Step, signal: Signal) -> Signal:
    each = 1 + signal.is_complex
    stop = count_within(step, "stop", signal.x.width // each, signal.x.width // each)
    if step.count("start", 0) >= stop:
        raise step.bad("start", f"less than {stop}")
    return replace(signal, x=layers.columns(signal.x, step.count("start", 0) * each, stop * each), shape=())


def _mel(step: Step, signal: Signal) -> Signal:
    bins, rate = signal.x.width, positive(step, "rate")
    if bins != signal.fft // 2 + 1:
        raise EdgeGruError("mel needs every bin of a spectrum. Put stft, and magnitude or power, before it.")
    places, bands = np.fft.rfftfreq(signal.fft, 1 / rate), band_count(step, "bands", bins)
    low, high = band_limits(step, "low", "high", rate)
    is_htk = step.choice("scale", ("slaney", "htk")) == "htk"
    by_area = step.choice("norm", ("slaney", "none")) == "slaney"
    weight = filters.mel_triangles(places, bands, low, high, is_htk, by_area)
    return replace(signal.real(levels.weighed(signal.x, weight, step.label)), rate=rate)


def _band_means(step: Step, bins: int) -> Array:
    widths = np.array(step.numbers("widths"))
    if (widths < 1).any() or (widths % 1).any() or widths.sum() != bins:
        raise step.bad("widths", f"a list of whole numbers that add up to {bins}")
    limits.check_limit("'bands'", len(widths) * bins, _MOST_FILTER_WEIGHTS, "weights", "Give fewer bands.")
    return np.repeat(np.diag(1 / widths), widths.astype(int), 1)


def _stored_filters(step: Step, bins: int) -> Array:
    path = Path(str(step.setting("file")))
    try:
        weight = np.lib.format.open_memmap(path, "r") if path.is_file() else None
    except (OSError, ValueError):
        weight = None
    if weight is None or weight.ndim != 2 or weight.dtype.kind not in "fiub" or bins not in weight.shape:
        raise step.bad("file", f"an .npy file that holds numbers as (bands, {bins})")
    limits.check_limit(path, weight.size, _MOST_FILTER_WEIGHTS, "weights", "Give fewer bands.")
    if not (weight.size and np.isfinite(weight).all()):
        raise step.bad("file", "one that holds finite numbers")
    return np.array(weight if weight.shape[1] == bins else weight.T, np.float64)


def _average(step: Step, x: Node) -> Node:
    decay, start = step.number("decay"), step.numbers("start")
    if not 0 <= decay < 1:
        raise step.bad("decay", "a number from 0 to below 1")
    if len(start) not in (1, 2, x.width):
        raise step.bad("start", f"one number, those of the first and the last feature, or all {x.width}")
    if not is_sequence(x.clock):
        raise EdgeGruError(f"'{step.label}' needs a sequence but gets one vector. Put it earlier.")
    spread = np.interp(np.linspace(0, 1, x.width), np.linspace(0, 1, len(start)), start)
    return levels.running_average(x, decay, spread)


def _unit(step: Step, signal: Signal) -> Signal:
    """Divided by the root of its running magnitude."""
    gains = spectra.raised(_average(step, spectra.magnitude(signal, 1, "").x), -0.5, "")
    spread = take(gains, np.arange(gains.width).repeat(1 + signal.is_complex))
    return replace(signal, x=layers.combine("multiply", signal.x, spread, step.label))
