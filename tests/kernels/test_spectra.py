"""Fourier transforms, filterbanks and frames, against NumPy in float64."""

import numpy as np
import pytest
import torch

import edge_gru
from edge_gru_export.graph import layers, signals
from edge_gru_export.graph import nodes as g
from edge_gru_export.passes import simplify
from edge_gru_kernels.errors import EdgeGruError
from networks import graph_of, model_of, snr

SIZES = [4, 6, 8, 10, 30, 64, 320, 400, 512, 960, 1024, 2048, 4800, 21, 154]


def on_every_backend(build, x):
    source = g.Input((), x.shape[-1])
    data = model_of(simplify(graph_of([source], [build(source)]))).data
    first, *others = (edge_gru.load(data, backend=name).run(x) for name in edge_gru.backends())
    assert all(np.array_equal(first, other) for other in others)
    return first.astype(np.float64)


def hard_rows(width):
    """Noise at many levels, and the rows whose bins come nearest to overflowing."""
    rng, steps = np.random.default_rng(width), np.arange(width)
    noise = rng.normal(size=(20, width)) * np.logspace(-12, 12, 20)[:, None]
    extremes = [np.ones(width), -np.ones(width), (-1.0) ** steps, np.sign(np.cos(steps * np.pi / 2 + 0.7))]
    return np.vstack([noise, np.multiply(extremes, 1 - 2.0**-24), steps == 1]).astype(np.float32)


@pytest.mark.parametrize("size", SIZES)
def test_a_spectrum(size):
    for width in (size, size * 2 // 3 | 1):
        x = hard_rows(width)
        bins = np.fft.rfft(x.astype(np.float64), size)
        result = on_every_backend(lambda v: layers.concat(signals.spectrum(v, size)), x)
        error = np.abs(result - np.hstack([bins.real, bins.imag])).max(1)
        assert (error <= 2.0**-22 * size * np.abs(x).max(1)).all()


@pytest.mark.parametrize("size", [*SIZES, 16, 48, 256, 1280, 4096])
@pytest.mark.parametrize("shape", [np.ones, np.hanning, lambda width: 1e4 * (np.arange(width) == 1)])
def test_the_magnitudes_of_a_spectrum(size, shape):
    for width in (size, size * 2 // 3 | 1):
        x, window = hard_rows(width), shape(width)
        sizes = np.abs(np.fft.rfft(x * window, size))
        result = on_every_backend(lambda v, w=window: g.Hypot(signals.spectrum(layers.affine(v, w), size)), x)
        peaks = np.abs(x).max(1, keepdims=True) * window.max()
        assert (np.abs(result - sizes) <= 1e-5 * sizes + 2.0**-22 * size * peaks).all()


@pytest.mark.parametrize("also_read", ["nothing", "windowed", "real"])
def test_magnitudes_are_one_operation_unless_the_spectrum_is_read_too(also_read):
    source, x = g.Input((), 64), hard_rows(64)[8:12]
    windowed = layers.affine(source, np.hanning(64))
    real, imaginary = signals.spectrum(windowed, 64)
    others = {"nothing": source, "windowed": windowed, "real": real}
    model = model_of(graph_of([source], [g.Hypot((imaginary, real)), others[also_read]]))
    operations = model.runtime.manifest["operations"]
    assert ("magnitudes" in operations) == ("fourier" not in operations) == (also_read != "real")
    assert ("affine" in operations) == (also_read != "nothing")
    assert snr(np.abs(np.fft.rfft(x * np.hanning(64))), model.run(x)[0]) > 100


@pytest.mark.parametrize("size", SIZES)
def test_an_inverse_spectrum(size):
    x = hard_rows(2 * (size // 2 + 1))
    real, imaginary = np.split(x.astype(np.float64), 2, 1)
    result = on_every_backend(lambda v: signals.inverse_spectrum(*layers.split(v, 2), size), x)
    error = np.abs(result - np.fft.irfft(real + 1j * imaginary, size)).max(1)
    assert (error <= 2.0**-21 * np.abs(x).max(1)).all()


def test_a_long_transform_with_a_large_factor_is_refused():
    with pytest.raises(EdgeGruError, match="no prime factor above 5"):
        signals.spectrum(g.Input((), 1102), 1102)


@pytest.mark.parametrize("is_power", [False, True])
def test_a_log_filterbank_keeps_bands_100_db_under_the_loudest(is_power):
    steps = np.arange(512)
    x = np.sin(steps * np.pi / 16) + 3e-5 * np.random.default_rng(0).normal(size=(50, 512))
    x = x.astype(np.float32)
    bank = np.maximum(1 - np.abs(np.arange(257) - np.arange(4, 250, 8)[:, None]) / 8, 0)

    def build(v):
        power = layers.combine("add", *(layers.combine("multiply", p, p) for p in signals.spectrum(v, 512)))
        return g.Log((layers.dense(power if is_power else g.Power((power,), 0.5), bank),))

    expected = np.log(np.abs(np.fft.rfft(x.astype(np.float64))) ** (1 + is_power) @ bank.T)
    assert np.ptp(expected) / (1 + is_power) > np.log(1e4)
    assert np.abs(on_every_backend(build, x) - expected).max() < 0.01


@pytest.mark.parametrize(
    ("padding", "mode"), [("zeros", "constant"), ("reflect", "reflect"), ("replicate", "edge")]
)
def test_frames_of_an_emphasised_signal(padding, mode):
    x = np.random.default_rng(0).normal(size=(3, 500, 1)).astype(np.float32)

    def build(v):
        emphasised = layers.combine("subtract", v, layers.affine(signals.delayed(v, 1), 0.97))
        return g.Window((layers.affine(emphasised, 3),), 64, 24, before=32, after=40, padding=padding)

    source = g.Input((), 1)
    assert (
        "input" not in model_of(simplify(graph_of([source], [build(source)]))).runtime.manifest["operations"]
    )
    emphasised = 3 * (x[..., 0] - 0.97 * np.pad(x[:, :-1, 0], ((0, 0), (1, 0))))
    padded = np.pad(emphasised, ((0, 0), (32, 40)), mode)
    assert (
        snr(np.lib.stride_tricks.sliding_window_view(padded, 64, 1)[:, ::24], on_every_backend(build, x))
        > 130
    )


@pytest.mark.parametrize("kind", ["nearest", "linear", "corners"])
def test_interpolation(kind):
    x = np.random.default_rng(0).normal(size=(2, 43, 3)).astype(np.float32)
    result = on_every_backend(lambda v: g.Interpolate((g.Window((v,), stride=4),), kind, v.clock), x)
    settings = {} if kind == "nearest" else {"mode": "linear", "align_corners": kind == "corners"}
    expected = torch.nn.functional.interpolate(torch.tensor(x[:, ::4]).double().mT, 43, **settings).mT
    assert snr(expected.numpy(), result) > 130
