"""Functions of single numbers, and of bands, against float64. docs/format.md states these bounds."""

import numpy as np
import pytest
import torch

from edge_gru_export.graph import bands, layers
from edge_gru_export.graph import nodes as g
from networks import graph_of, model_of, snr


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def run(build, x):
    source = g.Input((), x.shape[1])
    return model_of(graph_of([source], [build(source)])).run(x).astype(np.float64)


def numbers(rng, width, spread=5, reach=40):
    """Rows of any size, whose elements differ by up to 2**spread. The input takes them exactly."""
    shape = 4000, width
    steps = rng.integers(0, spread + 1, shape)
    digits = np.minimum(24, 29 - steps)
    sizes = np.ldexp(np.floor(np.ldexp(rng.uniform(0.5, 1, shape), digits)), -digits - steps)
    sizes[:50, : width // 2] = 0
    sizes[50:60] = 0
    sizes[60:100] = 1 - rng.integers(0, 9, (40, width)) * 2.0**-24
    return np.ldexp(sizes * rng.choice([-1, 1], shape), rng.integers(-reach, reach + 1, (len(sizes), 1)))


def peak(values):
    return np.abs(values).max(1, keepdims=True)


def assert_within(result, expected, bound):
    assert (np.abs(result - expected) <= bound).all(), np.nanmax(np.abs(result - expected) / (bound + 1e-300))


@pytest.mark.parametrize("order", [2, 4])
def test_a_norm_of_two(order, rng):
    x = numbers(rng, 34, 26)
    expected = np.linalg.norm(x.reshape(-1, 2, 17), order, 1)
    result = run(lambda v: g.Hypot(tuple(layers.split(v, 2)), order), x)
    assert_within(result, expected, 3e-6 * expected + 2.0**-28 * peak(x))


def test_a_quotient_keeps_the_bits_of_a_small_divisor(rng):
    x = numbers(rng, 6, 26)
    expected = np.divide(x[:, :3], x[:, 3:], out=np.zeros((len(x), 3)), where=x[:, 3:] != 0)
    result = run(lambda v: layers.combine("divide", *layers.split(v, 2)), x)
    assert_within(result, expected, 5e-7 * np.abs(expected) + 2.0**-27 * peak(expected))


def test_a_logarithm_over_the_whole_range_and_at_zero(rng):
    x = numbers(rng, 17, 28) * 2.0 ** rng.choice([0, 80], (4000, 1))
    expected = np.log(x, out=np.full_like(x, -27.5), where=x > 0)
    assert_within(run(lambda v: g.Log((v,), -27.5), x), expected, 1e-6 + 2.0**-24 * np.abs(expected))


@pytest.mark.parametrize("exponent", [0.5, 0.3, -0.5, 1.5, -2.7, 15.9])
def test_a_power(exponent, rng):
    x = numbers(rng, 17, *((26, 15) if exponent < 2 else (3, 3)))
    expected = np.power(x, exponent, out=np.zeros_like(x), where=x > 0)
    bound = (1e-5 if exponent > 2 else 6e-6) * expected + 2.0**-29 * peak(expected)
    assert_within(run(lambda v: g.Power((v,), exponent), x), expected, bound)


@pytest.mark.parametrize("kind", ["sin", "cos"])
def test_a_sine_of_small_and_large_angles(kind, rng):
    x = numbers(rng, 17, 20, 20)
    result = run(lambda v: layers.activation(v, kind), x)
    assert_within(result, getattr(np, kind)(x), 1e-7 + 2.0**-28 * peak(x))


def test_a_step_sees_the_least_number(rng):
    x = numbers(rng, 17, 28)
    np.testing.assert_array_equal(run(lambda v: layers.activation(v, "step"), x), x > 0)


@pytest.mark.parametrize("decades", [0, 3, 9])
def test_uneven_scales(decades, rng):
    x = numbers(rng, 40, 26)
    scale, shift = rng.normal(size=(2, 40)) * 10.0 ** rng.integers(-decades, decades + 1, (2, 40))
    expected, reach = x * scale + shift, peak(x) * np.abs(scale).max() + np.abs(shift).max()
    result = run(lambda v: layers.affine(v, scale, shift), x)
    assert_within(result, expected, 2.0**-24 * np.abs(expected) + 2.0**-26 * reach)


@pytest.mark.parametrize("slope", [1e-4, -1, 3.9, 1000])
def test_a_rectifier_keeps_the_bits_of_a_short_operand(slope, rng):
    x, slopes = rng.normal(size=(500, 17)), slope * rng.uniform(0.5, 1, 17)
    operand = run(lambda v: layers.dense(v, np.eye(17)), x)
    result = run(lambda v: g.Rectify((layers.dense(v, np.eye(17)),), slopes), x)
    expected = np.where(operand < 0, operand * slopes, operand)
    assert_within(result, expected, 2.0**-23 * np.abs(expected) + 2.0**-16 * peak(operand))


@pytest.mark.parametrize(("taps", "least_snr"), [(3, 80), (16, 75), (128, 62), (1024, 62)])
def test_depthwise_weights_share_16_bits_among_128_taps_at_most(taps, least_snr, rng):
    weight = rng.normal(size=(taps, 3)) * [1, 1e-3, 50]
    x = rng.normal(size=(200, taps, 3))
    windows = np.arange(3 * taps).reshape(1, taps, 3)
    result = run(lambda v: bands.depthwise(v, windows, weight), x.reshape(200, -1))
    assert min(map(snr, (x * weight).sum(1).T, result.T)) > least_snr


@pytest.mark.parametrize("taps", [1, 2, 3, 1024])
def test_a_depthwise_sum_of_the_largest_numbers_does_not_wrap(taps):
    x, windows = np.outer([1, -1], np.full(taps, 1 - 2.0**-24)), np.arange(taps).reshape(1, taps, 1)
    result = run(lambda v: bands.depthwise(v, windows, -np.ones((taps, 1))), x)
    np.testing.assert_allclose(result, [[-taps], [taps]], rtol=1e-5)


def test_a_quiet_band_keeps_its_bits_beside_a_loud_one(rng):
    weight, x = rng.normal(size=(5, 16)), rng.normal(size=(300, 2, 16)) * [[1], [1e-3]]
    result = run(lambda v: g.BandDense((v,), weight, np.zeros(5), 2, 16), x.reshape(300, -1))
    loud, quiet = map(snr, (x @ weight.T).swapaxes(0, 1), result.reshape(300, 2, 5).swapaxes(0, 1))
    assert loud > 80 and quiet > 55


@pytest.mark.parametrize("width", [2, 15, 16, 64])
def test_each_band_is_normalised_alone(width, rng):
    x = numbers(rng, 3 * width, 26, 12)
    parts = x.reshape(len(x), 3, width)
    expected = (parts / np.sqrt(np.mean(parts**2, -1, keepdims=True) + 1e-20)).reshape(x.shape)
    assert_within(run(lambda v: g.Normalize((v,), 1e-20, False, 3), x), expected, 2e-5 * width**0.5)


@pytest.mark.parametrize("log", [False, True])
def test_each_band_has_its_own_softmax_however_far_apart_the_scores(log, rng):
    x = numbers(rng, 21, 5, 20)
    expected = torch.tensor(x).reshape(len(x), 3, 7).log_softmax(-1).flatten(1).numpy()
    result = run(lambda v: g.Softmax((v,), log, 3), x)
    assert_within(result, expected if log else np.exp(expected), 1.5e-4 + 2.0**-22 * peak(x) * log)
